"""A second device without a GPU: ``cpu:1`` plays CUDA, and refuses what CUDA would.

A tensor is on it if its storage carries a tag. Call ``play_cuda`` in a process of its own.
"""

from functools import partial

import mmengine.device.utils
import mmengine.dist.dist
import mmengine.optim.optimizer.amp_optimizer_wrapper as amp_wrapper
import mmengine.runner.amp
import mmengine.runner.loops
import mmengine.runner.runner
import torch
from mmengine.model import MMDistributedDataParallel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cpu:1")
# They take tensors of two devices, and their result stays where it is.
_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "is_set_to"}


class DeviceError(RuntimeError):
    pass


def _tensors(*trees):
    """It runs for every call to torch, so ``tree_leaves`` would be too slow."""
    found = []
    for tree in trees:
        if isinstance(tree, torch.Tensor):
            found.append(tree)
        elif isinstance(tree, (list, tuple, dict)):
            found += _tensors(*(tree.values() if isinstance(tree, dict) else tree))
    return found


def on_device(tensor):
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "on_device")


def _tag(result):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(result):
            tensor.untyped_storage().on_device = True
    return result


class _Backward(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return _tag(result) if any(map(on_device, _tensors(args))) else result


def _destination(name, args, kwargs):
    """Whether a call asks for the device, or for the host; ``None`` if it names neither."""
    if name == "cpu":
        return False
    for value in (kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())):
        if isinstance(value, torch.Tensor):
            return on_device(value)
        if isinstance(value, str | torch.device):
            return torch.device(value) == DEVICE
    return None


class _Device(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = _tensors(args, kwargs)
        there = any(map(on_device, given))
        if func == torch.Tensor.device.__get__:
            return DEVICE if there else func(*args)
        if name in _CROSSING:
            return func(*args, **kwargs)
        if name in ("backward", "grad"):
            with _Backward():
                return func(*args, **kwargs)
        if there and name in ("numpy", "__array__"):
            raise DeviceError("A tensor on the device was read as an array.")
        asked = _destination(name, args, kwargs)
        if (there or asked) and kwargs.get("generator") is not None:
            raise DeviceError(f"{name} draws on the device with a generator of the CPU.")
        if asked is not None:
            result = func(*args, **kwargs)
            if not isinstance(result, torch.Tensor):
                return result
            if any(result is own for own in given) and on_device(result) != asked:
                result = result.clone()
            return _tag(result) if asked else result
        if name in (
            "__getitem__",
            "__setitem__",
        ):  # Indices may be on the host, and a slice copies.
            indices, there = _tensors(args[1]), on_device(args[0])
            given = [args[0], *filter(on_device, indices), *(_tensors(args[2:]) if indices else ())]
        if any(map(on_device, given)) and any(own.ndim and not on_device(own) for own in given):
            raise DeviceError(f"{name} mixes tensors of the host and of the device.")
        result = func(*args, **kwargs)
        return _tag(result) if there else result


def _only_on_device(collective):
    def checked(*args, **kwargs):
        if not all(map(on_device, _tensors(args, kwargs))):
            raise DeviceError(f"NCCL's {collective.__name__} was given a tensor of the host.")
        return collective(*args, **kwargs)

    return checked


class _Parallel(MMDistributedDataParallel):
    def __init__(self, module, device_ids=None, **options):
        assert all(map(on_device, module.parameters()))
        super().__init__(module, **options)


def play_cuda():
    """Change this process for good."""
    mmengine.device.utils.DEVICE = str(DEVICE)
    mmengine.dist.dist.get_comm_device = lambda group=None: DEVICE
    mmengine.dist.dist.get_data_device = lambda data: _tensors(data)[0].device
    mmengine.runner.runner.MMDistributedDataParallel = _Parallel
    mmengine.runner.amp.autocast = mmengine.runner.loops.autocast = (
        lambda dtype=None, enabled=True: torch.autocast("cpu", dtype or torch.bfloat16, enabled)
    )
    amp_wrapper.is_cuda_available = lambda: True
    amp_wrapper.GradScaler = partial(torch.amp.GradScaler, "cpu")
    torch.cuda.set_device = lambda index: None
    start = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend, **options: start(
        dict(nccl="gloo")[backend], **options
    )
    for name in ("all_gather", "all_reduce", "broadcast"):
        setattr(torch.distributed, name, _only_on_device(getattr(torch.distributed, name)))
    _Device().__enter__()
