from collections import Counter

import numpy as np
import pytest
import torch
from helpers import draw_face
from torch.utils.data import DataLoader

from mmhyperface.datasets.dataset import FaceDataset
from mmhyperface.datasets.degradations import KINDS, RandomDegrade
from mmhyperface.datasets.sampler import FaceSampler
from mmhyperface.datasets.transforms import RandomLighting, RandomWarp
from mmhyperface.errors import InputError

PIPELINE = [dict(type="RandomWarp"), dict(type="RandomLighting"), dict(type="RandomDegrade")]


@pytest.mark.parametrize("kind", KINDS)
def test_damage_grows_with_severity_and_leaves_its_input(kind):
    image, errors = draw_face(0, 0), []
    for severity in (0, 0.5, 1):
        np.random.seed(0)
        damaged = RandomDegrade(1, [kind], (severity, severity))(dict(img=image))["img"]
        assert (damaged.shape, damaged.dtype) == (image.shape, np.uint8)
        errors.append(np.abs(damaged - image.astype(float)).mean())
    assert 0 < errors[0] < errors[1] < errors[2] or kind == "bad_camera"  # Its light has no grade.
    assert len(set(errors)) == 3
    assert np.array_equal(image, draw_face(0, 0))


def test_the_asked_share_is_damaged():
    np.random.seed(0)
    image, degrade = draw_face(0, 0), RandomDegrade(prob=0.3)
    damaged = sum(degrade(dict(img=image))["img"] is not image for _ in range(500))
    assert abs(damaged - 150) < 35  # 3.4 standard deviations


def test_augmentations_without_strength_change_nothing():
    image = draw_face(0, 0)
    for transform in (RandomWarp(0, 0, 0), RandomLighting(0, 0)):
        assert np.array_equal(transform(dict(img=image))["img"], image)


def test_bad_settings_are_refused():
    for settings in (dict(prob=50), dict(kinds=["fog"]), dict(kinds="blur"), dict(severity=(1, 0))):
        with pytest.raises(InputError, match=next(iter(settings))):
            RandomDegrade(**settings)


def test_views_replay_on_any_number_of_workers(data):
    dataset = FaceDataset(str(data / "train"), pipeline=PIPELINE)

    def epoch(number, workers):
        sampler = FaceSampler(dataset, seed=3)
        sampler.set_epoch(number)
        batches = list(DataLoader(dataset, 16, sampler=sampler, num_workers=workers))
        order = torch.cat([batch["data_samples"]["index"] for batch in batches]).argsort()
        return torch.cat([batch["inputs"] for batch in batches])[order]

    assert torch.equal(epoch(0, 0), epoch(0, 2))
    assert (epoch(0, 0) != epoch(1, 0)).flatten(1).any(dim=1).all()


def test_a_fixed_view_is_the_same_each_time(data):
    free, fixed = (FaceDataset(str(data / "test"), pipeline=PIPELINE, view=v) for v in (None, 0))
    assert torch.equal(fixed[3]["inputs"], fixed[3]["inputs"])
    assert not torch.equal(free[3]["inputs"], free[3]["inputs"])


def test_epochs_of_any_size_visit_all_images_evenly_over_all_processes():
    def stream(rank, world_size):
        sampler = FaceSampler(range(10), epoch_size=6, seed=0)
        sampler.rank, sampler.world_size = rank, world_size
        for epoch in range(5):
            sampler.set_epoch(epoch)
            yield from sampler

    alone = list(stream(0, 1))
    assert Counter(index for index, _ in alone) == dict.fromkeys(range(10), 3)
    assert len(set(alone)) == 30
    assert all(list(stream(rank, 3)) == alone[rank::3] for rank in range(3))
