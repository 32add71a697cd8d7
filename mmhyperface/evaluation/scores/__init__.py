"""Ways to compare two faces. Each module here defines a ``SCORE``, which goes by its name."""

from collections.abc import Callable, Container
from importlib import import_module
from typing import Any, NamedTuple

from mmhyperface.modules import module_names


class Score(NamedTuple):
    """A similarity; higher means more alike.

    Attributes:
        compare: Takes ``Pairs`` and the images' ``Features``, and returns one score a pair.
        needs: The array that the embeddings must have.
        pools: Whether it can also score templates and search distractors, as IJB and MegaFace do.
        confidence: Takes the ``Features``, and returns a number of its own to reject images by.
    """

    compare: Callable[[Any, Any], Any]
    needs: str = "mu"
    pools: bool = False
    confidence: Callable[[Any], Any] | None = None


def score_names() -> list[str]:
    """The cosine, and then the others."""
    return sorted(module_names(__name__), key=lambda name: name != "cosine")


def find_score(name: str) -> Score:
    return import_module(f"{__name__}.{name}").SCORE


def scores_of(embeddings: Container[str]) -> dict[str, Score]:
    """The scores that some embeddings allow."""
    return {
        name: score for name in score_names() if (score := find_score(name)).needs in embeddings
    }
