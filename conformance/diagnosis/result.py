"""`Diagnosis`: one cause of a kernel's failures. It holds only plain values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    # A mistake of the catalogue, or a convention or dialect such as
    # `convention.pairing.interleaved`. None when nothing reproduces the kernel's output.
    id: str | None
    summary: str  # one sentence; without an id, only the pattern of the failures
    fix: str  # empty without an id
    cases: tuple[str, ...]  # the failing cases that it accounts for, the smallest first
