"""What the commands share: exit statuses, error lines, progress and writing files."""

import json
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from ropespec.spec.validation import InputError, printable

HOLDS, DOES_NOT_HOLD, BAD_INPUT, UNDECIDED = 0, 1, 2, 3

Item = TypeVar("Item")

# In a log, a run shows progress if it has this many items, or has been silent for this long.
_MANY_ITEMS, _SILENT_SECONDS = 800, 30


def complain(message: str) -> None:
    print(f"ropespec: {printable(' '.join(message.splitlines()))}", file=sys.stderr)


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """SIGTERM unwinds the stack, so temporary files go. Python's handlers wait for native code
    to return, so this is not for a stretch in which a kernel or a solver runs in this process."""
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def check_writable(*paths: Path | None) -> None:
    """Refuses a report's path before the run, so that the run is not lost."""
    for path in filter(None, paths):
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise InputError(f"cannot write {path}: {problem}")


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, content: bytes) -> None:
    """An interruption leaves the old file or the new one, and never a part."""
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            path.write_bytes(content)
            return
        with tidy_on_sigterm(), TemporaryDirectory(prefix=".ropespec-", dir=path.parent) as staging:
            draft = Path(staging, path.name)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_files(folder: Path, files: Iterable[tuple[str, str]]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    for name, text in files:
        write_text(folder / name, text)


def progress(items: Sequence[Item], label: str) -> Iterable[Item]:
    """Shows a bar on a terminal. In a log, a long run gets a plain line now and then."""
    if not sys.stderr.isatty():
        return _logged(items, printable(label))
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(printable(label)), console=Console(stderr=True), transient=True)


def _logged(items: Sequence[Item], label: str) -> Iterator[Item]:
    spoke = time.monotonic()
    for done, item in enumerate(items):
        a_tenth = len(items) >= _MANY_ITEMS and done % (len(items) // 10) == 0
        if a_tenth or time.monotonic() - spoke > _SILENT_SECONDS:
            print(f"{label}: {done} of {len(items)} cases", file=sys.stderr, flush=True)
            spoke = time.monotonic()
        yield item
