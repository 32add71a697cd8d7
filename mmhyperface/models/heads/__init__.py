"""Heads: the classifier that trains μ, and the regressor of κ."""

from mmhyperface.models.heads.length import LengthHead
from mmhyperface.models.heads.margin import MarginHead
from mmhyperface.models.heads.partial_fc import PartialFCHead
from mmhyperface.models.heads.pooled import PooledRvMFHead
from mmhyperface.models.heads.rvmf import RvMFHead

__all__ = ["LengthHead", "MarginHead", "PartialFCHead", "PooledRvMFHead", "RvMFHead"]
