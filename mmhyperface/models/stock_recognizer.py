"""An mmpretrain model as it stands, with an embedding, a space and perhaps a κ."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmhyperface.compat import mend_retrieval_metrics
from mmhyperface.errors import InputError
from mmhyperface.models.base import evaluating
from mmhyperface.models.heads.access import center_layer
from mmhyperface.models.recognizer import Part, Pass, Recognizer, State, as_map, last_of
from mmhyperface.models.stock_preprocess import StockPreprocess, preprocess_of, preprocessor_of
from mmhyperface.parts import build_part
from mmhyperface.registry import MODELS
from mmhyperface.scoring.scorers import Choice
from mmhyperface.structures.batch import Samples

# These serve only the config's own runs, or name other files.
_NOT_STORED = "data_preprocessor", "train_cfg", "prototype", "loss", "margins"
_MIXING = "to_onehot", "num_classes", "batch_augments"
# ArcFace's scale, which makes the gradient as steep as that of a softmax over cosines.
_TAUGHT_MU_GAIN = 64


def network_of(model: Mapping[str, Any]) -> Part:
    """Keep of a stock model's config what its embedding needs."""
    kept = {key: value for key, value in model.items() if key not in _NOT_STORED}
    return dict(kept, head=network_of(kept["head"])) if kept.get("head") else kept


def _with_gradient_times(x: Tensor, gain: Tensor) -> Tensor:
    return x.detach() + gain * (x - x.detach())


@MODELS.register_module()
class StockRecognizer(Recognizer):
    """An ``ImageClassifier`` or an ``ImageToImageRetriever``, under its own key names.

    μ is the direction of what the head's last layer reads, and that layer's rows are the class
    centres. Predictions keep the stock model's fields, and gain ``mu``, ``kappa`` and ``norm``.

    Args:
        base: A whole mmpretrain config; in a config that inherits it, write ``_base_``. Its
            ``model`` is built, and its test pipeline and ``data_preprocessor`` say what a crop
            needs outside of its own runs.
        kappa_head: An ``RvMFHead``. Then only κ is trained, unless ``joint`` is set. Its loss is
            divided by the embedding's size, so that the base's learning rate suits it.
        joint: Train the stock model, by its own loss, together with κ.
        flip_test: When tested, fuse each image's μ and κ with its mirror's.
        preprocess: Replaces what is read from ``base``: see ``StockPreprocess``.
        out_channels: Map the embedding linearly to this size. A distiller sets its teachers'.
        data_preprocessor: The config's, which the Runner passes.
        scorer: As for ``FaceRecognizer``.

    Attributes:
        stock: mmpretrain's model. Its parts are this module's children, and it is not.
    """

    stock: Any

    def __init__(
        self,
        base: Mapping[str, Any],
        kappa_head: Part | None = None,
        joint: bool = False,
        flip_test: bool = False,
        preprocess: Part | None = None,
        out_channels: int | None = None,
        data_preprocessor: Part | None = None,
        scorer: Choice | None = None,
    ) -> None:
        super().__init__(joint, flip_test, None)
        if not isinstance(base, Mapping) or not isinstance(base.get("model"), Mapping):
            raise InputError("StockRecognizer needs a whole mmpretrain config. Give base=_base_.")
        model = copy.deepcopy(dict(base["model"]))
        preprocessor = preprocessor_of(base, data_preprocessor)
        self.parts = dict(type="StockRecognizer", base=dict(model=network_of(model)))
        settings = {**preprocess_of(base, preprocessor), **(preprocess or {})}
        self.preprocess = own = StockPreprocess(**settings)
        alike = dict(own.stock_settings(), num_classes=preprocessor.get("num_classes"))
        self._adopt(dict(model, data_preprocessor=alike))

        mixing = {key: preprocessor[key] for key in _MIXING if key in preprocessor}
        mixing.setdefault("batch_augments", model.get("train_cfg"))
        mixing["type"] = "mmpretrain.ClsDataPreprocessor"
        self.data_preprocessor.mixer = build_part(mixing)

        self.projection: nn.Module = nn.Identity()
        with evaluating(nn.ModuleList(self._network())):
            features, _, raw = self._network_outputs(self.preprocess(self._blank()))
        self.feature_shape, self.dim = tuple(features.shape[1:]), raw.shape[-1]
        if out_channels not in (None, self.dim):
            self.resize_embedding(out_channels)
        self.kappa_loss_scale = 1 / self.dim
        self._finish(kappa_head, scorer)

    def _adopt(self, model: Part) -> None:
        if "image_encoder" in model:
            if "prototype" in model:  # Only a config has it, and its run may validate.
                mend_retrieval_metrics()
            model.setdefault("prototype", torch.zeros(0))
            # This warns of the prototype hook, which we do not need: we embed the gallery again.
            warnings.filterwarnings("ignore", "Only the `mmpretrain.models.retrievers")
        elif "backbone" not in model:
            raise InputError(
                f"The base's model is a {model.get('type')}, which has neither a backbone nor an "
                "image_encoder. Use an ImageClassifier or an ImageToImageRetriever."
            )
        self.__dict__["stock"] = stock = build_part({"_scope_": "mmpretrain", **model})
        self.init_cfg, self.head = stock.init_cfg, None
        parts = dict(stock.named_children())
        self.stock_preprocessor = parts.pop("data_preprocessor")  # A retriever's gallery needs it.
        for name, part in parts.items():
            setattr(self, name, part)
        self.mu_parts = (*parts, "projection")
        layer = center_layer(self.head)
        self.classifier_path = None if layer is None else f"head.{layer}".rstrip(".")

    def resize_embedding(self, dim: int) -> None:
        self.projection = nn.Linear(self.dim, dim, bias=False)
        self.dim = self.parts["out_channels"] = dim

    def _network_outputs(self, x: Tensor) -> tuple[Tensor, Any, Tensor]:
        """Return the feature map, what the head takes, and the embedding."""
        if (encoder := getattr(self, "image_encoder", None)) is None:
            first, *rest = (getattr(self, n) for n in ("backbone", "neck") if hasattr(self, n))
        else:
            first, *rest = encoder if isinstance(encoder, nn.Sequential) else [encoder]
        features = as_map(outputs := first(x))
        for part in rest:
            outputs = part(outputs)
        read = self.head.pre_logits(outputs) if hasattr(self.head, "pre_logits") else outputs
        return features, outputs, self.projection(last_of(read).flatten(1))

    def run(self, images: Tensor, piped: bool = False) -> Pass:
        features, outputs, raw = self._network_outputs(self.preprocess(images, piped))
        return Pass(features, outputs, self._embedding(features, raw))

    def loss_inputs(self, embedding: Any) -> tuple[Tensor, Tensor]:
        """The same values, with each face's gradient scaled as if its κ were the embedding's size.

        The gradients in μ and in log κ are both proportional to κ. The base's learning rate was
        not chosen for that: one overshoot would send κ to zero, and all learning with it.
        It was chosen for a softmax, whose gradient is far steeper than a cosine's. So where a
        teacher takes the softmax's place, μ's is raised to match.
        """
        mu, kappa, _ = embedding
        if self.is_gaussian:
            return mu, kappa
        gain = self.dim / kappa.detach()
        mu_gain = gain[:, None] * (_TAUGHT_MU_GAIN if self._taught else 1)
        return _with_gradient_times(mu, mu_gain), _with_gradient_times(kappa, gain)

    def classify(self, images: Tensor, samples: Samples) -> list[Any]:
        classifier = self.head and self.get_submodule(self.classifier_path or "head")
        if "image_encoder" not in self.mu_parts and isinstance(classifier, nn.Identity | None):
            return samples["stock"]
        return self.stock.predict(self.preprocess(images, True), samples["stock"])

    def train(self, mode: bool = True) -> "StockRecognizer":
        if mode and hasattr(self.stock, "prototype_inited"):
            self.stock.prototype_inited = False
        super().train(mode)
        return self

    @property
    def _center_layer(self) -> Any:
        return super()._center_layer if isinstance(self.projection, nn.Identity) else None

    def centers_of(self, labels: Tensor, mu: Tensor | None = None) -> Tensor:
        if self.rotation is None:
            return super().centers_of(labels, mu)
        unturned = None if mu is None else mu @ self.rotation.T
        return super().centers_of(labels, unturned) @ self.rotation

    def set_classifier(self, state: State) -> None:
        if self.head is not None:
            self.head.requires_grad_(False)
        if self.classifier_path and not state:
            parent, _, name = self.classifier_path.rpartition(".")
            setattr(self.get_submodule(parent), name, nn.Identity())
        self.load_state_dict(state, strict=False)

    def get_layer_depth(self, name: str) -> tuple[int, int]:
        """For mmpretrain's layer-wise decay of the learning rate."""
        return self.stock.get_layer_depth(name)
