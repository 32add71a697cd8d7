"""The files that insightface's arcface_torch saves: a backbone, and a classifier in shards."""

from pathlib import Path

from mmhyperface.errors import InputError
from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import joined_shards

_BACKBONE_FILES = ("model.pt", "backbone.pth", "checkpoint_gpu_0.pt")
_SHARD_LAYOUTS = {  # Newest first.
    "checkpoint_gpu_{}.pt": ("state_dict_softmax_fc", "weight"),
    "softmax_fc_gpu_{}.pt": ("weight",),
    "rank_{}_softmax_weight.pt": (),
}
_KERNEL, _LINEAR = "features.layers.0.layers.0.weight", "features.layers.2.weight"
_MOBILEFACENET = {"layers.0.layers.0.weight", "layers.2.layers.0.layers.0.weight", _KERNEL, _LINEAR}


def find_backbone(path: str | Path) -> str | Path:
    """Accept a training run's folder for its weights."""
    if not (folder := Path(path).expanduser()).is_dir():
        return path
    for name in _BACKBONE_FILES:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{path} holds none of {', '.join(_BACKBONE_FILES)}. Name the weights' file.")


def _mobilefacenet(weights: Weights, state: networks.State) -> networks.Translation:
    block = "layers.{}.layers.{{}}.layers.0.layers.0.weight"
    backbone = dict(
        type="MobileFaceNet",
        width=len(state["layers.0.layers.0.weight"]),
        hidden_width=len(state["layers.2.layers.0.layers.0.weight"]),
        blocks=[max(1, networks.repeats(state, block.format(stage))) for stage in (1, 3, 5, 7)],
    )
    dim, hidden = state[_LINEAR].shape
    neck = dict(type="GDCNeck", out_channels=dim, hidden_channels=hidden)
    preprocess = weights.framing(tuple(networks.STRIDE * side for side in state[_KERNEL].shape[2:]))
    return dict(backbone=backbone, neck=neck, preprocess=preprocess), networks.in_parts(state)


def _recognizes(weights: Weights) -> bool:
    known = networks.IRESNET, _MOBILEFACENET, networks.VIT
    return any(keys <= weights.state.keys() for keys in known)


def _translate(weights: Weights) -> networks.Translation:
    if (state := weights.state).keys() >= networks.VIT:
        found = networks.vit(weights, state, heads=8)
    else:
        network = networks.iresnet if state.keys() >= networks.IRESNET else _mobilefacenet
        found = network(weights, state)
    centers = joined_shards(weights, _SHARD_LAYOUTS, found[0]["neck"]["out_channels"])
    return networks.with_centers(weights, found, centers)


FAMILY = Family("arcface_torch", _recognizes, _translate, needs_convert=True)
