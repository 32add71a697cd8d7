import numpy as np
import pytest
import torch
from helpers import KAPPA, random_images
from torch import nn

from mmhyperface.models import FaceRecognizer, RvMFHead
from mmhyperface.models.complexity import complexity
from mmhyperface.models.preprocess import Preprocess

GDC = dict(type="GDCNeck")


@pytest.mark.parametrize(
    ("backbone", "neck", "macs", "megabytes"),
    [
        (dict(type="mmpretrain.ResNet", depth=34), None, 971.072, 90),
        (dict(type="ResNet12"), None, 298.884, 40),
        (dict(type="MobileFaceNet"), GDC, 230.334, 4.8),
    ],
)
def test_the_papers_networks_have_the_papers_size(backbone, neck, macs, megabytes):
    model = FaceRecognizer(backbone, neck)
    assert round(complexity(model)["macs"] / 1e6, 3) == macs
    # The paper rounds sizes loosely: its 90 MB are 25.5 M float32 weights.
    assert complexity(model)["megabytes"] == pytest.approx(megabytes, rel=0.09)


@pytest.mark.parametrize("depth", [18, 24, 34, 50, 100])
def test_iresnet_is_as_deep_as_its_name(depth):
    model = FaceRecognizer(dict(type="IResNet", depth=depth, width=2))
    convolutions = [m for m in model.modules() if getattr(m, "kernel_size", 0) == (3, 3)]
    assert len(convolutions) + 1 == depth
    assert model.features_of(random_images(2)).shape == (2, 16, 7, 7)


@pytest.mark.parametrize(
    ("backbone", "neck", "preprocess"),
    [
        (dict(type="MobileFaceNet", width=24, hidden_width=16), GDC, dict(size=(50, 37))),
        (dict(type="MobileFaceNet", width=8, blocks=(2, 1, 1, 1)), GDC, dict(crop=(112, 96))),
        (dict(type="mmpretrain.MobileNetV2", widen_factor=0.25), None, dict(size=56)),
        (
            dict(type="mmpretrain.VisionTransformer", arch="deit-tiny", img_size=32),
            None,
            dict(size=32),
        ),
    ],
)
def test_any_backbone_width_and_input_size_gives_mu_and_kappa(backbone, neck, preprocess):
    model = FaceRecognizer(backbone, neck, kappa_head=KAPPA, preprocess=preprocess, joint=True)
    model.init_weights()
    mu, kappa, _ = model(random_images(3))
    assert mu.shape == (3, 512) and torch.allclose(mu.norm(dim=-1), torch.ones(3))
    assert kappa.shape == (3,) and (kappa > 0).all()


def test_the_fc_head_has_the_papers_size():
    with torch.device("meta"):
        head = RvMFHead((512, 7, 7), form="fc")
    shapes = [tuple(m.weight.shape) for m in head.modules() if isinstance(m, nn.Linear)]
    assert shapes == [(12544, 25088), (6272, 12544), (1, 6272)]


def test_preprocessing_crops_shrinks_reorders_and_scales():
    images = random_images(2)
    got = Preprocess((112, 96), (56, 48), "bgr", mean=[1, 2, 3], std=2)(images)
    blocks = images.numpy()[:, ::-1, :, 8:104].reshape(2, 3, 56, 2, 48, 2).mean(axis=(3, 5))
    assert np.allclose(got, (blocks - np.reshape([1, 2, 3], (3, 1, 1))) / 2)
