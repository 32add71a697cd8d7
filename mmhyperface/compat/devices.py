"""Which device there is, and whether a GPU that is there can be used."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import torch
from mmengine.device import get_device

_DEVICE_FILES = Path("/dev")


def on_cpu() -> bool:
    return get_device() == "cpu"


def usual_batch_size() -> int:
    # On a CPU, larger batches leave the cache and spend a third of their time on page faults.
    return 12 if on_cpu() else 192


def _nvidia_driver() -> str | None:
    """Describe the GPUs and their driver without asking CUDA; ``None`` if there are none."""
    command, said = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], ""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        said = (done.stdout + done.stderr).strip().partition("\n")[0]
        if not done.returncode and said:
            return "{0} with driver {2}".format(*said.rpartition(", "))
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return f"an NVIDIA GPU whose driver does not answer ({said or 'no nvidia-smi'})"
    return None


def cuda_fault() -> str | None:
    """Say why the machine's NVIDIA GPUs cannot be used, unless they are hidden on purpose."""
    if os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    reason = "it finds no CUDA device"
    if torch.cuda.is_available():
        try:  # A build that leaves out this card's kernels still lists the card.
            torch.ones(1, device=get_device()).add_(1).item()
            return None
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
    if (driver := _nvidia_driver()) is None:
        return None
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    return (
        f"This machine has {driver}, but torch {torch.__version__}, built for {build}, cannot use "
        f"it: {reason}. Builds for CUDA 13 need driver 580 or later, and leave out V100s. Install "
        "another, as by 'pip install --force-reinstall torch torchvision --index-url "
        "https://download.pytorch.org/whl/cu126'; or set CUDA_VISIBLE_DEVICES= to use the CPU."
    )
