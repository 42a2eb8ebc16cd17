"""Reads a user's file, but never one that is far larger than any file of its kind."""

import os
from pathlib import Path

from ropespec.spec.validation import InputError

# In MiB. Real configs are a few kilobytes, but their quantisation tables reach megabytes.
LIMITS = {
    "config.json": 32,
    "safetensors index": 100,
    "known-failure file": 4,
    "manifest": 256,
    "vector or result": 512,
}


def read_file(path: Path, kind: str) -> bytes:
    limit = LIMITS[kind] << 20
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe or a device
            content = file.read((size or limit) + 1) if size <= limit else b""
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if max(size, len(content)) > limit:
        raise InputError(f"{path} is over {LIMITS[kind]} MiB, too large to be a {kind}")
    return content
