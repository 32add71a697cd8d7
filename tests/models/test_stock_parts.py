"""Our parts among mmpretrain's, and mmpretrain's among ours."""

import numpy as np
import pytest
import torch
from helpers import (
    KAPPA,
    draw_face,
    random_images,
    refusal,
    result,
    tiny_distiller,
    tiny_model,
    train,
    write_config,
)
from mmengine.config import Config
from mmengine.runner import Runner
from sklearn.metrics import roc_curve
from torch.nn.functional import normalize

from mmhyperface.apis import embed, load_model
from mmhyperface.errors import InputError, InputWarning
from mmhyperface.models import StockRecognizer, VMFKLLoss
from mmhyperface.models.storage import save_recognizer
from mmhyperface.parts import build_part
from mmhyperface.registry import DATASETS

LOAD, PACK = (dict(type=f"mmpretrain.{name}") for name in ("LoadImageFromFile", "PackInputs"))
RESNET = dict(type="ResNet", depth=18, stem_channels=4, base_channels=4)


def stock_loader(folder, **settings):
    dataset = dict(_scope_="mmpretrain", type="CustomDataset", data_root=str(folder))
    loader = dict(dataset=dict(dataset, pipeline=[LOAD, PACK]), sampler=dict(type="DefaultSampler"))
    return dict(loader, _delete_=True, batch_size=24, **settings)


@pytest.mark.slow
def test_every_stage_trains_on_a_custom_dataset_and_our_hooks_work_there(data, tmp_path):
    loader = {"train_dataloader": stock_loader(data / "train"), "train_cfg.max_epochs": 6}
    counted = tiny_model(head=dict(tiny_model()["head"], num_classes=None))
    first = train(tmp_path / "mu.py", data, counted, **loader)
    kappa = tiny_model(kappa_head=KAPPA)
    member = train(tmp_path / "kappa.py", data, kappa, load_from=str(first), **loader)
    hooks = [dict(type="EnsembleHook")]
    student = train(tmp_path / "s.py", data, tiny_distiller([member]), custom_hooks=hooks, **loader)
    assert "holds 100.0% of the ensemble's κ" in next(student.parent.glob("*/*.log")).read_text()
    assert load_model(student).space_id == load_model(first).space_id
    assert result("test", tmp_path / "mu.py", first)["cosine/eer"] < 0.15

    few = tiny_model(head=dict(tiny_model()["head"], num_classes=5))
    config = write_config(tmp_path / "few.py", data, few, **loader)
    assert "has the label 11, and the head has 5" in refusal("train", config)


@pytest.mark.parametrize("listed", [False, True])
def test_either_dataset_gives_the_same_figures(listed, data, trained, tmp_path):
    """So the channel order, the order of the images and the pairs all agree."""
    settings = {}
    if listed:
        result("pairs", data / "test", "--out", tmp_path / "pairs.txt")
        settings["test_evaluator.pairs"] = str(tmp_path / "pairs.txt")
    ours = write_config(tmp_path / "ours.py", data, **settings)
    loader = stock_loader(data / "test")
    loader["sampler"]["shuffle"] = False
    theirs = write_config(tmp_path / "theirs.py", data, test_dataloader=loader, **settings)
    wanted = result("test", ours, trained.members[1])
    assert "mls/eer" in wanted
    assert result("test", theirs, trained.members[1]) == pytest.approx(wanted)


def test_our_dataset_packs_what_theirs_does(data):
    ours = DATASETS.build(dict(type="FaceDataset", data_root=str(data / "test"), pipeline=[PACK]))
    theirs = DATASETS.build(stock_loader(data / "test")["dataset"])
    assert torch.equal(ours[7]["inputs"], theirs[7]["inputs"])
    assert ours[7]["data_samples"].gt_label == theirs[7]["data_samples"].gt_label == 1


@pytest.mark.slow
def test_the_metric_scores_a_model_that_is_wholly_mmpretrains(stock_runs, data, tmp_path):
    import mmpretrain

    cfg = Config.fromfile(str((folder := stock_runs("resnet")) / "base.py"))
    cfg.test_dataloader.dataset.data_root = str(data / "test")
    cfg.test_evaluator = dict(type="mmhyperface.MLSMetric", fars=[0.1])
    cfg.update(load_from=str(folder / "base.pth"), work_dir=str(tmp_path))
    figures = (runner := Runner.from_cfg(cfg)).test()
    assert type(runner.model) is mmpretrain.models.ImageClassifier

    with torch.no_grad():
        found = [s for batch in runner.test_dataloader for s in runner.model.test_step(batch)]
    scores = normalize(torch.stack([sample.pred_score for sample in found]))
    labels, (a, b) = np.array([int(s.gt_label) for s in found]), np.triu_indices(25, 1)
    far, tar, _ = roc_curve(labels[a] == labels[b], (scores @ scores.T)[a, b])
    assert figures["cosine/tar@far=1e-01"] == pytest.approx(tar[far <= 0.1].max())


GAP, LINEAR = dict(type="GlobalAveragePooling"), dict(in_channels=16, out_channels=10)


@pytest.mark.parametrize(
    ("neck", "head", "dim"),
    [
        (GAP, dict(type="MarginHead"), 16),
        (dict(type="mmpretrain.GeneralizedMeanPooling"), dict(type="ArcFaceClsHead"), 16),
        ([GAP, dict(type="LinearNeck", gap_dim=0, **LINEAR)], dict(type="LinearClsHead"), 10),
    ],
)
def test_stock_necks_and_heads_train_a_face_recognizer_and_its_kappa(
    neck, head, dim, data, tmp_path
):
    parts = dict(neck=neck, head=dict(head, num_classes=12))
    first = train(tmp_path / "mu.py", data, tiny_model(**parts), **{"train_cfg.max_epochs": 3})
    second = train(
        tmp_path / "kappa.py", data, tiny_model(**parts, kappa_head=KAPPA), load_from=str(first)
    )
    before, after = (embed(load_model(path), data / "test") for path in (first, second))
    assert after["mu"].shape == (25, dim) and after["kappa"].std() > 0
    assert load_model(first).space_id == load_model(second).space_id
    np.testing.assert_allclose(after["norm"], before["norm"], rtol=1e-5)


def classifier(head, pipeline=(), **settings):
    model = dict(type="ImageClassifier", backbone=RESNET, neck=GAP, head=head)
    return dict(model=model, test_dataloader=dict(dataset=dict(pipeline=pipeline)), **settings)


HEAD = dict(type="LinearClsHead", num_classes=3, in_channels=32)


def test_kappa_learns_from_the_nearest_sub_centre_of_the_own_person():
    model = StockRecognizer(classifier(dict(HEAD, type="ArcFaceClsHead", num_subcenters=4)), KAPPA)
    mu, labels = normalize(torch.randn(20, 32)), torch.randint(3, (20,))
    # mmpretrain's own cosine to a person is that to the nearest of their sub-centres.
    wanted = model.head.norm_product(mu).gather(1, labels[:, None])[:, 0]
    torch.testing.assert_close((model.centers_of(labels, mu) * mu).sum(dim=1), wanted)
    assert model.num_classes == 3


@pytest.mark.parametrize(
    "steps",
    [
        [dict(type="Resize", scale=(48, 80))],
        [
            dict(type="ResizeEdge", scale=256, backend="pillow"),
            dict(type="CenterCrop", crop_size=224),
        ],
        [
            dict(type="ResizeEdge", scale=40, backend="pillow"),
            dict(type="CenterCrop", crop_size=32),
        ],
        [dict(type="CenterCrop", crop_size=(96, 112))],
        [dict(type="EfficientNetCenterCrop", crop_size=224)],
    ],
)
def test_a_crop_is_framed_as_the_test_pipeline_frames_it(steps):
    from mmpretrain.registry import TRANSFORMS

    results = dict(img=(face := draw_face(1, 1)))
    for step in steps:
        results = TRANSFORMS.build(dict(step, _scope_="mmpretrain"))(results)
    model = StockRecognizer(classifier(HEAD, steps, data_preprocessor=dict(to_rgb=True)))
    framed = model.preprocess(torch.from_numpy(face).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    assert framed.shape == results["img"].shape
    assert np.abs(framed.numpy() - results["img"]).mean() < 1.5


def test_a_kappa_that_fell_to_its_floor_comes_back():
    model = StockRecognizer(classifier(HEAD), KAPPA)
    images, labels = random_images(3), torch.arange(3)
    model.head.fc.weight.copy_(model(images).mu.detach())  # Each image lies on its centre.
    model.kappa_head.start_at(1e-4)
    optimizer = torch.optim.SGD(model.kappa_head.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        (losses := model.loss(images, dict(label=labels)))["loss_kl_dirac"].backward()
        optimizer.step()
    assert losses["kappa"] > 10


def test_a_model_with_sync_bn_loads_on_a_cpu(tmp_path):
    base, images = classifier(HEAD), random_images(2)
    base["model"]["backbone"] = dict(RESNET, norm_cfg=dict(type="SyncBN"))
    save_recognizer(tmp_path / "m.pth", model := StockRecognizer(base, KAPPA))
    torch.testing.assert_close(load_model(tmp_path / "m.pth")(images), model.eval()(images))


@pytest.mark.parametrize("kappa", [2.0, 2000.0])
def test_a_taught_mu_learns_as_by_a_scaled_cosine_whatever_its_kappa(kappa):
    model = StockRecognizer(classifier(HEAD), KAPPA)
    model.join_space("teacher", taught=True)
    mu, target = normalize(torch.randn(5, 32)).requires_grad_(), normalize(torch.randn(5, 32))
    inputs = model.loss_inputs((mu, torch.full((5,), kappa), None))
    VMFKLLoss()(*inputs, target, torch.full((5,), 1e6)).backward()
    assert torch.equal(inputs[0], mu)
    torch.testing.assert_close(mu.grad, -64 * target / 5, rtol=1e-3, atol=1e-3)


def test_mixing_follows_the_config_and_can_be_switched_off():
    from mmpretrain.structures import DataSample

    base = classifier(HEAD, data_preprocessor=dict(num_classes=3))
    base["model"]["train_cfg"] = dict(augments=dict(type="Mixup", alpha=50.0))
    prepare, images = StockRecognizer(base).data_preprocessor, random_images(9)

    def prepared():
        samples = [DataSample().set_gt_label(n % 3) for n in range(9)]
        return prepare(dict(inputs=images, data_samples=samples), training=True)

    assert prepared()["data_samples"]["shares"].amax(dim=1).min() < 0.7
    prepare.batch_augments = None
    assert torch.equal(prepared()["inputs"], images.flip(1).float())


def test_what_cannot_be_followed_is_named():
    with pytest.warns(InputWarning, match="Albumentations is left out"):
        StockRecognizer(classifier(HEAD, [dict(type="Albumentations")]))
    with pytest.raises(InputError, match="Move it into the data_preprocessor"):
        StockRecognizer(classifier(HEAD, [dict(type="Normalize")]))
    with pytest.raises(InputError, match="base=_base_"):
        build_part(dict(type="StockRecognizer", base=classifier(HEAD)["model"]))
    with pytest.raises(InputError, match="no weight matrix"):
        model = StockRecognizer(classifier(dict(type="ClsHead")), KAPPA)
        model.loss(random_images(2), dict(label=torch.tensor([0, 1])))
