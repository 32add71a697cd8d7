"""Build the API reference from the docstrings. It needs: pip install pdoc"""

import argparse
import importlib
from pathlib import Path
from typing import Any

import pdoc

from mmhyperface import registry

PAGES: dict[str, list[Any]] = dict(
    apis=[],
    vmf=[],
    errors=[],
    models=[registry.MODELS],
    datasets=[registry.DATASETS, registry.DATA_SAMPLERS, registry.TRANSFORMS],
    engine=[registry.RUNNERS, registry.LOOPS, registry.HOOKS, registry.OPTIM_WRAPPERS],
    **{"evaluation.metrics": [registry.METRICS]},
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/api"), help="default: %(default)s")
    out = parser.parse_args().out
    for name, registries in PAGES.items():
        # pdoc reads a module's own names: so load the lazy ones, and add the registered ones.
        module: Any = importlib.import_module(f"mmhyperface.{name}")
        found = (
            {} if registries else {n: getattr(module, n) for n in getattr(module, "__all__", ())}
        )
        for own in registries:
            own.import_from_location()
            found.update(own.module_dict)
        vars(module).update(found, __all__=sorted(found) or ["InputError", "InputWarning"])
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc(*(f"mmhyperface.{name}" for name in PAGES), output_directory=out)
    print(f"Open {out / 'index.html'}")


if __name__ == "__main__":
    main()
