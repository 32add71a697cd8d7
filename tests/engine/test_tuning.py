"""The recipe that fine-tunes a finished model."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, refusal, run, weights, write_people
from processes import distributed
from torch.nn.functional import normalize

from mmhyperface.apis import embed, load_model
from mmhyperface.engine.tuning import SplitFaceDataset
from mmhyperface.errors import InputError

MANUAL = (ROOT / "docs/training.md").read_text("utf-8").replace("\\\n", "").splitlines()
(COMMAND,) = (line for line in MANUAL if line.startswith("mmhyperface train configs/finetune"))


@pytest.fixture
def tune(crowd, trained, tmp_path, monkeypatch):
    """The manual's command, for a model that has seen twelve other people."""
    monkeypatch.chdir(tmp_path)
    links = {
        "configs": ROOT / "configs",
        "my_faces": crowd / "train",
        "model.pth": trained.members[0],
    }
    for name, target in links.items():
        Path(name).symlink_to(target)
    return *shlex.split(COMMAND)[1:], "train_dataloader.num_workers=0", "work_dir=run"


def equal_error_rate(mu, labels):
    first, second = np.triu_indices(len(mu), 1)
    scores, same = (mu[first] * mu[second]).sum(1), labels[first] == labels[second]
    return min(max((scores[same] < t).mean(), (scores[~same] >= t).mean()) for t in scores)


def test_whole_people_are_held_out(crowd, tmp_path):
    split = SplitFaceDataset(data_root=str(crowd / "train"))
    kept, held = ({own.person(n) for n in range(len(own))} for own in (split.faces, split.held_out))
    assert (len(kept), len(held), len(kept | held), len(split)) == (32, 8, 40, 32 * 6)
    assert [item["data_samples"]["label"] for item in split] == np.arange(32).repeat(6).tolist()
    with pytest.raises(InputError, match=r"has 7 people .* fine-tuning needs 8"):
        SplitFaceDataset(data_root=str(write_people(tmp_path, range(7), 2)))


def test_a_gain_is_reported_and_kept_and_harm_is_neither(tune, trained):
    status, out, log = run(*tune, "optim_wrapper.optimizer.lr=0.03")
    assert status == 0 and "run/best_tuned.pth" in out and "on 8 held-out people" in log, log
    (found,) = (json.loads(path.read_text()) for path in Path("run").glob("*/tuning.json"))
    held, tuned = SplitFaceDataset(data_root="my_faces").held_out, load_model("run/best_tuned.pth")
    for key, model in dict(before=load_model(trained.members[0]), mean=tuned).items():
        wanted = equal_error_rate(embed(model, held)["mu"], held.labels)
        assert found["cosine/eer"][key] == pytest.approx(wanted, abs=0.005)
    assert found["cosine/eer"]["mean"] < found["cosine/eer"]["before"]
    assert tuned.space_id != load_model(trained.members[0]).space_id and not tuned.has_kappa
    assert "head.weight" not in weights("run/best_tuned.pth")

    ruin = "optim_wrapper.optimizer.type=AdamW", "optim_wrapper.optimizer.lr=3.0"
    status, out, log = run(*tune, *ruin)
    assert (status, out) == (1, "") and "Fine-tuning did harm" in log.splitlines()[-1], log
    assert [path.parent.name for path in Path("run").rglob("best*")] == ["earlier_1"]
    assert "Did you mean model.model_path" in refusal(*tune, "model_path=other.pth")


@pytest.mark.slow
def test_the_classifier_starts_at_the_peoples_centres_on_two_processes(tune, trained):
    still = "optim_wrapper.optimizer.type=SGD", "optim_wrapper.optimizer.lr=0.0"
    short = "train_cfg.max_epochs=1", "model.head.type=PartialFCHead"
    done, log = distributed(2, *tune, *still, *short)
    assert done["checkpoint"].endswith("best_tuned.pth") and "no difference beyond chance" in log
    faces = SplitFaceDataset(data_root="my_faces").faces
    mu = torch.from_numpy(embed(load_model(trained.members[0]), faces, flip=False)["mu"])
    wanted = normalize(mu.view(32, 6, -1).sum(dim=1))
    torch.testing.assert_close(weights("run/epoch_1.pth")["head.weight"], wanted)
