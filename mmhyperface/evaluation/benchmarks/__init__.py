"""The benchmarks of ``score``. Each module or package here lists its own in ``BENCHMARKS``.

The command's help reads them all, so each imports what it computes with inside its ``run``.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mmhyperface.modules import import_modules


class Option(NamedTuple):
    """A keyword of ``apis.score``, which is also a flag. ``parsing`` goes to ``argparse``."""

    name: str
    help: str
    parsing: dict[str, Any] = dict(metavar="FILE")  # noqa: RUF012


class Benchmark(NamedTuple):
    """A protocol that stored embeddings can be scored on.

    Attributes:
        chosen_by: The option that asks for it.
        run: Takes the embeddings' ``Features``, the ``Analysis``, and by name the options that
            are not fields of ``Settings``. It returns the figures, through ``Features.result``.
        options: What else it reads. An option that it would ignore is refused.
        has_pairs: Whether rejection, groups and plots apply.
    """

    chosen_by: Option
    run: Callable[..., dict[str, Any]]
    options: Sequence[Option] = ()
    has_pairs: bool = True


def all_benchmarks() -> dict[str, Benchmark]:
    found = (own for module in import_modules(__name__).values() for own in module.BENCHMARKS)
    return {benchmark.chosen_by.name: benchmark for benchmark in found}
