_base_ = "base.py"
import mmhyperface.registry  # As custom_imports would, without replacing the base's.

model = dict(
    _delete_=True,
    type="mmhyperface.BEADistiller",
    student=dict(type="StockRecognizer", base=_base_, kappa_head=dict(type="RvMFHead")),
    teacher=dict(type="BEATeacher", members=["a.pth", "b.pth"], align=True),
)
default_hooks = dict(
    recognizer=dict(type="mmhyperface.RecognizerHook"),
    ensemble=dict(type="mmhyperface.EnsembleHook"),
    tempering=dict(type="mmhyperface.TemperingHook"),
)
