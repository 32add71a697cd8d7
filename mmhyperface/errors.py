"""What the package raises and warns when the fault lies in its input."""


class InputError(ValueError):
    """A file, config or argument that cannot be used. The message names it and the remedy."""


class InputWarning(UserWarning):
    """Input that can be used, though perhaps not as its author meant."""
