"""Checks the same kernels on a GPU and with it hidden, and shows where the reports differ.

    python benchmarks/gpu_verdicts.py [-k GLOB] [--log FILE]

The kernels are the examples, angle_kernels.py, Liger's, and all of tests/faults/kernels.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import sys
import time
from collections import Counter
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

import ropespec

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

SUBJECTS = import_module("faults.survey").BY_NAME
LIGER = {
    "liger": "LigerRopeFunction",
    "liger-strided": "LigerStridedRopeFunction",
    "liger-mrope": "LigerQwen2VLMRopeFunction",
    "liger-llama4": "LigerLlama4RopeFunction",
}
FILES = {
    "examples/triton_rope.py": "rope_half rope_interleaved",
    "examples/cuda_rope.py": "rope_half rope_interleaved",
    "examples/eager_rope.py": "rope faulty_rope",
    "benchmarks/angle_kernels.py": "triton_pow triton_exp triton_exp2 cuda_pow cuda_exp "
    "cuda_fast_pow cuda_fast_exp cuda_fast_undeclared",
}
# The slowest come first.
NAMES = [
    *LIGER,
    *(f"{file}:{n}" for file, names in FILES.items() for n in names.split()),
    *SUBJECTS,
]

Row = dict[str, Any]


def check(name: str, device: str) -> ropespec.Report:
    if name in LIGER:
        function = getattr(import_module("liger_kernel.ops"), LIGER[name])
        return ropespec.check(function.apply, like=name)
    if name in SUBJECTS:
        with torch.device(device):  # they make their constants on the default device
            return ropespec.check(SUBJECTS[name].declared(), **SUBJECTS[name].request)
    file, _, kernel = name.partition(":")
    return ropespec.check(runpy.run_path(str(ROOT / file))[kernel])


def outcome(job: tuple[str, str]) -> Row:
    name, device = job
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    start = time.monotonic()
    try:
        report = check(name, device)
    except Exception as error:
        return {"name": name, "device": device, "verdict": "error", "message": repr(error)}
    return {
        "name": name,
        "device": device,
        "verdict": report.verdict,
        "grade": report.grade,
        "causes": sorted(diagnosis.id for diagnosis in report.diagnoses if diagnosis.id),
        "ran_on": report.ran_on,
        "counts": report.counts,
        "ratio": max(finding.ratio for finding in report.findings),
        "message": next((f"{f.case}: {f.message}" for f in report.failures), ""),
        "seconds": round(time.monotonic() - start, 1),
    }


def summarise(rows: list[Row]) -> None:
    found = {(row["name"], row["device"]): row for row in rows}
    tally: Counter[str] = Counter()
    for name in (name for name in NAMES if (name, "cpu") in found and (name, "cuda") in found):
        both = found[name, "cpu"], found[name, "cuda"]
        fields = ("verdict", "grade", "causes")
        differing = next((key for key in fields if both[0].get(key) != both[1].get(key)), "nothing")
        if name in SUBJECTS:
            label = "faulty" if SUBJECTS[name].kind else "correct"
            tally[f"{label}, {both[1]['verdict']} on the GPU, differing in {differing}"] += 1
        if name not in SUBJECTS or differing != "nothing":
            print(name)
            for row in both:
                shown = ("ran_on", *fields, "counts", "ratio", "message")
                print("   ", *(f"{row[key]!s:.200}" for key in shown if row.get(key)), sep="  ")
    for what, count in sorted(tally.items()):
        print(f"{count:4} {what}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="*", help="only the kernels whose name matches")
    parser.add_argument("--log", type=Path, default=os.devnull, help="a JSON line for each run")
    options = parser.parse_args()
    # This count leaves CUDA uninitialised, as the forks below need it.
    if not torch.cuda.device_count():
        print("not compared: there is no GPU", file=sys.stderr)
        return 3
    jobs = [(name, on) for name in NAMES if fnmatch(name, options.k) for on in ("cuda", "cpu")]
    rows = []
    # A process for each, since a faulty kernel may leave its CUDA context unusable.
    pool = multiprocessing.get_context("fork").Pool(maxtasksperchild=1)
    with pool, options.log.open("w") as log:
        for row in pool.imap_unordered(outcome, jobs):
            rows.append(row)
            print(json.dumps(row), file=log, flush=True)
    summarise(rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
