"""From any dataloader's batch to the one that our models take."""

from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor, stack_batch
from torch.utils.data import default_collate

from mmhyperface.errors import InputError
from mmhyperface.structures.batch import Batch, Samples


class FaceDataPreprocessor(BaseDataPreprocessor):
    """Move a batch to the device as RGB pixels; each network normalises them for itself.

    It takes a ``FaceDataset``'s batch, or the BGR images and ``DataSample``s of ``PackInputs``.

    Attributes:
        mixer: mmpretrain's own preprocessor, set to do nothing but Mixup, CutMix and the like.
    """

    _device: torch.device

    def __init__(self) -> None:
        super().__init__(non_blocking=torch.cuda.is_available())
        self.mixer: Any = None

    def _apply(self, fn: Any, recurse: bool = True) -> "FaceDataPreprocessor":
        """Follow the weights, however they are moved. MMEngine's notices only a model's ``to``."""
        self._device = fn(torch.empty(0, device=self._device)).device
        return super()._apply(fn, recurse)

    @property
    def batch_augments(self) -> Any:
        """The mixer's, which mmpretrain's ``SwitchRecipeHook`` replaces."""
        return self.mixer and self.mixer.batch_augments

    @batch_augments.setter
    def batch_augments(self, augments: Any) -> None:
        if self.mixer is None:
            raise InputError("Only a StockRecognizer mixes batches. Remove the batch_augments.")
        self.mixer.batch_augments = augments

    def forward(self, data: dict[str, Any], training: bool = False) -> Batch:
        images = data["inputs"]
        samples: Any = data.get("data_samples") or {}
        if isinstance(samples, list):
            return self._from_stock(data, training)
        if isinstance(images, list):  # MMEngine's default collation stacks nothing.
            images = torch.stack(images)
            samples = {key: default_collate(value) for key, value in samples.items()}
        return self.cast_data(Batch(inputs=images, data_samples=samples))

    def _from_stock(self, data: dict[str, Any], training: bool) -> Batch:
        data = self.mixer(data, training) if self.mixer else data
        images, stock = self.cast_data(data["inputs"]), data["data_samples"]
        images = stack_batch(images) if isinstance(images, list) else images
        samples = self.cast_data(samples_of(stock))
        if self.mixer and "gt_score" in stock[0]:
            samples["shares"] = torch.stack([sample.gt_score for sample in stock])
        return Batch(inputs=images.flip(1).expand(-1, 3, -1, -1), data_samples=samples)


def samples_of(stock: list[Any]) -> Samples:
    if not all("gt_label" in sample and len(sample.gt_label) for sample in stock):
        return Samples(stock=stock)
    # A retriever's label lists the matching gallery images; the first stands for the person.
    return Samples(stock=stock, label=torch.stack([sample.gt_label[0] for sample in stock]))


def labels_of(samples: Samples) -> torch.Tensor:
    if "label" not in samples:
        raise InputError("Training this model needs a label for every image, and some have none.")
    return samples["label"]
