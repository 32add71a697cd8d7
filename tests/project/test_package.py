import os
import platform
import re
import sys
from configparser import ConfigParser

import pytest
from helpers import ROOT, python
from mmengine.registry import Registry, root
from packaging.requirements import Requirement

from mmhyperface import progress, registry
from mmhyperface.errors import InputError, optional
from mmhyperface.onnx.graphs import library
from mmhyperface.parts import build_part


@pytest.mark.slow
def test_the_mathematics_and_the_help_import_no_openmmlab():
    code = """
import sys
from mmhyperface.cli.main import build_parser
build_parser()
from mmhyperface.apis import inspect_faces
from mmhyperface.apis import pack
assert "torch" not in sys.modules
import mmhyperface.vmf
print([name for name in ("mmengine", "mmcv", "mmpretrain", "scipy") if name in sys.modules])
"""
    assert python(code) == "[]"


@pytest.mark.slow
def test_importing_leaves_other_openmmlab_packages_as_they_were():
    code = """
import torch, mmpretrain.models, mmengine.runner
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry, root
from mmpretrain import registry

def state():
    found = [r for m in (root, registry) for r in vars(m).values() if isinstance(r, Registry)]
    torch.manual_seed(0)
    output = mmpretrain.get_model("resnet18_8xb16_cifar10")(torch.ones(2, 3, 32, 32)).tolist()
    safe = set(torch.serialization.get_safe_globals())
    return [dict(r.module_dict) for r in found], output, torch.load, safe

state()
before, scope = state(), DefaultScope.get_current_instance()
from mmhyperface.apis import *
from mmhyperface.evaluation import *
assert DefaultScope.get_current_instance() is scope
print(state() == before)
"""
    assert python(code).endswith("True")


def test_every_root_registry_has_a_child():
    names = [name for name, value in vars(root).items() if isinstance(value, Registry)]
    assert names and all(getattr(registry, name).parent is getattr(root, name) for name in names)


def test_the_fixed_names_are_registered():
    for name in (
        "FaceRecognizer",
        "MarginHead",
        "RvMFHead",
        "KLDiracLoss",
        "BEATeacher",
        "BEADistiller",
    ):
        assert root.MODELS.get(f"mmhyperface.{name}").__name__ == name
    assert root.METRICS.get("mmhyperface.MLSMetric") and root.HOOKS.get("mmhyperface.EnsembleHook")


@pytest.mark.slow
def test_mmpretrain_loads_beside_transformers_5_and_pycocotools(tmp_path):
    for name, version in dict(transformers="5.0.0", pycocotools="2.0.0").items():
        (tmp_path / f"{name}.py").touch()
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        metadata = f"Name: {name}\nVersion: {version}\n"
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(metadata)
    code = """
from mmpretrain.utils import dependency
before = dependency.WITH_MULTIMODAL
import mmhyperface.registry, mmpretrain.models
print(before, dependency.WITH_MULTIMODAL)
"""
    assert python(code, tmp_path) == "True False"


def test_the_list_of_configs_needs_no_torch_and_survives_an_ascii_terminal():
    code = """
import sys
from mmhyperface.cli import main
sys.stdout.reconfigure(encoding="ascii", errors="strict")
assert main(["configs", "nothing like it"]) == 1 and main(["configs", "sphereface_r24"]) == 0
assert "torch" not in sys.modules
main(["--help"])
"""
    lines = python(code)
    assert lines.startswith("mmhyperface::sphereface/sphereface_r24_8xb128-20e_ms1mv2.py\nusage")
    assert r"\u03ba" in lines


def test_an_opencv_that_lacks_its_libraries_gets_a_remedy(tmp_path):
    (tmp_path / "cv2").mkdir()
    (tmp_path / "cv2/__init__.py").write_text("raise ImportError('libGL.so.1', path=__file__)")
    code = (
        "import sys; sys.stderr = sys.stdout; import mmhyperface.cli as c; c.main(['quickstart'])"
    )
    assert re.fullmatch(r"error: .*libGL.so.1.* opencv-python-headless", python(code, tmp_path))


def test_a_library_that_is_there_but_broken_is_upgraded_under_its_own_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "broken.py").write_text("import absent_part")
    (record := tmp_path / "b_gpu-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: b-gpu")
    (record / "top_level.txt").write_text("broken")
    with pytest.raises(InputError, match=r"absent_part.*pip install --upgrade b-gpu$"):
        optional("broken", "This", "b")
    with pytest.raises(InputError, match=r"needs absent_part\. Run: pip install a"):
        optional("absent_part", "This", "a")


def test_each_dependency_has_a_floor_and_none_can_overwrite_another_build(monkeypatch):
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    lines = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    for own in map(Requirement, filter(None, "\n".join(lines).splitlines())):
        assert {">=", "=="} & {limit.operator for limit in own.specifier}, own
        assert not own.name.startswith(("mmcv", "onnxruntime"))
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"pip install onnx onnxscript$"):
        library("onnxscript")


def test_only_mmpretrains_parts_need_mmcv_and_they_say_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "mmcv", None)
    build_part(dict(type="IResNet", depth=[1, 1, 1, 1], width=4))
    for name in ("ResNet12", "mmpretrain.ResNet"):
        with pytest.raises(InputError, match=r"ResNet.* Run: pip install mmcv-lite"):
            build_part(dict(type=name))


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_on_a_cpu_only(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MMHYPERFACE_KEEP_MEMORY", "1")
    code = """
import resource
from mmhyperface.compat.memory import keep_freed_memory
for device in ("cuda", "cpu"):
    keep_freed_memory(device)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        blocks = [b"x" * (20 << 20) for _ in range(4)]
        del blocks
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    usual, kept = map(int, python(code).split())
    assert kept < usual / 5


def test_work_shows_a_bar_only_once_it_has_taken_a_while(monkeypatch, capsys):
    assert list(progress.tracked("abc", "Quick")) == ["a", "b", "c"]
    monkeypatch.setattr(progress, "PATIENCE", 0)
    assert list(progress.tracked("abc", "Slow")) == ["a", "b", "c"]
    out, err = capsys.readouterr()
    assert not out and "Quick" not in err and "Slow: 100%" in err


@pytest.mark.slow
def test_verifying_loads_neither_the_engine_nor_a_compiler_nor_scipys_parts(trained, data):
    words = ["verify", str(trained.student), *map(str, sorted(data.glob("test/p20/*"))[:2])]
    heavy = {"mmhyperface.engine", "torch._dynamo", "scipy.optimize", "scipy.special"}
    code = f"import sys, mmhyperface.cli as c; print(c.main({words}), {heavy} & {{*sys.modules}})"
    assert python(code).endswith("0 set()")
