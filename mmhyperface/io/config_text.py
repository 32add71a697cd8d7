"""The config that MMEngine keeps in a checkpoint as Python, read without running it."""

import ast
from contextlib import suppress
from typing import Any


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_value, node.elts))
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {ast.literal_eval(key): _value(item) for key, item in pairs if key}
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict":
        return dict(*map(_value, node.args), **{str(k.arg): _value(k.value) for k in node.keywords})
    return ast.literal_eval(node)


def read_config_text(text: Any) -> dict[str, Any]:
    """Return the settings that are plain data. Any other statement is passed over."""
    found, errors = {}, (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    with suppress(*errors):
        for line in ast.parse(text).body:
            with suppress(*errors):
                if isinstance(line, ast.Assign) and isinstance(line.targets[0], ast.Name):
                    found[line.targets[0].id] = _value(line.value)
    return found
