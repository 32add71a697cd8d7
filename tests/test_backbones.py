import json
import zlib

import numpy as np
import pytest
import torch
from helpers import KAPPA, random_images
from torch import nn

from mmhyperface.formats.faces import open_faces
from mmhyperface.models import FaceRecognizer, RvMFHead
from mmhyperface.models.preprocess import Preprocess

GDC = dict(type="GDCNeck")


def count_macs(model):
    """The BEA-KD paper's rule: weights' products, 2 an element of BatchNorm, 1 of PReLU."""
    counts = []

    def count(module, inputs, output):
        if isinstance(module, nn.Conv2d | nn.Linear):
            counts.append(output.numel() * module.weight[0].numel())
        elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.PReLU):
            counts.append(output.numel() * (1 if isinstance(module, nn.PReLU) else 2))

    for module in model.modules():
        module.register_forward_hook(count)
    model.eval()
    model(random_images(1))
    return sum(counts)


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
    assert round(count_macs(model) / 1e6, 3) == macs
    # The paper rounds sizes loosely: its 90 MB are 25.5 M float32 weights.
    size = 4 * sum(parameter.numel() for parameter in model.parameters()) / 2**20
    assert size == pytest.approx(megabytes, rel=0.09)


@pytest.mark.parametrize("depth", [18, 24, 34, 50, 100])
def test_iresnet_is_as_deep_as_its_name(depth):
    model = FaceRecognizer(dict(type="IResNet", depth=depth, width=2))
    convolutions = [m for m in model.modules() if getattr(m, "kernel_size", 0) == (3, 3)]
    assert len(convolutions) + 1 == depth
    assert model.extract_features(random_images(2)).shape == (2, 16, 7, 7)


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


def drawn_weights(shapes):
    """The weights that the reference outputs were computed with."""
    state = {}
    for key, shape in shapes.items():
        x = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        if key.endswith("num_batches_tracked"):
            x = 0
        elif key.endswith("running_var"):
            x = 1 + 0.1 * abs(x)
        elif len(shape) > 1:
            x = x / np.sqrt(np.prod(shape[1:]))
        else:
            x = 0.7 + 0.1 * x if key.endswith("weight") else 0.02 * x
        state[key] = torch.tensor(x, dtype=torch.float32)
    return state


@pytest.mark.parametrize(
    ("name", "backbone", "neck"),
    [
        ("r18", dict(type="IResNet", depth=18), None),
        ("mbf", dict(type="MobileFaceNet", width=128), GDC),
    ],
)
def test_outputs_match_arcface_torch(face_data, tmp_path, name, backbone, neck):
    reference = json.loads((face_data / f"arcface_torch/{name}.json").read_text())
    state, model = drawn_weights(reference["shapes"]), FaceRecognizer(backbone, neck).eval()
    model.load_state_dict({key: state.pop(key.partition(".")[2]) for key in model.state_dict()})
    assert not state
    (tmp_path / "list").write_text("\n".join(reference["outputs"]))
    faces = open_faces(tmp_path / "list", face_data / "lfw/images")
    mu, _, norm = model(
        torch.from_numpy(np.stack([faces.read(0), faces.read(1)])).permute(0, 3, 1, 2)
    )
    wanted = torch.tensor(list(reference["outputs"].values()))
    torch.testing.assert_close(mu * norm[:, None], wanted, atol=1e-4, rtol=0)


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
