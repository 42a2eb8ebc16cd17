"""Judges result files that a runner in any language wrote."""

import io
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.judge import judge
from ropespec.conformance.report import Report
from ropespec.conformance.stored.fused import by_block, stored_fused_outputs
from ropespec.conformance.stored.plan import NOT_IN_FILES, held_to
from ropespec.conformance.stored.recorded import graded, stored_outputs
from ropespec.conformance.stored.supports import SUPPORTS, Supports
from ropespec.oracle.golden.contents import RESULT as MAIN
from ropespec.oracle.golden.contents import from_bytes
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.oracle.golden.manifest import VectorSet, open_set
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.files import read_file
from ropespec.spec.precision import FLOAT8, FORMATS, Format
from ropespec.spec.rotation import RESULT
from ropespec.spec.validation import InputError


def judge_folder(
    directory: Path,
    outputs: Path,
    select: str | None = None,
    progress: Callable[
        [Sequence[ManifestEntry], str], Iterable[ManifestEntry]
    ] = lambda entries, label: entries,
) -> Report:
    """A case with no result fails. To leave one out, select the others, decline it, or state what
    the runner supports."""
    stored = open_set(directory)
    entries = stored.matching(select)
    if not outputs.is_dir():
        raise InputError(f"{outputs} is not a folder of results")
    gaps = Counter({"that -k leaves out": len(stored.entries) - len(entries)})
    supports, due = Supports.read(outputs), []
    # A runner that reads only the manifest's `cases` has never heard of the others.
    takes_fused = "stages" in supports.values or any(
        entry.fused and _written(entry, outputs / entry.file) for entry in entries
    )
    for entry in entries:
        if entry.fused and not takes_fused:
            gaps["of fused kernels, none of which has a result"] += 1
        elif key := supports.lacks(entry):
            gaps[f"whose {key} the runner does not support"] += 1
        else:
            due.append(entry)
    findings = tuple(_finding(stored, entry, outputs) for entry in progress(due, "judging"))
    return Report(
        outputs.resolve().name,
        ", ".join(sorted({entry.scope for entry in due or entries})),
        stored.precision.name,
        shlex.join(["ropespec", "vectors", "judge", str(directory), str(outputs)]),
        findings,
        (held_to(stored),),
        (*(f"{count} cases {why}" for why, count in gaps.items() if count), NOT_IN_FILES),
    )


def _finding(stored: VectorSet, entry: ManifestEntry, outputs: Path) -> Finding:
    tensors = stored.checked(entry)
    expected = (stored_fused_outputs if entry.fused else stored_outputs)(entry, tensors)
    try:
        results = _results(entry, outputs / entry.file)
        if isinstance(results, str):
            return Finding(entry.id, "unsupported", results)
    except InputError as error:
        return Finding.failure(entry.id, Violation(RESULT.id, str(error)))
    caches = {name: tensors[name].shape for name in entry.case.signature.caches}
    narrowed = [
        _in_format(
            by_block(got) if caches.get(each.name) == got.shape else got, each.reference.format
        )
        for each, got in zip(expected, results, strict=True)
    ]
    finding = replace(judge(entry.id, expected, narrowed, stored.precision), ran_on="elsewhere")
    return graded(finding, entry, stored.precision)


def _separate(entry: ManifestEntry, packed: Path) -> list[Path]:
    return [packed.with_suffix(".npy" if n == MAIN else f".{n}.npy") for n in entry.outputs]


def _written(entry: ManifestEntry, packed: Path) -> list[Path]:
    forms = packed, _separate(entry, packed)[0], packed.with_suffix(".unsupported")
    return [path for path in forms if path.is_file()]


def _results(entry: ManifestEntry, packed: Path) -> list[NDArray[Any]] | str:
    """The arrays, or the runner's reason for declining the case."""
    separate, present = _separate(entry, packed), _written(entry, packed)
    declined = packed.with_suffix(".unsupported")
    if not present:
        raise InputError(
            f"no result: there is no {packed.name}, or {separate[0].suffix} for it; "
            f"a runner that skips cases says which in {SUPPORTS}"
        )
    if len(present) > 1:  # one is left from an earlier run, and we cannot tell which
        raise InputError(f"two results: {present[0].name} and its {present[1].suffix}")
    if present == [declined]:
        reason = _content(declined).decode("utf-8-sig", errors="replace")
        return " ".join(reason.split())[:200] or "declined by the runner"
    return _unpacked(packed, entry.outputs) if present == [packed] else list(map(_npy, separate))


def _content(path: Path) -> bytes:
    return read_file(path, "vector or result")


def _unpacked(path: Path, names: list[str]) -> list[NDArray[Any]]:
    content = _content(path)
    try:
        tensors = from_bytes(content)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    if len(names) == len(tensors) == 1:
        return list(tensors.values())
    if missing := [name for name in names if name not in tensors]:
        raise InputError(f"{path.name} has no tensor named {missing[0]}")
    return [tensors[name] for name in names]


def _npy(path: Path) -> NDArray[Any]:
    content = _content(path)
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # a bad header raises whatever Python's own parser does
        raise InputError(f"cannot read {path.name}: {error}") from None


def _in_format(result: NDArray[Any], format: Format) -> NDArray[Any]:
    """Many writers lack narrow floats, so raw bits will do, or the same values in a wider format.

    Anything else is left as it is, for the judge to refuse.
    """
    dtype = numpy_dtype(format.name)
    if result.dtype.name in FLOAT8:
        return result
    if result.dtype.name not in FORMATS:
        raw = result.dtype.kind in "uiV" and result.dtype.itemsize == dtype.itemsize <= 2
        return result.astype(result.dtype.newbyteorder("=")).view(dtype) if raw else result
    with np.errstate(all="ignore"):
        narrow = result.astype(dtype)
        same = np.array_equal(narrow.astype(np.float64), result.astype(np.float64), equal_nan=True)
    return narrow if same and FORMATS[result.dtype.name].holds(format) else result
