"""What the package raises and warns when the fault lies in its input."""

import errno
import importlib.metadata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A file, config or argument that cannot be used. The message names it and the remedy."""


class InputWarning(UserWarning):
    """Input that can be used, though perhaps not as its author meant."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file or a place before the message of an ``InputError`` that cannot know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def optional(module: str, purpose: str, packages: str) -> Any:
    """Import a library that is not installed with this one."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        if error.name == top and isinstance(error, ModuleNotFoundError):
            raise InputError(f"{purpose} needs {module}. Run: pip install {packages}") from None
        # The user's build may have another name, such as faiss-gpu, and ours would overwrite it.
        builds = importlib.metadata.packages_distributions().get(top, [packages])
        raise InputError(
            f"{purpose} needs {module}, which does not load ({error}). Run: pip install --upgrade "
            f"{builds[0]}"
        ) from None


def lack_of_room(error: BaseException | None) -> OSError | None:
    """Find a full disk behind an error; ``torch.save`` hides it under one of its own."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return error
        error = None if error.__suppress_context__ else error.__context__
    return None
