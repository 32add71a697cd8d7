"""How tensors are laid out and allocated."""

import ctypes
import os
import platform

import torch
from torch import nn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def fastest_safe_layout(network: nn.Module) -> torch.memory_format:
    """Channels-last, unless oneDNN would corrupt memory with it.

    It does so in the backward pass of a strided 1×1 convolution that has fewer input channels
    than a vector register has lanes.
    """
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d):
            continue
        if max(layer.stride) > 1 and layer.kernel_size == (1, 1) and layer.in_channels < 16:
            return torch.contiguous_format
    return torch.channels_last


def keep_freed_memory(device: str = "cpu") -> None:
    """Have glibc reuse what large tensors free, if the process is ours and nobody has tuned it.

    By default it hands that memory back, and a network on a CPU then spends up to half of its
    time faulting the pages in again.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    ours = os.getenv("MMHYPERFACE_KEEP_MEMORY") == "1"
    if ours and device == "cpu" and not tuned and platform.libc_ver()[0] == "glibc":
        for setting, size in ((_M_MMAP_THRESHOLD, 1 << 25), (_M_TRIM_THRESHOLD, 1 << 29)):
            ctypes.CDLL(None).mallopt(setting, size)
