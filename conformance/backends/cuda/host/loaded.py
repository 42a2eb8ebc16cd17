"""What has been loaded for emulation. A proof follows calls into it, and cites its files."""

import ctypes
import os
from pathlib import Path

operators: set[str] = set()  # that extensions have given to torch
modules: set[str] = set()  # the names of extensions
sources: dict[str, tuple[Path, ...]] = {}  # by the path of each library


def sources_of(address: int) -> tuple[Path, ...]:
    """Of the library that holds this address."""
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the path
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found)
    return sources.get(os.path.realpath(os.fsdecode(found[0] or b"")), ())
