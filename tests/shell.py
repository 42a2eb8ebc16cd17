"""Runs commands as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def run(*words, cwd=ROOT, **variables):
    """The first word is looked up in the tests' own environment before anywhere else."""
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    modules = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": modules, **variables}
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
