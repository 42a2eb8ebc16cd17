"""What the commands share: exit statuses, error lines and JSON files."""

import json
import sys
from pathlib import Path
from typing import Any

from ropespec.spec.validation import InputError

HOLDS, DOES_NOT_HOLD, BAD_INPUT, UNDECIDED = 0, 1, 2, 3


def complain(message: str) -> None:
    print(f"ropespec: {' '.join(message.splitlines())}", file=sys.stderr)


def write_json(path: Path, document: dict[str, Any]) -> None:
    text = json.dumps(document, indent=2, allow_nan=False)
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
