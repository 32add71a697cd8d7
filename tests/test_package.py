from helpers import python
from mmengine.registry import Registry, root

from mmhyperface import registry


def test_the_mathematics_and_the_help_import_no_openmmlab():
    code = """
import sys
from mmhyperface.cli.main import build_parser
build_parser()
assert "torch" not in sys.modules
import mmhyperface.vmf
print([name for name in ("mmengine", "mmcv", "mmpretrain", "scipy") if name in sys.modules])
"""
    assert python(code) == "[]"


def test_importing_leaves_other_openmmlab_packages_as_they_were():
    code = """
import torch, mmpretrain.models, mmengine.runner
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry, root
from mmpretrain import get_model, registry

def state():
    found = [r for m in (root, registry) for r in vars(m).values() if isinstance(r, Registry)]
    torch.manual_seed(0)
    output = get_model("resnet18_8xb16_cifar10")(torch.ones(2, 3, 32, 32)).tolist()
    safe = set(torch.serialization.get_safe_globals())
    return [dict(r.module_dict) for r in found], output, torch.load, safe

state()
before, scope = state(), DefaultScope.get_current_instance()
import mmhyperface.apis, mmhyperface.evaluation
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


def test_mmpretrain_loads_beside_transformers_5_and_pycocotools(tmp_path):
    for name, version in dict(transformers="5.0.0", pycocotools="2.0.0").items():
        (tmp_path / f"{name}.py").touch()
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        metadata = f"Name: {name}\nVersion: {version}\n"
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(metadata)
    check = "from mmpretrain.utils import dependency; print(dependency.WITH_MULTIMODAL)"
    assert python(check, tmp_path) == "True"
    assert python(f"import mmhyperface.registry, mmpretrain.models; {check}", tmp_path) == "False"
