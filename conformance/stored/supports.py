"""`Supports`: the cases that a runner says it can take. It need write nothing for the others."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ropespec.oracle.golden.entry import ManifestEntry
from ropespec.spec.files import read_file
from ropespec.spec.validation import InputError

SUPPORTS = "supports.json"
_KEYS = ("scope", "variant", "rope_type", "layout", "pairing", "dtype", "table", "inputs", "stages")


@dataclass(frozen=True)
class Supports:
    values: Mapping[str, list[str]]  # a key that is absent allows any

    @classmethod
    def read(cls, folder: Path) -> "Supports":
        path = folder / SUPPORTS
        if not path.exists():
            return cls({})
        content = read_file(path, "manifest")
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(document, dict):
            raise InputError(f'{path} must be an object, such as {{"scope": ["rotate"]}}')
        for key, values in document.items():
            if key not in _KEYS:
                raise InputError(f"{path} has the key {key!r:.60}; use {', '.join(_KEYS)}")
            if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
                raise InputError(f"in {path}, {key} must be a list of strings")
        return cls(document)

    def lacks(self, entry: ManifestEntry) -> str | None:
        """The first key in which the case asks for more."""
        fields = entry.document()
        needs = {key: [fields[key]] for key in _KEYS if isinstance(fields.get(key), str)}
        needs["rope_type"] = [entry.case.rope.scaling.rope_type]
        needs["inputs"] = entry.inputs
        needs["stages"] = entry.fused["stages"] if entry.fused else []
        stated = (key for key in _KEYS if key in self.values)
        return next((key for key in stated if set(needs.get(key, ())) - {*self.values[key]}), None)
