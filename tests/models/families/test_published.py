import argparse
import hashlib
import re
import shlex
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import huggingface_hub
import numpy as np
import onnx
import pytest
import safetensors.torch
import timm
import torch
from helpers import ROOT, refusal, result, run, tiny_model, train, weights
from layouts import AUTHORS, drawn_weights, save_as_arcface_torch

from mmhyperface.apis import embed, load_model
from mmhyperface.errors import InputError
from mmhyperface.io.hub import local_file
from mmhyperface.onnx.graphs import external_weights, read_graph

ROWS, COLUMNS = np.mgrid[:112, :112]
WAVES = [np.sin(ROWS / (5 + 4 * k) + k) * np.cos(COLUMNS / (13 - 3 * k)) for k in range(3)]
IMAGE = torch.from_numpy((128 + 120 * np.stack(WAVES)).round().astype("uint8"))[None]
CENTERS = torch.arange(5 * 16.0).view(5, 16)


def drawn(name):
    return drawn_weights(AUTHORS[name]["shapes"])


def converted(path, *flags):
    return result("convert", path, "--out", path.with_name("m.pth"), *flags)


def error_of(path, name, image=IMAGE):
    (mu, _, norm), wanted = load_model(path)(image), torch.tensor(AUTHORS[name]["output"])
    return (mu[0] * norm - wanted).norm() / wanted.norm()


@pytest.mark.parametrize("name", AUTHORS)
def test_a_family_is_recognised_and_gives_its_authors_outputs(tmp_path, name):
    torch.save(drawn(name), tmp_path / "w.pt")
    crop = dict(evolve="--crop 98 98", insightface="--crop 112 112").get(name.split("_")[0], "")
    assert converted(tmp_path / "w.pt", *crop.split())["family"] == AUTHORS[name]["family"]
    # face.evoLVe's own resizing rounds to whole grey levels.
    assert error_of(tmp_path / "m.pth", name) < (1e-2 if "evolve" in name else 4e-6)


def test_files_that_two_projects_share_are_refused_with_a_command_for_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(drawn("evolve_se"), path := "my model.pth")
    message = refusal("convert", path, "--out", "m.pth")
    assert message == refusal("export", path, "--out", "m.onnx")
    choices = dict(re.findall(r"  (\S+): +mmhyperface (.*)", message))
    fed = {"face.evoLVe": ((98, 98), "rgb"), "InsightFace_Pytorch": ((112, 112), "bgr")}
    for family, wanted in fed.items():
        assert result(*shlex.split(choices[family]))["family"] == family
        preprocess = load_model("converted.pth").preprocess
        assert (preprocess.crop, preprocess.channel_order) == wanted


def test_a_lightning_checkpoint_opens_without_lightning(tmp_path, monkeypatch):
    module = ModuleType("pytorch_lightning")
    for name, base in dict(ModelCheckpoint=object, AttributeDict=dict).items():
        setattr(module, name, type(name, (base,), dict(__module__=module.__name__)))
    content = dict(
        state_dict=drawn("adaface") | {"head.kernel": CENTERS.T, "head.t": torch.zeros(1)},
        callbacks={module.ModelCheckpoint: dict(monitor="val_acc")},
        hyper_parameters=module.AttributeDict(arch="ir_18", args=argparse.Namespace(m=0.4)),
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save(content, tmp_path / "last.ckpt")
    assert error_of(tmp_path / "last.ckpt", "adaface") < 4e-6
    assert torch.equal(
        load_model(tmp_path / "last.ckpt").preprocess(IMAGE)[0, 0] > 0, IMAGE[0, 2] > 127
    )
    assert (
        "Read as AdaFace, with a classifier of 5 people"
        in run("convert", tmp_path / "last.ckpt", "--out", tmp_path / "m.pth")[1]
    )
    assert torch.equal(weights(tmp_path / "m.pth")["head.weight"], CENTERS)


def behind(prefix, state):
    return {prefix + key: value for key, value in state.items()}


LAYOUTS = {
    "MagFace, plain": lambda s: {
        "w": dict(state_dict=behind("module.features.", s) | {"module.fc.weight": CENTERS.T})
    },
    "MagFace, distributed": lambda s: {
        "w": dict(state_dict=behind("features.module.", s) | {"parallel_fc.weight": CENTERS})
    },
    "ElasticFace": lambda s: {
        "9backbone.pth": s,
        "9header.pth": dict(kernel=CENTERS.T),
        "19header.pth": dict(kernel=-CENTERS.T),
    },
    "CR-FIQA": lambda s: {
        "9backbone.pth": s | {"qs.weight": torch.ones(1, 16), "qs.bias": torch.ones(1)},
        "9header.pth": dict(kernel=CENTERS.T),
    },
    "CVLface, whole": lambda s: {
        "model.pt": behind("net.", s),
        "classifier_rank0.pt": {"classifier.weight": CENTERS},
    },
    "CVLface, sharded": lambda s: {
        "model.pt": behind("net.", s),
        "classifier_rank0.pt": {"partial_fc.weight": CENTERS[:3]},
        "classifier_rank1.pt": {"partial_fc.weight": CENTERS[[3, 4, 0]]},  # Padded.
    },
    "CurricularFace": lambda _: {
        "Backbone_IR_101_Epoch_2_Time_1_checkpoint.pth": drawn("curricularface"),
        "Head_CurricularFace_Epoch_2_Time_2_checkpoint.pth": dict(HEAD=dict(kernel=CENTERS.T)),
        "Head_CurricularFace_Epoch_12_Time_9_checkpoint.pth": dict(HEAD=dict(kernel=-CENTERS.T)),
    },
    "InsightFace_Pytorch": lambda _: {
        "model_1-59_accuracy:0.9_step:8_None.pth": drawn("evolve_se"),
        "head_2-00_accuracy:0.9_step:8_None.pth": dict(kernel=CENTERS.T),
        "head_2-30_accuracy:0.9_step:80_None.pth": dict(kernel=-CENTERS.T),
    },
    "face.evoLVe": lambda _: {
        "Backbone_IR_50_Epoch_2_Batch_8_Time_1_checkpoint.pth": drawn("evolve"),
        "Head_ArcFace_Epoch_2_Batch_8_Time_2_checkpoint.pth": dict(weight=CENTERS),
        "Head_ArcFace_Epoch_1_Batch_4_Time_0_checkpoint.pth": dict(weight=-CENTERS),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_class_centres_are_kept_wherever_a_family_saves_them(tmp_path, layout):
    files = LAYOUTS[layout](save_as_arcface_torch(tmp_path / "plain")[1])
    for name, content in files.items():
        torch.save(content, tmp_path / name)
    done = converted(path := tmp_path / next(iter(files)), "--num-classes", 5)
    assert done["family"] == layout.partition(",")[0]
    assert ("qs" in str(done["notes"])) == (layout == "CR-FIQA")
    assert torch.equal(weights(tmp_path / "m.pth")["head.weight"], CENTERS)
    if "sharded" in layout:
        assert "may be padding" in str(converted(path)["notes"])
    for wrong in (4, 7):
        words = "convert", path, "--out", tmp_path / "x", "--num-classes", wrong
        assert f"people, not {wrong}" in refusal(*words)
    assert converted(path, "--no-classifier")["classes"] == 0


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Put files into the real library's cache, as it shares them between repositories."""

    def put(name, content):
        digest, repository = (
            hashlib.sha256(name.encode()).hexdigest(),
            cache / "models--owner--repo",
        )
        links = repository / "snapshots" / ("a" * 40) / name, repository / "blobs" / digest
        blob, ref = cache / "blobs" / digest[:2] / digest, repository / "refs/v2"
        for path in (*links, blob, ref):
            path.parent.mkdir(parents=True, exist_ok=True)
        ref.write_text("a" * 40)
        blob.write_bytes(content)
        links[0].symlink_to(links[1])
        links[1].symlink_to(blob)
        return links[0]

    cache = tmp_path / "hub"
    offline = partial(huggingface_hub.hf_hub_download, cache_dir=cache, local_files_only=True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    return put


@pytest.mark.parametrize(
    "address",
    [
        "o/r/f.pt",
        "models/o/r/a/b@c.pt",
        "datasets/o/r@v1/f.pt",
        "spaces/o/r@refs/pr/12/a/f.pt",
        "o/r@refs/convert/x-1.0/f.pt",
        "o/r@my%2Fbranch/f.pt",
        "models/o/r",
        "o/r@refs/pr/1",
        "buckets/o/r/f.pt",
    ],
)
def test_an_address_is_read_as_the_hubs_library_reads_it(address, monkeypatch):
    if not hasattr(huggingface_hub, "parse_hf_uri"):
        pytest.skip("needs a newer huggingface_hub")
    asked, uri = [], huggingface_hub.parse_hf_uri(address := f"hf://{address}")

    def download(repository, file, repo_type, revision):
        asked.extend([repository, file, repo_type or "model", revision])
        return file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if uri.is_repo and uri.path_in_repo:
        local_file(address)
        assert asked == [uri.id, uri.path_in_repo, uri.type, uri.revision]
    else:
        with pytest.raises(InputError, match="names no file"):
            local_file(address)


def test_a_graph_on_the_hub_finds_its_weights_and_no_other_file(hub, tmp_path):
    model = onnx.load(ROOT / "tests/released/stored/1/model.onnx")
    whole = [tensor.raw_data for tensor in model.graph.initializer]
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    cached, _ = (hub(f"onnx/{n}", (tmp_path / n).read_bytes()) for n in ("m.onnx", "m.data"))
    for source in ("hf://owner/repo@v2/onnx/m.onnx", cached):
        found = onnx.load_from_string(read_graph(source)).graph.initializer
        assert [tensor.raw_data for tensor in found] == whole
    for tensor in external_weights(model.graph):
        tensor.external_data[0].value = str(tmp_path / "m.data")
    hub("outside.onnx", model.SerializeToString())
    with pytest.raises(InputError, match="keeps its weights in"):
        read_graph("hf://owner/repo@v2/outside.onnx")


def test_files_on_the_hub_are_fetched_with_what_belongs_to_them(hub, tmp_path):
    folder = hub("pretrained_model/model.yaml", b"color_space: 'BGR'\n").parent
    hub("model.safetensors", safetensors.torch.save(drawn("cvlface_vit_small")))
    address = "hf://owner/repo@v2/model.safetensors"
    assert error_of(address, "cvlface_vit_small", IMAGE.flip(1)) < 4e-6
    result("convert", address, "--out", folder / "m.pth")
    result("publish", "hf://owner/repo@v2/pretrained_model/m.pth", "--out", tmp_path / "p.pth")
    assert load_model(tmp_path / "p.pth").identity() == load_model(Path(address)).identity()
    (folder / "model.yaml").write_text("color_space: [")
    out = "--out", tmp_path / "x"
    assert "model.yaml gives no color_space" in refusal("convert", address, *out)
    assert "Cannot fetch a.pt from" in refusal("convert", "hf://owner/repo/a.pt", *out)
    assert "Write hf://owner/repo/file" in refusal("convert", "hf://owner/repo", *out)


def test_a_changed_network_is_refused_by_name(tmp_path):
    state = drawn("arcface_vit")
    torch.save(behind("net.", state | {"keypoint_linear.weight": CENTERS}), tmp_path / "w.pt")
    assert "KP-RPE" in refusal("convert", tmp_path / "w.pt", "--out", tmp_path / "m")
    del state["blocks.0.mlp.fc1.weight"]
    torch.save(state, tmp_path / "w.pt")
    assert "has no 'blocks.0.mlp.fc1" in refusal(
        "convert", tmp_path / "w.pt", "--out", tmp_path / "m"
    )


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
def test_the_real_edgeface_equals_its_onnx_file_and_survives_quantising(face_data, tmp_path):
    folder, crops = face_data / "weights", face_data / "raw/crops"
    whole = torch.nn.ModuleDict(dict(model=timm.create_model("edgenext_xx_small")))
    whole["model"].reset_classifier(512)
    whole.load_state_dict(torch.load(folder / "edgeface_xxs.pt"))
    packed = torch.ao.quantization.quantize_dynamic(whole, {torch.nn.Linear})
    torch.save(packed.state_dict(), tmp_path / "q.pt")
    files = folder / "edgeface_xxs.onnx", folder / "edgeface_xxs.pt", tmp_path / "q.pt"
    graph, plain, quantised = (embed(load_model(file), crops, flip=False)["mu"] for file in files)
    assert np.abs(plain - graph).max() < 1e-5 and (quantised * graph).sum(axis=1).min() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adaface_se", "arcface_vit", "edgeface_low_rank"])
def test_a_converted_network_trains_and_exports(data, tmp_path, name):
    torch.save(drawn(name), tmp_path / "w.pt")
    found = converted(tmp_path / "w.pt")["model"]
    model = tiny_model(**{key: found[key] for key in ("backbone", "neck", "preprocess")})
    settings = {"train_dataloader.batch_size": 2, "load_from": str(tmp_path / "m.pth")}
    once = dict(_delete_=True, by_epoch=False, max_iters=1)
    tuned = train(tmp_path / "c.py", data, model, train_cfg=once, **settings)
    before, after = weights(tmp_path / "m.pth"), weights(tuned)
    moved = [(after[key] - value).abs().max() for key, value in before.items() if value.ndim > 1]
    assert 0 < min(moved) <= max(moved) < 0.02
    if name == "arcface_vit":
        assert result("export", tuned, "--out", tmp_path / "m.onnx")["differences"]["mu"] < 1e-5
