"""Margins as parts: AdaFace's, MagFace's and a user's own, against their formulas."""

import math
import statistics

import pytest
import sharded_cases  # noqa: F401 (it registers LearnedMargin)
import torch
from helpers import KAPPA, SGD, refusal, tiny_model, train, weights, write_config
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from mmhyperface.apis import load_model
from mmhyperface.models import MarginHead
from mmhyperface.registry import MODELS


class Ada:
    mean, std = 20.0, 100.0

    def __call__(self, cosines, norms):
        norms = [min(norm, 100) for norm in norms]
        self.mean += 0.01 * (statistics.mean(norms) - self.mean)
        self.std += 0.01 * (statistics.stdev(norms) - self.std)
        for cosine, norm in zip(cosines, norms, strict=True):
            z = max(-1, min(1, 0.333 * (norm - self.mean) / (self.std + 0.001)))
            yield math.cos(max(0.001, math.acos(cosine) - 0.4 * z)) - 0.4 * (1 + z), 0


def mag(cosines, norms):
    for cosine, norm in zip(cosines, norms, strict=True):
        a = max(10, min(110, norm))
        shifted = math.cos(math.acos(cosine) + 0.45 + 0.35 * (a - 10) / 100)
        yield shifted if cosine > 0 else cosine, 35 * (1 / a + a / 110**2)


@pytest.mark.parametrize(("name", "formula"), [("AdaFaceMargin", Ada()), ("MagFaceMargin", mag)])
def test_the_loss_follows_the_papers_formula_over_many_batches(name, formula):
    head = MarginHead(9, 5, margin=dict(type=name)).double()
    for _ in range(200):
        mu, labels = normalize(torch.randn(6, 5).double()), torch.randint(9, (6,))
        norm, cosine = 130 * torch.rand(6).double(), mu @ normalize(head.weight.detach()).T
        own = cosine[range(6), labels].tolist()
        cosine[range(6), labels], penalty = torch.tensor(
            list(formula(own, norm.tolist())), dtype=torch.float64
        ).T
        wanted = cross_entropy(64 * cosine, labels) + penalty.mean()
        torch.testing.assert_close(head(mu, labels, norm), wanted)


def test_only_magface_trains_the_norm():
    mu, labels = normalize(torch.randn(6, 5)).double(), torch.randint(9, (6,))
    norm = torch.linspace(15, 100, 6).double().requires_grad_()
    head = MarginHead(9, 5, margin=dict(type="MagFaceMargin")).double()
    assert torch.autograd.gradcheck(lambda norm: head(mu, labels, norm), [norm])
    MarginHead(9, 5, margin=dict(type="AdaFaceMargin")).double()(mu, labels, norm).backward()
    assert norm.grad is None


@MODELS.register_module()
class PlainSoftmax(nn.Module):
    def __init__(self, in_channels, num_classes):
        super().__init__()
        self.fc = nn.Linear(in_channels, num_classes)

    def forward(self, mu, labels, norm):
        return cross_entropy(self.fc(mu * norm[:, None]), labels)


@pytest.mark.parametrize(
    "head",
    [
        dict(type="PlainSoftmax"),
        dict(type="PartialFCHead", scale=16.0, margin=dict(type="LearnedMargin")),
        dict(type="PartialFCHead", scale=16.0, sample_rate=0.5, margin=dict(type="AdaFaceMargin")),
    ],
)
def test_a_users_head_or_margin_trains_resumes_and_gives_kappa_its_centres(head, data, tmp_path):
    head, settings = dict(head, num_classes=12), {"train_cfg.max_epochs": 5, **SGD}
    whole = train(tmp_path / "whole.py", data, tiny_model(head=head), **settings)
    flags = "--resume", whole.with_name("epoch_4.pth")
    resumed = train(tmp_path / "resumed.py", data, tiny_model(head=head), *flags, **settings)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    if "Learned" in str(head):
        assert weights(whole)["head.margin.share"] < -0.01
    model = tiny_model(head=head, kappa_head=KAPPA)
    assert load_model(train(tmp_path / "kappa.py", data, model, load_from=str(whole))).has_kappa


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(margin=dict(type="AdaFaceMargin")), "both a margin and m1=1.0, m2=0.0, m3=0.2"),
        (dict(m3=0, margin=dict(type="AdaFaceMargin", m=40)), "m in radians"),
        (dict(m3=0, margin=dict(type="MagFaceMargin", norms=[110, 10])), "two rising norms"),
    ],
)
def test_wrong_settings_are_named(settings, message, data, tmp_path):
    model = tiny_model(head=dict(tiny_model()["head"], **settings))
    assert message in refusal("train", write_config(tmp_path / "run.py", data, model))
