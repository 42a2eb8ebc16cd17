"""What the commands share: exit statuses, error lines, progress and JSON files."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ropespec.spec.validation import InputError

HOLDS, DOES_NOT_HOLD, BAD_INPUT, UNDECIDED = 0, 1, 2, 3

Item = TypeVar("Item")


def complain(message: str) -> None:
    print(f"ropespec: {' '.join(message.splitlines())}", file=sys.stderr)


def write_json(path: Path, document: dict[str, Any]) -> None:
    text = json.dumps(document, indent=2, allow_nan=False)
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def progress(items: Sequence[Item], label: str) -> Iterable[Item]:
    """Shows a bar on a terminal, and nothing where the output is piped."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(ascii(label)[1:-1]), console=Console(stderr=True), transient=True)
