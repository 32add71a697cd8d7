"""Train a linear layer under a dense and a sharded head, and fail if they differ.

``test_partial_fc.py`` runs this on 1, 2 and 3 processes.
"""

import torch
from mmengine.dist import get_dist_info
from mmengine.optim import OptimWrapper
from torch import nn
from torch.nn.functional import normalize

from mmhyperface.compat.amp import AnyAmpOptimWrapper
from mmhyperface.compat.distributed import CpuDistributedDataParallel, leave_group
from mmhyperface.engine import sharding
from mmhyperface.models import MarginHead, PartialFCHead
from mmhyperface.registry import MODELS

SGD = torch.optim.SGD, dict(lr=0.1, momentum=0.9, weight_decay=0.01)
ADAMW = torch.optim.AdamW, dict(lr=0.01, weight_decay=0.1, eps=1e-3)
SCALED = dict(dtype="float32", loss_scale=dict(init_scale=1024.0))
CASES = [
    (SGD, {}),
    (SGD, dict(accumulative_counts=2)),
    (SGD, dict(clip_grad=dict(max_norm=0.5))),
    (SGD, dict(clip_grad=dict(type="value", clip_value=0.05))),
    (SGD, dict(SCALED, accumulative_counts=2, clip_grad=dict(max_norm=0.5))),
    (ADAMW, SCALED),
    (SGD, dict(margin=dict(type="MagFaceMargin", norms=(0.5, 4.0), penalty_weight=1.0))),
    (SGD, dict(margin=dict(type="AdaFaceMargin"))),
    (SGD, dict(margin=dict(type="LearnedMargin"))),
]


@MODELS.register_module()
class LearnedMargin(nn.Module):
    def __init__(self):
        super().__init__()
        self.share = nn.Parameter(torch.tensor(0.0))

    def forward(self, cosine, norm):
        return cosine - 0.3 * self.share.sigmoid() * norm.tanh()


class Net(nn.Module):
    def __init__(self, head, margin=None):
        super().__init__()
        torch.manual_seed(0)
        self.linear = nn.Linear(6, 8)
        margins = dict(margin=margin) if margin else dict(m2=0.3, m3=0.1)
        self.head = head(1100, 8, scale=16.0, **margins)
        self.head.load_centers(torch.randn(1100, 8, generator=torch.Generator().manual_seed(1)))

    def forward(self, x, labels):
        return self.head(normalize(raw := self.linear(x)), labels, raw.norm(dim=1))


def train(sharded, optimizer, settings):
    rank, world_size = get_dist_info() if sharded else (0, 1)
    net = model = Net(PartialFCHead if sharded else MarginHead, settings.get("margin"))
    if world_size > 1:
        model = CpuDistributedDataParallel(net)
    plain, scaled = OptimWrapper, AnyAmpOptimWrapper
    if sharded:
        plain, scaled = sharding.ShardedOptimWrapper, sharding.sharded(scaled)
    settings = {k: dict(v) if isinstance(v, dict) else v for k, v in settings.items()}
    settings.pop("margin", None)
    optimizer = optimizer[0](net.parameters(), **optimizer[1])
    wrapper = (scaled if "dtype" in settings else plain)(optimizer=optimizer, **settings)
    if sharded:
        wrapper.attach(net.head)
    generator, losses = torch.Generator().manual_seed(2), []
    for step in range(6):
        x, labels = (
            torch.randn(12, 6, generator=generator),
            torch.randint(1100, (12,), generator=generator),
        )
        with wrapper.optim_context(model):
            loss = model(x[rank::world_size], labels[rank::world_size])
        # An overflow in one process alone must make all skip the step.
        overflow = "dtype" in settings and step == 3 and rank == world_size - 1
        wrapper.backward(wrapper.scale_loss(loss * (torch.inf if overflow else 1)))
        if wrapper.should_update():
            wrapper.step()
            wrapper.zero_grad()
        losses.append(loss.detach())
    weight = sharding.gather_head(net.head)[0] if sharded else net.head.weight
    scale = wrapper.loss_scaler.get_scale() if "dtype" in settings else 512.0
    assert scale == 512
    return torch.stack(losses), net.linear.weight, weight


def compare():
    for optimizer, settings in CASES:
        dense, sharded = (train(flag, optimizer, settings) for flag in (False, True))
        count = 2 if get_dist_info()[0] else 3  # Only the first process gets the whole weight.
        # Only the order of the float32 sums differs.
        torch.testing.assert_close(sharded[:count], dense[:count], rtol=1e-5, atol=2e-6)
        assert (dense[2] - Net(MarginHead).head.weight).abs().max() > 1e-3
    labels = torch.tensor([0, 549, 550, 1099]).roll(get_dist_info()[0])
    assert torch.equal(
        Net(PartialFCHead).head.centers(labels), Net(MarginHead).head.centers(labels)
    )


def compare_in_a_group():
    torch.distributed.init_process_group("gloo")
    compare()
    processes = get_dist_info()[1]
    leave_group()
    return processes
