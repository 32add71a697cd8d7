"""The rows of ``speed.py`` that train. Ours are the shipped configs' steps, under the Runner."""

import os
import tempfile
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import cv2
import incumbent
import numpy as np
import torch
from timing import Row, Stage, sized
from torch.nn.functional import normalize

IMAGES, CLASSES, MANY_CLASSES = 1024, 85_742, 617_970
SMALL_BATCH = 32
STUDENT_BATCH = dict(cpu=SMALL_BATCH, cuda=128)
SGD: dict[str, Any] = dict(lr=0.1, momentum=0.9, weight_decay=5e-4)
TEACHERS = [dict(type="mmpretrain.ResNet", depth=34)] * 5
NETWORKS: dict[str, dict[str, Any]] = dict(
    mobilefacenet=dict(backbone=dict(type="MobileFaceNet", width=128), neck=dict(type="GDCNeck")),
    iresnet18=dict(backbone=dict(type="IResNet", depth=18), neck=dict(type="FCNeck")),
)


def write_faces(folder: Path, images: int = IMAGES) -> None:
    """Smooth noise, whose JPEG files are about as large as real crops': 5 kB."""
    from mmhyperface.datasets.sources.packs import write_pack
    from mmhyperface.io.images import encode_image

    rng, images = np.random.default_rng(0), sized(images, 4)
    small = rng.integers(80, 176, size=(images, 22, 22, 3), dtype=np.uint8)
    encoded = (encode_image(cv2.resize(image, (112, 112)), ".jpg") for image in small)
    labels = np.sort(rng.integers(sized(CLASSES, 100), size=images)).tolist()
    write_pack(folder / "train.rec", zip(labels, encoded, strict=True))


def plain_network(parts: dict[str, Any], device: str) -> torch.nn.Module:
    """A backbone and its neck as arcface_torch runs them: eagerly, with channels first."""
    from mmhyperface.models.face_recognizer import FaceRecognizer

    model = FaceRecognizer(**parts)
    network = torch.nn.Sequential(model.backbone, model.neck)
    return network.to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _classifier_batch(stage: Stage) -> tuple[torch.Tensor, torch.Tensor]:
    raw = torch.randn(128, 512, device=stage.device, requires_grad=True)
    return raw, torch.randint(sized(MANY_CLASSES, 1000), (128,), device=stage.device)


def our_classifier(rate: float, stage: Stage) -> None:
    from mmhyperface.engine.sharding import ShardedOptimWrapper
    from mmhyperface.models.heads.partial_fc import PartialFCHead

    head = PartialFCHead(sized(MANY_CLASSES, 1000), 512, rate, m3=0.4).to(stage.device)
    raw, labels = _classifier_batch(stage)
    wrapper = ShardedOptimWrapper(torch.optim.SGD([raw], **SGD))
    wrapper.attach(head)
    stage.repeat(
        lambda: wrapper.update_params(
            head(normalize(raw), labels.random_(sized(MANY_CLASSES, 1000)))
        )
    )


def their_classifier(rate: float, stage: Stage) -> None:
    head = incumbent.DenseClassifier(sized(MANY_CLASSES, 1000), 512, rate).to(stage.device)
    raw, labels = _classifier_batch(stage)
    optimizer = torch.optim.SGD([raw, head.weight], **SGD)
    while True:
        head(raw, labels.random_(sized(MANY_CLASSES, 1000))).backward()
        optimizer.step()
        optimizer.zero_grad()
        stage.lap()


def _mixed(stage: Stage) -> torch.autocast:
    """Float16 on a GPU, as in our recipes and in arcface_torch's."""
    return torch.autocast(stage.device, enabled=stage.device == "cuda")


def _workers(device: str) -> int:
    return 0 if device == "cpu" else 4


def _config(name: str, folder: Path, device: str, options: dict[str, Any]) -> Any:
    from mmhyperface.engine.configs import load_config

    shared = {
        "data_root": folder,
        "work_dir": tempfile.mkdtemp(dir=folder),  # The programs of a row are all alive at once.
        "quiet": True,
        "validate_on_bins": False,
        "default_hooks.checkpoint": None,
        "default_hooks.recognizer.min_center_rank": 0,
        "train_dataloader.batch_size": sized(128, 2),
        "train_dataloader.sampler.epoch_size": 1 << 20,
        "train_dataloader.num_workers": _workers(device),
        "train_dataloader.pin_memory": device == "cuda",
    }
    return load_config(f"mmhyperface::{name}.py", {**shared, **options})


def _train(name: str, stage: Stage, options: dict[str, Any]) -> None:
    if stage.device == "cpu":  # MMEngine settles on a device as it is imported.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from mmengine.hooks import Hook

    from mmhyperface.engine.jobs import build_trainer

    class Lap(Hook):
        def after_train_iter(self, *_: Any, **__: Any) -> None:
            stage.lap()

    runner = build_trainer(_config(name, stage.folder, stage.device, options))
    runner.register_hook(Lap(), "LOWEST")
    runner.train()


def _replacing(parts: dict[str, Any]) -> dict[str, Any]:
    return {f"model.{key}": dict(part, _delete_=True) for key, part in parts.items()}


def our_step(network: str, stage: Stage) -> None:
    options = {**_replacing(NETWORKS[network]), "model.head.num_classes": sized(CLASSES, 100)}
    _train("cosface/cosface_r24_8xb128-20e_ms1mv2", stage, options)


def _their_loader(stage: Stage) -> torch.utils.data.DataLoader:
    from torchvision import transforms

    steps = transforms.ToPILImage(), transforms.RandomHorizontalFlip(), transforms.ToTensor()
    prepare = transforms.Compose([*steps, transforms.Normalize(0.5, 0.5)])
    return torch.utils.data.DataLoader(
        incumbent.Records(stage.folder / "train.rec", sized(IMAGES, 4), prepare),
        batch_size=sized(128, 2),
        sampler=np.random.default_rng(0).integers(sized(IMAGES, 4), size=1 << 20).tolist(),
        num_workers=_workers(stage.device),
        pin_memory=stage.device == "cuda",
    )


def their_step(network: str, stage: Stage) -> None:
    backbone = plain_network(NETWORKS[network], stage.device)
    head = incumbent.DenseClassifier(sized(CLASSES, 100), 512, 1.0).to(stage.device)
    optimizer = torch.optim.SGD([*backbone.parameters(), head.weight], **SGD)
    scaler = torch.amp.GradScaler(enabled=stage.device == "cuda", growth_interval=100)
    for batch in _their_loader(stage):
        images, labels = (part.to(stage.device, non_blocking=True) for part in batch)
        with _mixed(stage):
            raw = backbone(images)
        scaler.scale(loss := head(raw.float(), labels)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(backbone.parameters(), 5)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()
        stage.lap()


def our_batches(stage: Stage) -> None:
    from mmengine.registry import init_default_scope

    from mmhyperface.engine.runner import FaceRunner

    init_default_scope("mmhyperface")
    cfg = _config("cosface/cosface_r24_8xb128-20e_ms1mv2", stage.folder, "cpu", {})
    loader = FaceRunner.build_dataloader(cfg.train_dataloader, seed=0)
    for _ in chain.from_iterable(loader for _ in count()):
        stage.lap()


def their_batches(stage: Stage) -> None:
    for _ in _their_loader(stage):
        stage.lap()


def bare_decoding(stage: Stage) -> None:
    records, rng = (
        incumbent.Records(stage.folder / "train.rec", sized(IMAGES, 4)),
        np.random.default_rng(0),
    )
    stage.repeat(
        lambda: [
            records[index] for index in rng.integers(sized(IMAGES, 4), size=sized(128, 2)).tolist()
        ]
    )


def _write_recognizer(folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    write_faces(folder, 2 * SMALL_BATCH)
    model = FaceRecognizer(**NETWORKS["iresnet18"])
    model.set_classifier({"head.weight": torch.randn(sized(CLASSES, 100), model.dim)})
    save_recognizer(folder / "model.pth", model)


def kappa_step(stage: Stage) -> None:
    options = {
        **_replacing(dict(NETWORKS["iresnet18"], kappa_head=dict(type="RvMFHead"))),
        "model.head.num_classes": sized(CLASSES, 100),
        "load_from": str(stage.folder / "model.pth"),
        "train_dataloader.batch_size": sized(2 * SMALL_BATCH, 2),
    }
    _train("hypersface/hypersface-arcface_r24_8xb128-8e_ms1mv2", stage, options)


@torch.no_grad()
def frozen_forward(stage: Stage) -> None:
    from mmhyperface.models.storage import load_recognizer

    model = load_recognizer(stage.folder / "model.pth").to(stage.device)
    images = torch.randint(
        256, (sized(2 * SMALL_BATCH, 2), 3, 112, 112), device=stage.device
    ).byte()
    with _mixed(stage):
        stage.repeat(lambda: model(images))


def _write_teachers(folder: Path) -> None:
    from mmhyperface.models.face_recognizer import FaceRecognizer
    from mmhyperface.models.storage import save_recognizer

    write_faces(folder, SMALL_BATCH)
    for number, backbone in enumerate(TEACHERS):
        member = FaceRecognizer(backbone, kappa_head=dict(type="RvMFHead"))
        member.join_space("benchmark")
        save_recognizer(folder / f"{number}.pth", member)


_DISTILLATION = "bea_kd/bea-kd_r12_8xb128-20e_webface12m"


def distillation_step(cached: bool, stage: Stage) -> None:
    options = {
        "model.teacher.members": [
            str(stage.folder / f"{number}.pth") for number in range(len(TEACHERS))
        ],
        "model.cache": dict(path=str(stage.folder / "cache"), views=1) if cached else None,
        "custom_hooks": [],
        "train_dataloader.batch_size": sized(STUDENT_BATCH[stage.device], 2),
    }
    _train(_DISTILLATION, stage, options)


def student_step(stage: Stage) -> None:
    """The student with its κ head and its optimiser, but no data, no Runner and a token loss."""
    from mmhyperface.models.face_recognizer import FaceRecognizer

    parts = _config(_DISTILLATION, stage.folder, stage.device, {}).model.student.to_dict()
    model = FaceRecognizer(parts["backbone"], kappa_head=parts["kappa_head"], joint=True)
    optimizer = torch.optim.AdamW(model.to(stage.device).parameters(), 2e-3, weight_decay=0.05)
    images = torch.randint(
        256, (sized(STUDENT_BATCH[stage.device], 2), 3, 112, 112), device=stage.device
    ).byte()
    scaler = torch.amp.GradScaler(enabled=stage.device == "cuda")
    while True:
        with _mixed(stage):
            mu, kappa, _ = model(images)
        loss = (mu - torch.randn_like(mu)).square().mean() + kappa.log().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        stage.lap()


def _classifier_row(rate: float) -> Row:
    return Row(
        f"Classifier step, {MANY_CLASSES:,} classes, {rate:.0%} sampled, batch 128",
        dict(ours=partial(our_classifier, rate)),
        {"a dense Partial FC": partial(their_classifier, rate)},
    )


def _step_row(network: str) -> Row:
    return Row(
        f"Training step from a pack, {network}, {CLASSES:,} classes, batch 128",
        dict(ours=partial(our_step, network)),
        {"a plain loop": partial(their_step, network)},
        write_faces,
    )


ROWS = {
    "sampled": _classifier_row(0.2),
    "classifier": _classifier_row(1.0),
    **{f"step-{network}": _step_row(network) for network in NETWORKS},
    "loading": Row(
        "Pack to a batch of 128, one core",
        dict(ours=our_batches),
        {"reading and decoding": bare_decoding, "arcface_torch's transforms": their_batches},
        write_faces,
        threads=1,
        on_gpu=False,
    ),
    "hypersface": Row(
        f"HypersFace step on a frozen iresnet18, batch {2 * SMALL_BATCH}",
        dict(ours=kappa_step),
        {"its forward pass": frozen_forward},
        _write_recognizer,
    ),
    "bea-kd": Row(
        "BEA-KD step, five ResNet34s into ResNet12, batch {cpu} ({cuda} on a GPU)".format(
            **STUDENT_BATCH
        ),
        {"from the cache": partial(distillation_step, True)},
        {"the student alone": student_step, "online teachers": partial(distillation_step, False)},
        _write_teachers,
    ),
}
