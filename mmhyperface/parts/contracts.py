"""Holding a user's part to its contract, which ``docs/extending.md`` gives."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from mmhyperface.errors import InputError


def broken(part: Any, role: str, fault: str) -> InputError:
    return InputError(f"The {role} {type(part).__name__} {fault}. See docs/extending.md.")


def require_forward(part: Any, role: str, *arguments: str) -> None:
    """Stop unless a part is a module that can be called with these arguments."""
    wanted = f"forward({', '.join(arguments)})"
    if not isinstance(part, nn.Module) or type(part).forward is nn.Module.forward:
        raise broken(part, role, f"must be a torch.nn.Module with a method {wanted}")
    try:
        (signature := inspect.signature(part.forward)).bind(*arguments)
    except TypeError:
        found = f"forward({', '.join(signature.parameters)})"
        raise broken(part, role, f"has {found}, and needs {wanted}") from None


def require_shape(part: Any, role: str, name: str, value: Any, shape: Sequence[int]) -> None:
    if not isinstance(value, Tensor) or value.shape != tuple(shape):
        found = tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise broken(part, role, f"must give {name} as a tensor of {tuple(shape)}, not {found}")


def loss_terms(loss: Any, name: str, value: Any) -> dict[str, Tensor]:
    """Name what a loss returned: one number, which gets ``name``, or a dictionary of them."""
    terms = dict(value) if isinstance(value, Mapping) else {name: value}
    for key, term in terms.items():
        if not isinstance(term, Tensor):
            raise broken(loss, "loss", f"must give {key} as a tensor, not a {type(term).__name__}")
    if not any("loss" in key for key in terms):
        fault = f"gives {list(terms)}, and only terms with 'loss' in their name are minimised"
        raise broken(loss, "loss", fault)
    return terms
