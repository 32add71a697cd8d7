"""Several processes, also where there is no GPU."""

import inspect
import logging
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import reduce, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from mmengine.dist import broadcast_object_list, get_dist_info, init_dist
from mmengine.logging import print_log
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from mmhyperface.compat.devices import cuda_fault, on_cpu
from mmhyperface.errors import InputError
from mmhyperface.io.files import claimed

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")


def _slurm_as_torchrun(port: int | None) -> None:
    for ours, theirs in dict(RANK="PROCID", LOCAL_RANK="LOCALID", WORLD_SIZE="NTASKS").items():
        os.environ[ours] = _launcher_variable(f"SLURM_{theirs}", "slurm")
    os.environ["MASTER_PORT"] = str(port) if port else os.getenv("MASTER_PORT", "29500")
    if "MASTER_ADDR" not in os.environ:
        command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]


def start_group(launcher: str, **dist_cfg: Any) -> None:
    """Join the processes, each on its own GPU, or over gloo where there is none."""
    if launcher == "slurm":
        _slurm_as_torchrun(dist_cfg.pop("port", None))
        launcher = "pytorch"
    if torch.cuda.is_available():
        count = torch.cuda.device_count()
        if (wanted := int(os.getenv("LOCAL_WORLD_SIZE", "1"))) > count:
            raise InputError(
                f"{wanted} processes need a GPU each, and there are {count}. Start fewer."
            )
        # Slurm may show each task only its own GPU. MMEngine takes this variable for the device.
        os.environ["LOCAL_RANK"] = str(own := int(os.getenv("LOCAL_RANK", "0")) % count)
        torch.cuda.set_device(own)
    if fault := cuda_fault():
        raise InputError(fault)
    if launcher == "pytorch":
        _launcher_variable("RANK", "dist")
    if not on_cpu():
        return init_dist(launcher, **dist_cfg)
    timeout = timedelta(seconds=dist_cfg["timeout"]) if "timeout" in dist_cfg else None
    torch.distributed.init_process_group("gloo", timeout=timeout)


def meet() -> None:
    """Wait for the other processes, however long they take. A barrier would time out.

    If one of them fails, the launcher ends the rest.
    """
    rank, world_size = get_dist_info()
    if world_size == 1:
        return
    store, pause = torch.distributed.distributed_c10d._get_default_store(), 0.001
    meeting = f"mmhyperface/meeting{store.add(f'mmhyperface/rank{rank}', 1)}"
    arrived = store.add(meeting, 1)
    while arrived < world_size:
        time.sleep(pause := min(1.2 * pause, 1))
        arrived = store.add(meeting, 0)


def agreed(value: Item) -> Item:
    """Wait for the other processes, and return the first one's value. They may see other files."""
    meet()
    broadcast_object_list(shared := [value])
    return shared[0]


@contextmanager
def sole_run(out: str | Path) -> Iterator[None]:
    """Claim an output for all the processes of this run, before any of them begins."""
    with claimed(out) if get_dist_info()[0] == 0 else nullcontext():
        meet()
        yield


def claims_out(function: Callable[Arguments, Item]) -> Callable[Arguments, Item]:
    """Have a function work as the ``sole_run`` of its argument ``out``."""

    @wraps(function)
    def claiming(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Item:
        with sole_run(inspect.signature(function).bind(*args, **kwargs).arguments["out"]):
            return function(*args, **kwargs)

    return claiming


def leave_group() -> None:
    """Wait for the other processes, and close the group.

    A gloo thread that drops the last barrier may need the GIL to free earlier tensors, while
    torch 2.6 holds the GIL to join that thread. So the barrier is kept until the thread has ended.
    """
    meet()
    last: Any = torch.distributed.barrier(async_op=True)
    last.wait()
    torch.distributed.destroy_process_group()


def _launcher_variable(name: str, script: str) -> str:
    if name not in os.environ:
        raise InputError(
            f"A launcher was asked for, but {name} is not set. Start the job with "
            f"tools/{script}_train.sh or tools/{script}_test.sh, or leave out --launcher."
        )
    return os.environ[name]


def _mean_in_rank_order(
    _: Any, bucket: torch.distributed.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    parts = [torch.empty_like(bucket.buffer()) for _ in range(torch.distributed.get_world_size())]
    torch.distributed.all_gather(parts, bucket.buffer())
    done: torch.futures.Future[torch.Tensor] = torch.futures.Future()
    done.set_result(reduce(torch.add, parts) / len(parts))
    return done


class CpuDistributedDataParallel(MMDistributedDataParallel):
    """DDP without the ``device_ids`` that the Runner always passes and the CPU rejects."""

    def __init__(self, module: nn.Module, device_ids: Any = None, **options: Any) -> None:
        if any(isinstance(layer, nn.SyncBatchNorm) for layer in module.modules()):
            message = "SyncBN needs GPUs; each process keeps its own statistics."
            print_log(message, "current", logging.WARNING)
            module = revert_sync_batchnorm(module)
        super().__init__(module, **{"broadcast_buffers": False, **options})
        # A ring adds three or more terms in an order that depends on the buckets, and DDP lays
        # those out anew after a run's first step. A resumed run would then round differently.
        if torch.distributed.get_world_size() > 2:
            self.register_comm_hook(None, _mean_in_rank_order)
