"""Known failures: a TOML file of the cases that are expected to fail, each with its reason."""

import os
import re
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
_MAX_GLOB = 1000
# tomllib's time and memory grow with the square of a dotted key's length. No key of ours has a dot.
_MAX_DOTS = 100
# TOML's four kinds of string, and its comments. Each may be left open, so nothing is scanned twice.
_TEXT = re.compile(
    r'"{3}(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'{3}(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)


@dataclass(frozen=True)
class KnownFailure:
    case: str  # a glob, as for -k
    reason: str
    kernel: str = "*"
    clause: str | None = None  # a glob. Without it, any failure or crash is waived.

    def is_for(self, kernel: str) -> bool:
        return fnmatchcase(kernel, self.kernel)

    def covers(self, kernel: str, case: str) -> bool:
        return self.is_for(kernel) and matches(case, self.case)

    def waives(self, fault: Finding) -> bool:
        if self.clause is None:
            return True
        return fault.violation is not None and fnmatchcase(fault.violation.clause, self.clause)


@dataclass(frozen=True)
class KnownFailures:
    entries: tuple[KnownFailure, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str] | None) -> "KnownFailures":
        if path is None:
            return cls()
        content = read_file(Path(path), "known-failure file")
        try:
            return cls(_entries(_parsed(content.decode("utf-8-sig"))))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a known-failure file: {error}") from None

    def reason(self, kernel: str, case: str) -> str | None:
        """Why the case is expected to fail. An entry with a clause expects that of no one case."""
        fitting = (e for e in self.entries if e.clause is None and e.covers(kernel, case))
        return next((entry.reason for entry in fitting), None)

    def excuse(self, kernel: str, finding: Finding) -> Finding:
        """Known, if each of its faults is waived. Otherwise it shows the first that is not."""
        if not finding.failed:
            return finding
        entries = [entry for entry in self.entries if entry.covers(kernel, finding.case)]
        for fault in finding.faults:
            if not any(entry.waives(fault) for entry in entries):
                return replace(
                    finding,
                    status=fault.status,
                    message=fault.message,
                    violation=fault.violation,
                    error=fault.error,
                    behind=tuple(other for other in finding.faults if other is not fault),
                )
        reason = next(entry.reason for entry in entries if entry.waives(finding))
        return replace(finding, status="known", message=reason)

    def now_passing(self, kernel: str, findings: Sequence[Finding]) -> Iterator[str]:
        for entry in self.entries:
            matched = [finding for finding in findings if entry.covers(kernel, finding.case)]
            if entry.clause is None:
                if passed := [finding.case for finding in matched if finding.status == "pass"]:
                    count = f"{len(passed)} of its {len(matched)} cases"
                    yield f"known failure {entry.case!r} now passes in {count}, such as {passed[0]}"
            elif matched and not any(entry.waives(fault) for f in matched for fault in f.faults):
                count = f"none of its {len(matched)} cases"
                yield f"known failure {entry.case!r} names {entry.clause!r}, which {count} breaks"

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


def _parsed(text: str) -> dict[str, Any]:
    if _TEXT.sub("", text).count(".") > _MAX_DOTS:
        raise InputError(f"it has more than {_MAX_DOTS} dots outside its strings and comments")
    return tomllib.loads(text)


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
            one_of(f"key in entry {number}:", key, ("case", "reason", "kernel", "clause"))
            if not isinstance(table.get(key), str) or not table[key].strip():
                raise InputError(f"entry {number} needs some text for `{key}`")
            if key != "reason" and len(table[key]) > _MAX_GLOB:
                raise InputError(f"`{key}` in entry {number} is over {_MAX_GLOB:,} characters")
    return tuple(KnownFailure(**table) for table in tables)
