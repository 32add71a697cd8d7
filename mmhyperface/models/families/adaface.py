"""AdaFace's Lightning checkpoints (Kim, Jain and Liu, 2022), and the bare network from one."""

from mmhyperface.models.families import Family, Weights, _networks as networks


def _network(weights: Weights) -> networks.State:
    return networks.under(weights.state, r"model\.") or weights.state


def _recognizes(weights: Weights) -> bool:
    state = _network(weights)
    return state.keys() >= networks.NUMBERED and networks.numbered_form(state) != "lean"


def _translate(weights: Weights) -> networks.Translation:
    found = networks.numbered(weights, _network(weights), channel_order="bgr")
    return networks.with_centers(weights, found, weights.state.get("head.kernel"), by_column=True)


FAMILY = Family("AdaFace", _recognizes, _translate)
