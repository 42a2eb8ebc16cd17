"""Reads and judges vector files as docs/vectors.md says to, without ropespec's own reader."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from unittest import mock

import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 that safetensors asks for)
import numpy as np
from safetensors.numpy import load_file, save_file

from ropespec.cli import main

CORE = Path(__file__).parents[2] / "oracle" / "golden" / "core"


@dataclass
class Run:
    status: int
    out: str
    err: str


def ropespec(*arguments):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["ropespec", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return Run(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def generate(folder, *options):
    run = ropespec("vectors", "generate", folder, *options)
    assert run.status == 0, run.err
    return folder


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def cases(folder=CORE, **wanted):
    return [c for c in manifest(folder)["cases"] if all(c[k] == v for k, v in wanted.items())]


def fused_cases(folder=CORE):
    return manifest(folder)["fused_cases"]


def tensors(case, folder=CORE):
    return load_file(folder / case["file"])


def part(stored, result, name):
    return stored.get(name if result == "y" else f"{result}.{name}")


def tree(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@contextlib.contextmanager
def edited(folder):
    document = manifest(folder)
    yield document
    (folder / "manifest.json").write_text(json.dumps(document))


@contextlib.contextmanager
def rewritten(folder, index=0):
    """Changes a file's tensors, and makes its checksum agree."""
    with edited(folder) as document:
        case = document["cases"][index]
        stored = {name: array.copy() for name, array in tensors(case, folder).items()}
        yield stored
        save_file(stored, folder / case["file"])
        case["sha256"] = sha256((folder / case["file"]).read_bytes()).hexdigest()


def passes(stored, got, result="y"):
    expected, got = part(stored, result, "expected"), got.astype(np.float64)
    if not (np.abs(got - expected) <= part(stored, result, "budget")).all():
        return False
    if (pairs := part(stored, result, "pairs")) is None:
        return True
    got, expected = (np.hypot(t[..., pairs[0]], t[..., pairs[1]]) for t in (got, expected))
    return bool((np.abs(got - expected) <= part(stored, result, "norm_budget")).all())


def bhsd(tensor, axes):
    axes = axes.replace("t", "s")
    for letter in "bhsd":
        if letter not in axes:
            tensor, axes = tensor[None], letter + axes
    return tensor.transpose([axes.index(letter) for letter in "bhsd"])
