"""Holds a stored set against the spec, by computing each of its cases again."""

from collections.abc import Iterable, Iterator
from dataclasses import fields

from ropespec.oracle.golden.contents import Tensors, differing
from ropespec.oracle.golden.entry import ManifestEntry, golden
from ropespec.oracle.golden.manifest import DamagedError, VectorSet
from ropespec.spec.validation import InputError

# The purpose may be reworded, and a file is known by its tensors: neither changes what is asked.
_NOT_COMPARED = ("purpose", "file", "sha256", "clauses", "recipe")


def differences(stored: VectorSet, entries: Iterable[ManifestEntry]) -> Iterator[str]:
    """One line for each case that is damaged, or that the spec would now write otherwise."""
    for entry in entries:
        try:
            problem = _difference(stored, entry, stored.tensors(entry))
        except DamagedError as error:
            yield f"{entry.id}: {error}"
        else:
            if problem:
                yield f"{entry.id}: {stored.directory / entry.file} {problem}"


def _difference(stored: VectorSet, entry: ManifestEntry, tensors: Tensors) -> str | None:
    try:
        if not _could_hold(entry, tensors):
            return "is too small for its recipe"
        fresh = golden(entry.case, stored.precision)
    except (InputError, LookupError, ValueError, ArithmeticError) as error:
        return f"cannot be computed again from its entry: {error}"
    theirs, ours = entry.clauses, fresh.entry.clauses
    found = {
        "tensors": differing(tensors, fresh.tensors),
        "fields": [
            field.name
            for field in fields(ManifestEntry)
            if field.name not in _NOT_COMPARED
            and getattr(entry, field.name) != getattr(fresh.entry, field.name)
        ],
        "clauses": [
            name for name in sorted({*theirs, *ours}) if theirs.get(name) != ours.get(name)
        ],
    }
    parts = [f"the {kind} {', '.join(names)}" for kind, names in found.items() if names]
    return f"differs from the spec in {'; '.join(parts)}" if parts else None


def _could_hold(entry: ManifestEntry, tensors: Tensors) -> bool:
    """Keeps a mistyped size from asking for all the memory there is."""
    case, elements = entry.case, sum(tensor.size for tensor in tensors.values())
    probe = case.probe
    heads = 1 if case.signature.scope.returns_table else max(probe.heads, probe.kv_heads)
    rows = probe.reach if case.signature.whole_cache else 0
    # Packing, or a shared table, leaves out some of the tokens.
    return max(probe.batch * (probe.tokens + probe.cached) * heads, rows) <= 64 * elements
