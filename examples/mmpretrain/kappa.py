_base_ = "base.py"
import mmhyperface.registry  # As custom_imports would, without replacing the base's.

load_from = "base.pth"
model = dict(
    _delete_=True, type="mmhyperface.StockRecognizer", base=_base_, kappa_head=dict(type="RvMFHead")
)
default_hooks = dict(
    recognizer=dict(type="mmhyperface.RecognizerHook"),
    tempering=dict(type="mmhyperface.TemperingHook"),
)
