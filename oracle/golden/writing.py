"""Writes a set so that, whenever it is stopped, the folder holds the old set or the new one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ropespec.oracle.golden.entry import Golden, ManifestEntry, file_name
from ropespec.oracle.golden.manifest import MANIFEST, DamagedError, VectorSet, open_set
from ropespec.spec.precision import Precision
from ropespec.spec.validation import InputError

STAGING = ".ropespec-partial"


def write_set(
    directory: Path, vectors: Iterable[Golden], precision: Precision, version: int
) -> VectorSet:
    try:
        earlier = _earlier_set(directory)
        with _staging(directory) as staging:
            entries = []
            for vector in vectors:
                (staging / vector.entry.file).write_bytes(vector.content)
                entries.append(vector.entry)
            written = VectorSet(directory, version, precision, tuple(entries))
            (staging / MANIFEST).write_bytes(written.manifest())
            _check_names(written, earlier)
            # The manifest goes last: that one rename is the change from the old set to the new.
            for name in (*(entry.file for entry in entries), MANIFEST):
                (staging / name).replace(directory / name)
        if earlier:
            _remove_superseded(earlier, entries)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from None
    return written


def _earlier_set(directory: Path) -> VectorSet | None:
    if not os.path.lexists(directory / MANIFEST):
        return None
    try:
        return open_set(directory)
    except InputError as error:
        raise InputError(f"will not replace what may be someone else's file: {error}") from None


@contextmanager
def _staging(directory: Path) -> Iterator[Path]:
    staging = directory / STAGING
    if staging.exists():  # left by a run that was killed
        shutil.rmtree(staging)
    staging.mkdir(parents=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging)


def _check_names(written: VectorSet, earlier: VectorSet | None) -> None:
    """A name that is taken must hold the very same bytes, or be the earlier set's to repair."""
    listed = {entry.file for entry in earlier.entries} if earlier else set()
    for entry in written.entries:
        path = written.directory / entry.file
        if entry.file not in listed and os.path.lexists(path):
            try:
                written.content(entry)
            except DamagedError:
                raise InputError(f"will not replace {path}, which is not a vector") from None


def _remove_superseded(earlier: VectorSet, entries: list[ManifestEntry]) -> None:
    """Only files that still have the name and the bytes that `generate` gave them."""
    kept = {entry.file for entry in entries}
    for entry in earlier.entries:
        if entry.file not in kept and entry.file == file_name(entry.id, entry.sha256):
            with suppress(DamagedError):
                earlier.content(entry)
                (earlier.directory / entry.file).unlink()
