"""Dispatch, and the rules that hold for every subcommand.

Standard output carries only the result: text, or one JSON object with ``--json``. Logs and
progress go to standard error. Nothing heavy is imported until a subcommand runs.
"""

import atexit
import gc
import io
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from mmhyperface.cli.launching import end_with, launch, share_cores
from mmhyperface.cli.parser import build_parser
from mmhyperface.errors import InputError, InputWarning, lack_of_room
from mmhyperface.io.limits import MOST_PIXELS

_UPSTREAM_WARNINGS = (
    "Fail to import ``MultiScaleDeformable",
    "pkg_resources is deprecated",
    "Multi-processing start method",
    "Setting MKL_NUM_THREADS",
)


def _show_warning(message: Any, category: type[Warning], file: str, line: int, *_: Any) -> None:
    if issubclass(category, InputWarning):
        sys.stderr.write(f"warning: {message}\n")
    else:
        sys.stderr.write(warnings.formatwarning(message, category, file, line))


def _message(error: Exception, from_config: bool) -> str | None:
    """Word a user's mistake; ``None`` for what may be a fault of ours, and needs its traceback."""
    if full := lack_of_room(error):
        return (
            f"Cannot write {full.filename or 'to the output folder'}: {full.strerror}. Finished "
            "files are as they were; make room, and run the command again."
        )
    if isinstance(error, ImportError) and f"{os.sep}cv2{os.sep}" in (error.path or ""):
        return (
            f"OpenCV does not load: {error}. On a machine without a display, run: pip uninstall "
            "--yes opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
        )
    if isinstance(error, InputError | OSError):
        # A loader worker's error arrives with its traceback pasted before the message.
        return str(error).rpartition(f"{type(error).__name__}: ")[2].strip()
    if from_config and isinstance(error, KeyError | TypeError):
        if found := re.search(r"\S+ is not in the \S+ registry", str(error).strip("'\"")):
            return f"{found[0]}. Correct its name, or add its module to custom_imports."
        if re.search(r"__init__\(\) (got an unexpected keyword|missing \d+ required)", str(error)):
            return f"{error}. Correct the config; to replace an inherited part, add _delete_=True."
    return None


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit status."""
    if argv is None:  # The process is ours.
        argv = sys.argv[1:]
        # The libraries make a million lasting objects. Collections would walk them many times as
        # they load, and again at the end, for a quarter of a short command's time.
        gc.set_threshold(200_000, 10, 10)
        atexit.register(gc.freeze)
        share_cores()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every locale has a κ.
    logging.raiseExceptions = False  # On a full disk, each log line would print a traceback.
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MOST_PIXELS))  # Read as it loads.
    os.environ.setdefault("MMHYPERFACE_KEEP_MEMORY", "1")
    args = build_parser().parse_args(argv)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        end_with(os.getppid())
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        for upstream in _UPSTREAM_WARNINGS:
            warnings.filterwarnings("ignore", upstream)
        warnings.filterwarnings("ignore", category=FutureWarning, module="mmengine|torch")
        try:
            if getattr(args, "processes", 1) > 1:
                return launch(args.processes, argv)
            with redirect_stdout(sys.stderr):
                result, text = args.run(args)
        except Exception as error:
            message = _message(error, hasattr(args, "cfg_options") or "fusion" in args)
            if message is None or os.getenv("MMHYPERFACE_DEBUG"):
                raise
            print(f"error: {message}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("\ninterrupted", file=sys.stderr)
            return 130
    if os.getenv("RANK", "0") == "0":
        try:
            print(json.dumps(result) if args.json else text, flush=True)
        except BrokenPipeError:  # Its reader, such as head, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
