# kappa.py, for a base.py that imports its classes.
# ruff: noqa: F403, F405
from mmengine.config import read_base

with read_base():
    from .base import *

__import__("mmhyperface.registry")  # MMEngine would put off an import statement.
base = {k: v for k, v in globals().items() if k.endswith(("model", "processor", "dataloader"))}

load_from = "base.pth"
model = dict(type="mmhyperface.StockRecognizer", base=base, kappa_head=dict(type="RvMFHead"))
default_hooks.update(
    recognizer=dict(type="mmhyperface.RecognizerHook"),
    tempering=dict(type="mmhyperface.TemperingHook"),
)
