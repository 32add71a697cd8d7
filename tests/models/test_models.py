import copy
import math

import pytest
import torch
from helpers import KAPPA, random_images, tiny_distiller, tiny_model
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.models import BEATeacher, KLDiracLoss, MarginHead
from mmhyperface.models.losses import likeliest_kappa
from mmhyperface.models.margins.combined import CombinedMargin
from mmhyperface.models.storage import load_recognizer
from mmhyperface.registry import MODELS

MARGINS = [(1.35, 0, 0), (1, 0.5, 0), (1, 0, 0.35), (1.1, 0.3, 0.2), (4, 0, 0)]
SAMPLES = dict(label=torch.arange(6))


@pytest.mark.parametrize(("m1", "m2", "m3"), MARGINS[:4])
def test_margin_loss_matches_a_loop(m1, m2, m3):
    head = MarginHead(5, 64, m1=m1, m2=m2, m3=m3).double()
    mu, labels = normalize(torch.randn(7, 64, dtype=torch.float64)), torch.randint(5, (7,))
    total = 0
    for x, label in zip(mu, labels, strict=True):
        cosines = [float(x @ w / w.norm()) for w in head.weight.detach()]
        cosines[label] = math.cos(m1 * math.acos(cosines[label]) + m2) - m3
        total += math.log(sum(math.exp(64 * c) for c in cosines)) - 64 * cosines[label]
    assert head(mu, labels).item() == pytest.approx(total / 7)
    assert torch.autograd.gradcheck(lambda x: head(x, labels), mu.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("margins", MARGINS)
def test_the_target_logit_falls_without_a_jump_all_the_way(margins):
    steps = CombinedMargin(*margins)(
        torch.linspace(0, math.pi, 500, dtype=torch.float64).cos(), None
    ).diff()
    assert (steps < 0).all() and steps.min() > -0.03
    ends = torch.tensor([-1.0, 1.0, 1.0000001], requires_grad=True)
    assert torch.autograd.grad(CombinedMargin(*margins)(ends, None).sum(), ends)[0].isfinite().all()


def test_kl_dirac_is_least_where_the_mean_length_is_the_cosine():
    mu, center = torch.eye(128)[0], 0.6 * torch.eye(128)[0] + 0.8 * torch.eye(128)[1]
    grid = torch.linspace(100, 140, 81)
    best = grid[torch.stack([KLDiracLoss()(mu, k, center) for k in grid]).argmin()]
    assert best.item() == pytest.approx(likeliest_kappa(0.6, 128), abs=0.5)
    assert vmf.mean_resultant_length(best, 128).item() == pytest.approx(0.6, abs=2e-3)
    assert (likeliest_kappa(-0.2, 128), likeliest_kappa(1.0, 128)) == pytest.approx((1, 1e5))


def changed_by_a_step(model):
    before = copy.deepcopy(model.state_dict())
    model.train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    model.parse_losses(model(random_images(6), SAMPLES, mode="loss"))[0].backward()
    optimizer.step()
    after = model.state_dict()
    return {key.split(".")[0] for key in after if not torch.equal(after[key], before[key])}


@pytest.mark.parametrize(
    ("parts", "changed"),
    [
        ({}, {"backbone", "neck", "head"}),
        (dict(kappa_head=KAPPA), {"kappa_head"}),
        (dict(kappa_head=dict(KAPPA, form="fc")), {"kappa_head"}),
        (dict(kappa_head=KAPPA, joint=True), {"backbone", "neck", "head", "kappa_head"}),
        (
            dict(kappa_head=KAPPA, joint=True, head=dict(tiny_model()["head"], loss_weight=0)),
            {"backbone", "neck", "kappa_head"},
        ),
    ],
)
def test_each_mode_trains_only_its_parts(parts, changed):
    assert changed_by_a_step(MODELS.build(tiny_model(**parts))) == changed


def test_losses_keep_float32_under_autocast(trained):
    joint = MODELS.build(tiny_model(kappa_head=KAPPA, joint=True))
    mu = normalize(torch.randn(6, 16))
    with torch.autocast("cpu"):
        assert joint.features_of(random_images(6)).dtype == torch.bfloat16
        for model in (joint, MODELS.build(tiny_distiller(trained.members))):
            losses = model(random_images(6), SAMPLES, mode="loss")
            assert {loss.dtype for loss in losses.values()} == {torch.float32}
        mixed = joint.head(mu, SAMPLES["label"])
    assert mixed == joint.head(mu, SAMPLES["label"])


def test_the_teacher_is_the_bea_of_unlike_members(trained):
    images = random_images(4)
    parts = [load_recognizer(member)(images) for member in trained.members]
    total = sum(part.kappa[:, None] * part.mu for part in parts)
    for reduce, count in (("mean", 2), ("sum", 1)):
        mu, kappa, _ = BEATeacher(trained.members, reduce).train()(images)
        torch.testing.assert_close((mu, kappa), (normalize(total), total.norm(dim=-1) / count))


def test_the_mirror_is_fused_by_the_mean(trained):
    model, images = load_recognizer(trained.student), random_images(4)
    total = sum(view.kappa[:, None] * view.mu for view in (model(images), model(images.flip(-1))))
    mu, kappa, _ = model.embed(images, flip=True)
    torch.testing.assert_close((mu, kappa), (normalize(total), total.norm(dim=-1) / 2))


def test_the_papers_distillation_loss_is_the_kl_over_d_and_needs_no_labels(trained):
    model = MODELS.build(dict(tiny_distiller(trained.members), loss=dict(type="VMFKLLoss")))
    images = random_images(6)
    p, q = (vmf.VonMisesFisher(*part(images)[:2]) for part in (model.teacher, model.student))
    wanted = torch.distributions.kl_divergence(p, q).mean() / 16
    torch.testing.assert_close(model(images, {}, mode="loss")["distill.loss_kl"], wanted)
    assert all(key.startswith("student.") for key in model.state_dict())
    assert {p.device.type for p in model.to("meta").teacher.parameters()} == {"meta"}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (dict(head=dict(type="MarginHead", num_classes=9, m2=28.6)), "radians"),
        (dict(head=dict(type="MarginHead", num_classes=1)), "at least 2 people"),
        (dict(kappa_head=dict(KAPPA, form="mlp")), "'conv' or 'fc'"),
        (dict(backbone=dict(type="IResNet", depth=101)), "18, 24, 34, 50, 100"),
        (dict(preprocess=dict(crop=224)), "at most 112"),
    ],
)
def test_bad_settings_are_refused_at_construction(parts, message):
    with pytest.raises(InputError, match=message):
        MODELS.build(tiny_model(**parts))
