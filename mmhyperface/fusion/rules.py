"""How an ensemble's members become one (μ, κ)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmhyperface import vmf
from mmhyperface.errors import InputError
from mmhyperface.parts.contracts import broken, require_forward, require_shape
from mmhyperface.parts.stored import storable
from mmhyperface.registry import MODELS
from mmhyperface.structures.embedding import FaceEmbedding

USUAL_FUSION = dict(type="BEAFusion")


@MODELS.register_module()
class BEAFusion(nn.Module):
    """Bayesian ensemble averaging: the product of the members' densities.

    Args:
        reduce: ``"mean"`` gives the BEA statistic, ``‖Σ κᵢ μᵢ‖ / n``. ``"sum"`` gives the
            posterior's κ, which overstates the evidence of members that are correlated.
    """

    def __init__(self, reduce: Literal["mean", "sum"] = "mean") -> None:
        super().__init__()
        if reduce not in ("mean", "sum"):
            raise InputError(f"reduce must be 'mean' or 'sum', not {reduce!r}.")
        self.reduce = reduce

    def forward(self, mu: Tensor, kappa: Tensor) -> tuple[Tensor, Tensor]:
        """Fuse ``(b, n, d)`` and ``(b, n)`` into ``(b, d)`` and ``(b,)``."""
        return vmf.fuse(mu, kappa, self.reduce)


def fusion_config(fusion: Any) -> dict[str, Any]:
    """Spell a rule's name or config one way, as plain data. ``None`` is the usual rule."""
    config = storable(dict(type=fusion) if isinstance(fusion, str) else fusion or USUAL_FUSION)
    if not isinstance(config, dict) or not isinstance(config.get("type"), str):
        raise InputError(f"fusion must be dict(type=NAME), not {fusion!r}.")
    config["type"] = config["type"].removeprefix("mmhyperface.")
    return dict(USUAL_FUSION) if config == dict(USUAL_FUSION, reduce="mean") else config


def stacked(members: Sequence[FaceEmbedding]) -> tuple[Tensor, Tensor]:
    """Return a rule's inputs. A member without a κ counts as the mean of those that have one."""
    kappas = [own.kappa for own in members if own.kappa is not None]
    usual = torch.stack(kappas).mean(dim=0) if kappas else torch.ones_like(members[0].norm)
    kappas = [usual if own.kappa is None else own.kappa for own in members]
    return torch.stack([own.mu for own in members], dim=1), torch.stack(kappas, dim=1)


@torch.no_grad()
def try_rule(rule: nn.Module, members: int, dim: int) -> list[float]:
    """Hold a rule to its contract, and return some of what it gives for fixed inputs."""
    require_forward(rule, role := "fusion rule", "mu", "kappa")
    rng = np.random.RandomState(0)  # Its numbers are the same in every version of NumPy.
    mu = normalize(torch.tensor(1 + rng.randn(5, members, dim)).float(), dim=-1)
    found = rule.eval()(mu, torch.tensor(dim * rng.uniform(0.2, 2, (5, members))).float())
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise broken(rule, role, "must return two tensors, mu and kappa")
    require_shape(rule, role, "mu", found[0], (5, dim))
    require_shape(rule, role, "kappa", found[1], (5,))
    if not (found[0].isfinite().all() and found[1].isfinite().all() and (found[1] >= 0).all()):
        raise broken(rule, role, "must give a finite mu, and a finite kappa of 0 or more")
    return [*normalize(found[0])[:, :2].flatten().tolist(), *(found[1] / dim).tolist()]
