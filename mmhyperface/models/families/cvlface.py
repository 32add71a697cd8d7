"""CVLface's ``model.pt`` or ``model.safetensors`` (Kim, 2024), with the files beside it."""

import yaml

from mmhyperface.errors import InputError
from mmhyperface.io.hub import beside
from mmhyperface.models.families import Family, Weights, _networks as networks
from mmhyperface.models.families._classifiers import joined_shards

_SHARDS = {"classifier_rank{}.pt": (r"(partial_fc|classifier)\.weight",)}
_SMALL_DEPTH = 12


def _network(weights: Weights) -> networks.State:
    return networks.under(weights.state, r"(model\.)?net\.")


def _channel_order(weights: Weights) -> str:
    """Read the YAML file: beside a run's weights, or one folder down in a hub repository."""
    for name in (f"{weights.path.stem}.yaml", "pretrained_model/model.yaml"):
        if path := beside(weights.source, name):
            try:
                said = yaml.safe_load(path.read_bytes())["color_space"]
                return {"RGB": "rgb", "BGR": "bgr"}[said]
            except (yaml.YAMLError, KeyError, TypeError):
                raise InputError(
                    f"{path} gives no color_space of RGB or BGR. Pass --channel-order."
                ) from None
    weights.notes.append("No YAML file was beside it, so RGB is assumed.")
    return "rgb"


def _recognizes(weights: Weights) -> bool:
    state = _network(weights)
    return any(keys <= state.keys() for keys in (networks.NUMBERED, networks.IRESNET, networks.VIT))


def _translate(weights: Weights) -> networks.Translation:
    state = _network(weights)
    if any("rpe" in key or "keypoint" in key for key in state):
        raise InputError(
            f"{weights.path} is a KP-RPE model, which takes landmarks as well as the image. Use "
            "one of CVLface's plain ViTs or iresnets."
        )
    order = weights.preprocess.get("channel_order") or _channel_order(weights)
    if state.keys() >= networks.VIT:
        heads = 16 if f"blocks.{_SMALL_DEPTH}.attn.qkv.weight" in state else 8
        found = networks.vit(weights, state, heads, channel_order=order)
    else:
        network = networks.iresnet if state.keys() >= networks.IRESNET else networks.numbered
        found = network(weights, state, channel_order=order)
    centers = joined_shards(weights, _SHARDS, found[0]["neck"]["out_channels"], padded=True)
    return networks.with_centers(weights, found, centers)


FAMILY = Family("CVLface", _recognizes, _translate)
