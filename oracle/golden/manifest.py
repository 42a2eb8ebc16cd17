"""`VectorSet`: a folder of vectors and its manifest.json. Nothing in it is trusted unchecked."""

import json
import os
from collections import Counter
from dataclasses import dataclass, fields
from hashlib import sha256
from pathlib import Path
from reprlib import repr as brief
from textwrap import shorten
from typing import Any

from jsonschema import Draft202012Validator

from ropespec.oracle.cases.case import matches
from ropespec.oracle.golden.contents import Tensors, from_bytes, malformed
from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.spec.files import read_file
from ropespec.spec.precision import PROFILES, Precision
from ropespec.spec.validation import InputError

FORMAT = 1
MANIFEST = "manifest.json"
SCHEMA = Path(__file__).with_name("manifest.schema.json")
CORE = Path(__file__).with_name("core")


class DamagedError(InputError):
    """A vector file is not the one that the manifest describes."""


@dataclass(frozen=True)
class VectorSet:
    directory: Path
    version: int
    precision: Precision
    entries: tuple[ManifestEntry, ...]

    def manifest(self) -> bytes:
        """Canonical: sorted keys and cases, ASCII, and nothing about the machine or the time."""
        entries = sorted(self.entries, key=lambda entry: entry.id)
        document = {
            "format": FORMAT,
            "version": self.version,
            "precision": self.precision.name,
            "cases": [entry.document() for entry in entries if not entry.fused],
        }
        # Under a key of their own, so that a runner that knows of no stages never meets one.
        if fused := [entry.document() for entry in entries if entry.fused]:
            document["fused_cases"] = fused
        return canonical(document)

    def matching(self, select: str | None) -> list[ManifestEntry]:
        chosen = [entry for entry in self.entries if not select or matches(entry.id, select)]
        if not chosen:
            raise InputError(f"no case in {self.directory} matches {select!r}")
        return chosen

    def content(self, entry: ManifestEntry) -> bytes:
        path = self.directory / entry.file
        if not path.is_file():
            raise DamagedError(f"{path} is missing")
        content = read_file(path, "vector or result")
        if sha256(content).hexdigest() != entry.sha256:
            raise DamagedError(f"{path} is damaged: its SHA-256 is not the manifest's")
        return content

    def tensors(self, entry: ManifestEntry) -> Tensors:
        content = self.content(entry)
        try:
            return from_bytes(content)
        except InputError as error:
            raise DamagedError(f"{self.directory / entry.file}: {error}") from None

    def checked(self, entry: ManifestEntry) -> Tensors:
        """The tensors, for a reader that relies on their names and shapes."""
        tensors = self.tensors(entry)
        if problem := malformed(entry.case, tensors):
            raise DamagedError(f"{self.directory / entry.file} does not fit its entry: {problem}")
        return tensors


def canonical(document: object) -> bytes:
    return (json.dumps(document, indent=1, sort_keys=True, allow_nan=False) + "\n").encode()


def open_set(directory: str | os.PathLike[str]) -> VectorSet:
    """`core` names the set that ships with ropespec, unless there is a folder of that name."""
    folder = Path(directory)
    if folder == Path(CORE.name) and not folder.is_dir():
        folder = CORE
    path = folder / MANIFEST
    content = read_file(path, "manifest")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if problem := _unreadable(document) or _inconsistent(_cases(document), folder):
        raise InputError(f"{path}: {problem}")
    # A later release may add fields without raising the format.
    entries = (
        ManifestEntry(*(case.get(each.name) for each in fields(ManifestEntry)))
        for case in _cases(document)
    )
    return VectorSet(folder, document["version"], PROFILES[document["precision"]], tuple(entries))


def _cases(document: Any) -> list[Any]:
    plain = [{**case, "fused": None} for case in document["cases"]]
    return [*plain, *document.get("fused_cases", ())]


def _unreadable(document: Any) -> str | None:
    format = document.get("format") if isinstance(document, dict) else None
    if isinstance(format, int) and format > FORMAT:
        return f"its format is {brief(format)}, and this release reads {FORMAT}: upgrade ropespec"
    errors = Draft202012Validator(json.loads(SCHEMA.read_bytes())).iter_errors(document)
    if (error := next(errors, None)) is None:
        return None
    if error.path and error.path[-1] == "file":
        return f"the path {error.instance!r:.200} is not that of a vector file inside the folder"
    return f"not a manifest of vectors: at {error.json_path!r}, {shorten(error.message, 160)}"


def _inconsistent(cases: list[dict[str, Any]], folder: Path) -> str | None:
    if not cases:
        return "not a manifest of vectors: it has no cases"
    for key in ("id", "file"):
        [(value, count)] = Counter(case[key] for case in cases).most_common(1)
        if count > 1:
            return f"two cases have the {key} {value}"
    root = folder.resolve()
    for case in cases:  # the schema has ruled out `..`, which leaves links
        if not Path(os.path.realpath(folder / case["file"])).is_relative_to(root):
            return f"the path {case['file']!r} leaves the folder, through a link"
    return None
