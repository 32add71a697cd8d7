"""CR-FIQA's files (Boutros and others, 2023): ElasticFace's, with a layer that rates quality."""

from mmhyperface.models.families import Family, Weights, _networks as networks, elasticface


def _translate(weights: Weights) -> networks.Translation:
    weights.notes.append("Its quality layer, qs, was left out. 'fit-kappa' gives it a κ instead.")
    return elasticface.translate(weights)


FAMILY = Family(
    "CR-FIQA", lambda weights: weights.state.keys() >= {*networks.IRESNET, "qs.weight"}, _translate
)
