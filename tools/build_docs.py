"""Build the API reference from the docstrings. It needs: pip install pdoc"""

import argparse
import importlib
from pathlib import Path

import pdoc

PAGES = "apis", "vmf", "errors", "models", "datasets", "engine", "evaluation"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/api"), help="default: %(default)s")
    out = parser.parse_args().out
    for name in PAGES:
        # pdoc reads a module's own names, so load the lazy ones.
        module = importlib.import_module(f"mmhyperface.{name}")
        found = {own: getattr(module, own) for own in getattr(module, "__all__", ())}
        vars(module).update(found, __all__=sorted(found) or ["InputError", "InputWarning"])
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*(f"mmhyperface.{name}" for name in PAGES), output_directory=out)
    print(f"Open {out / 'index.html'}")


if __name__ == "__main__":
    main()
