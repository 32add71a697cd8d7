"""What makes a step fast on a GPU, checked on the CPU; and the GPU itself, where there is one."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import (
    KAPPA,
    ROOT,
    SGD,
    free_port,
    random_images,
    script,
    tiny_distiller,
    tiny_model,
    train,
    weights,
    write_config,
)
from mmengine.optim import OptimWrapper
from torch.nn.functional import normalize
from torch.utils._python_dispatch import TorchDispatchMode

from mmhyperface import vmf
from mmhyperface.engine.configs import load_config
from mmhyperface.engine.jobs import build_trainer
from mmhyperface.engine.sharding import ShardedOptimWrapper
from mmhyperface.registry import MODELS

SHARDED = dict(type="PartialFCHead", num_classes=3000, scale=16.0, m2=0.3)
STEPS = ["dense", "sharded", "sampled", "accumulated", "kappa", "distilled", "cached"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class HostReads(TorchDispatchMode):
    """Lists the operations that would wait for a GPU: they give a number, or a shape, by values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func.__name__.startswith(("index.", "index_put")):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits or "unique" in func.__name__:
            self.found.append(func.__name__)
        return func(*args, **(kwargs or {}))


def stepper(kind, data, trained, folder):
    """Return a runner that has trained for an epoch, and one more batch."""
    settings, sampled = dict(SGD), tiny_model(head=dict(SHARDED, sample_rate=0.5))
    model = dict(
        dense=tiny_model(),
        sharded=tiny_model(head=SHARDED),
        sampled=sampled,
        accumulated=sampled,
        kappa=tiny_model(kappa_head=dict(KAPPA, use_norm=True)),
        distilled=tiny_distiller(trained.members),
        cached=dict(tiny_distiller(trained.members), cache=dict(path=str(folder), views=1)),
    )[kind]
    settings["optim_wrapper.accumulative_counts"] = 2 if kind == "accumulated" else 1
    settings["load_from"] = str(trained.first) if kind == "kappa" else None
    runner = build_trainer(load_config(write_config(folder / "c.py", data, model, **settings)))
    runner.train()
    runner.optim_wrapper.initialize_count_status(runner.model, 0, 100)
    return runner, next(iter(runner.train_dataloader))


def test_the_watch_for_host_reads_sees_them():
    x = torch.arange(4.0)
    for read in (lambda: x.sum().item(), lambda: x[x > 1], x.unique, x.nonzero, lambda: bool(x[0])):
        with HostReads() as watch:
            read()
        assert watch.found


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_takes_bytes_and_reads_nothing_on_the_host(kind, data, trained, tmp_path):
    runner, batch = stepper(kind, data, trained, tmp_path)
    images = runner.model.data_preprocessor(batch, True)["inputs"]
    assert images.dtype == torch.uint8 and images.is_contiguous(memory_format=torch.channels_last)
    with HostReads() as watch:
        for _ in range(2):
            runner.model.train_step(batch, runner.optim_wrapper)
    assert watch.found == []


def test_the_runner_reads_only_the_logged_numbers_on_the_host(data, tmp_path):
    settings = {**SGD, "optim_wrapper.clip_grad": dict(max_norm=5.0), "train_cfg.max_epochs": 1}
    config = write_config(tmp_path / "c.py", data, tiny_model(head=SHARDED), **settings)
    (runner := build_trainer(load_config(config))).train()
    batch = next(iter(runner.train_dataloader))
    with HostReads() as watch:
        for _ in range(5):
            runner.train_loop.run_iter(0, batch)
    logged = [key for key in runner.message_hub.log_scalars if "loss" in key or "grad_norm" in key]
    assert len(watch.found) == 5 * len(logged)
    assert len(runner.message_hub.get_scalar("train/grad_norm").data[0]) == 9


@pytest.mark.slow
def test_the_vmf_functions_compile_as_one_graph():
    def everything(mu, kappa):
        values = [
            vmf.log_normalizer(kappa, 64),
            vmf.mean_resultant_length(kappa, 64),
            vmf.entropy(kappa, 64),
            vmf.kl_divergence(mu, kappa, mu.flip(0), kappa.flip(0)),
            vmf.kl_dirac(mu, kappa, mu.flip(0)),
            vmf.mutual_likelihood(mu, kappa, mu.flip(0), 30.0),
            *vmf.fuse(mu, kappa, "mean"),
        ]
        return sum(value.sum() for value in values)

    mu, kappa = normalize(torch.randn(3, 64)), torch.tensor([0.5, 70.0, 6000.0])
    inputs, found = (mu.requires_grad_(), kappa.requires_grad_()), []
    for run in (everything, torch.compile(everything, fullgraph=True, backend="eager")):
        found.append([value := run(*inputs), *torch.autograd.grad(value, inputs)])
    torch.testing.assert_close(*found)


def test_the_normalisers_own_gradient_serves_torch_func():
    kappa = torch.tensor([0.0, 3.0, 600.0], dtype=torch.float64)
    slope = torch.func.vmap(torch.func.grad(vmf.log_normalizer), (0, None))(kappa, 64)
    torch.testing.assert_close(slope, -vmf.mean_resultant_length(kappa, 64))
    curvature = torch.func.hessian(lambda k: vmf.log_normalizer(k, 64).sum())(kappa)
    torch.testing.assert_close(curvature, -torch.func.jacfwd(vmf.mean_resultant_length)(kappa, 64))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_sharded_step_on_a_device_equals_a_dense_one_on_the_cpu(device):
    images, labels, found = random_images(16), torch.arange(16) * 100, []
    start = MODELS.build(
        tiny_model(head=dict(SHARDED, type="MarginHead"), kappa_head=KAPPA, joint=True)
    )
    sharded = MODELS.build(tiny_model(head=SHARDED, kappa_head=KAPPA, joint=True))
    sharded.load_state_dict(copy.deepcopy(start.state_dict()))
    for model in (start, sharded.to(device)):
        optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.01, 0.9)
        wrapper = ShardedOptimWrapper(optimizer) if model is sharded else OptimWrapper(optimizer)
        if model is sharded:
            wrapper.attach(model.head)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            log = model.train_step(dict(inputs=images, data_samples=dict(label=labels)), wrapper)
        found.append(
            [x.detach().cpu() for x in (log["loss"], model.head.weight, model.neck.fc.weight)]
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


@needs_cuda
@pytest.mark.parametrize("kind", STEPS)
def test_a_cuda_step_does_not_synchronise(kind, data, trained, tmp_path):
    runner, batch = stepper(kind, data, trained, tmp_path)
    batch = runner.model.data_preprocessor(batch, True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [runner.model.train_step(batch, runner.optim_wrapper)["loss"] for _ in range(2)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.is_cuda and loss.isfinite() for loss in losses)


@needs_cuda
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ["sharded", "distilled"])
def test_half_precision_on_cuda_follows_float32(kind, dtype, data, trained, tmp_path):
    if dtype == "bfloat16" and not torch.cuda.is_bf16_supported():
        pytest.skip("needs a GPU with bfloat16")
    model = tiny_model(head=SHARDED) if kind == "sharded" else tiny_distiller(trained.members)
    half = dict(type="AmpOptimWrapper", dtype=dtype, loss_scale=dict(init_scale=64.0))
    curves = []
    for name, extra in dict(plain={}, half={"optim_wrapper": half}).items():
        checkpoint = torch.load(train(tmp_path / f"{name}.py", data, model, **extra))
        curves.append(checkpoint["message_hub"]["log_scalars"]["train/loss"][0])
    torch.testing.assert_close(*curves, rtol=0.05, atol=0.01)


@needs_cuda
def test_search_and_uncertainty_on_cuda_equal_the_cpus():
    mu, kappa = normalize(torch.randn(3000, 64)), 200 * torch.randn(3000).mul(0.4).exp()
    found = [
        [x.cpu() for x in (*vmf.topk(m[:9], k[:9], m, k, 5), *vmf.decompose(m[:4], k[:4], 1000))]
        for m, k in ((mu, kappa), (mu.cuda(), kappa.cuda()))
    ]
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("processes", [1, 2])
def test_training_over_nccl_ends_where_gloo_does(processes, data, tmp_path):
    if torch.cuda.device_count() < processes:
        pytest.skip(f"needs {processes} GPUs")
    config = write_config(tmp_path / "c.py", data, tiny_model(head=SHARDED), **SGD)
    gloo = script("dist_train.sh", config, processes, "--json", "--work-dir", tmp_path / "cpu")
    env = dict(os.environ, PYTHON=sys.executable, PORT=free_port(), NVIDIA_TF32_OVERRIDE="0")
    command = [ROOT / "tools/dist_train.sh", config, str(processes), "--json"]
    nccl = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert nccl.returncode == 0, nccl.stderr[-3000:]
    ends = [weights(json.loads(done.stdout)["checkpoint"]) for done in (gloo, nccl)]
    torch.testing.assert_close(*ends, rtol=1e-2, atol=1e-3)
