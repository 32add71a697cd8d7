"""MagFace's checkpoints (Meng, Zhao, Huang and Zhou, 2021), from either of its trainers."""

from mmhyperface.models.families import Family, Weights, _networks as networks

_EPSILON = 2e-5


def _network(weights: Weights) -> networks.State:
    return networks.under(weights.state, r"features\.(module\.)?")


def _translate(weights: Weights) -> networks.Translation:
    pixels = dict(channel_order="bgr", mean=0.0, std=255.0)
    parts, _ = found = networks.iresnet(weights, _network(weights), **pixels)
    parts["backbone"].update(eps=_EPSILON)
    parts["neck"].update(eps=_EPSILON, learn_scale=True)
    plain = weights.state.get("fc.weight")
    centers = weights.state.get("parallel_fc.weight", plain)
    return networks.with_centers(weights, found, centers, by_column=centers is plain)


FAMILY = Family("MagFace", lambda weights: _network(weights).keys() >= networks.IRESNET, _translate)
