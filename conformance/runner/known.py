"""Known failures: a TOML file of the cases that are expected to fail, each with its reason."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.case import matches
from ropespec.spec.files import read_file
from ropespec.spec.validation import InputError, one_of, whole

FORMAT = 1
_MAX_ENTRIES = 10_000


@dataclass(frozen=True)
class KnownFailure:
    case: str  # a glob, as for -k
    reason: str
    kernel: str = "*"

    def is_for(self, kernel: str) -> bool:
        return fnmatchcase(kernel, self.kernel)


@dataclass(frozen=True)
class KnownFailures:
    entries: tuple[KnownFailure, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None) -> "KnownFailures":
        if path is None:
            return cls()
        content = read_file(Path(path), "known-failure file")
        try:
            return cls(_entries(tomllib.loads(content.decode("utf-8-sig"))))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a known-failure file: {error}") from None

    def reason(self, kernel: str, case: str) -> str | None:
        fitting = (e for e in self.entries if e.is_for(kernel) and matches(case, e.case))
        return next((entry.reason for entry in fitting), None)

    def excuse(self, kernel: str, finding: Finding) -> Finding:
        reason = self.reason(kernel, finding.case) if finding.failed else None
        return replace(finding, status="known", message=reason) if reason else finding

    def now_passing(self, kernel: str, findings: Sequence[Finding]) -> Iterator[str]:
        for entry in self.entries:
            matched = [f for f in findings if entry.is_for(kernel) and matches(f.case, entry.case)]
            if passed := [finding.case for finding in matched if finding.status == "pass"]:
                count = f"{len(passed)} of its {len(matched)} cases"
                yield f"known failure {entry.case!r} now passes in {count}, such as {passed[0]}"

    def unmatched(self, cases: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """`cases` has every case id of each kernel. An entry for another kernel is left alone."""
        for entry in self.entries:
            ids = [case for kernel in cases if entry.is_for(kernel) for case in cases[kernel]]
            if ids and not any(matches(case, entry.case) for case in ids):
                yield f"known failure {entry.case!r} matches no case"

    def strangers(self, kernels: Sequence[str]) -> Iterator[str]:
        for name in dict.fromkeys(entry.kernel for entry in self.entries):
            if not any(fnmatchcase(kernel, name) for kernel in kernels):
                yield f"known failures of {name!r} match no kernel of this run"


def _entries(document: dict[str, Any]) -> tuple[KnownFailure, ...]:
    if whole("format", document.get("format", FORMAT)) > FORMAT:
        raise InputError(f"format {document['format']} needs a newer ropespec")
    for key in document:
        one_of("key", key, ("format", "known"))
    tables = document.get("known", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError("each entry must start with [[known]]")
    if len(tables) > _MAX_ENTRIES:
        raise InputError(f"it has more than {_MAX_ENTRIES:,} entries")
    for number, table in enumerate(tables, 1):
        for key in dict.fromkeys([*table, "case", "reason"]):
            one_of(f"key in entry {number}:", key, ("case", "reason", "kernel"))
            if not isinstance(table.get(key), str) or not table[key].strip():
                raise InputError(f"entry {number} needs some text for `{key}`")
    return tuple(KnownFailure(**table) for table in tables)
