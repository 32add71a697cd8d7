# distil.py, for a base.py that imports its classes.
# ruff: noqa: F403, F405
from mmengine.config import read_base

with read_base():
    from .base import *

__import__("mmhyperface.registry")  # MMEngine would put off an import statement.
base = {k: v for k, v in globals().items() if k.endswith(("model", "processor", "dataloader"))}

model = dict(
    type="mmhyperface.BEADistiller",
    student=dict(type="StockRecognizer", base=base, kappa_head=dict(type="RvMFHead")),
    teacher=dict(type="BEATeacher", members=["a.pth", "b.pth"], align=True),
)
default_hooks.update(
    recognizer=dict(type="mmhyperface.RecognizerHook"),
    ensemble=dict(type="mmhyperface.EnsembleHook"),
    tempering=dict(type="mmhyperface.TemperingHook"),
)
