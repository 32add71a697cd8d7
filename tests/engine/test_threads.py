import os
import subprocess
import sys

import pytest

NAMES = "OMP_NUM_THREADS", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OPENBLAS_NUM_THREADS"
PROGRAM = f"""
import atexit, os, sys
from mmhyperface.cli import main
assert "numpy" not in sys.modules  # Or it would have read its settings already.
atexit.register(lambda: print(*(os.getenv(name, "-") for name in {NAMES}), file=sys.stderr))
"""


@pytest.mark.parametrize(
    ("call", "given", "wanted"),
    [
        ("main()", {}, "- PASSIVE 1000 1"),
        ("main()", dict(OMP_WAIT_POLICY="ACTIVE", OMP_NUM_THREADS="3"), "3 ACTIVE - -"),
        ("main()", dict(GOMP_SPINCOUNT="7", OPENBLAS_NUM_THREADS="3"), "- - 7 3"),
        ("main(['--help'])", {}, "- - - -"),
    ],
)
def test_only_the_command_sets_how_threads_wait_and_a_users_settings_win(call, given, wanted):
    env = {name: value for name, value in os.environ.items() if name not in NAMES} | given
    command = sys.executable, "-c", PROGRAM + call, "--help"
    assert subprocess.run(command, env=env, capture_output=True, text=True).stderr.strip() == wanted
