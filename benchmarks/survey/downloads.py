"""Downloads released packages, and unpacks their sources beside the cache of builds."""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ropespec.conformance.backends.cuda.nvcc import cache_folder

UNEARTH = "unearth==0.19.0"


@dataclass(frozen=True)
class Release:
    requirement: str
    wanted: str  # a pattern for the names of the files that are kept
    sdist: bool = False
    label: str = ""  # sets apart another choice of files from the same release

    @property
    def version(self) -> str:
        return self.requirement.partition("==")[2]

    def unpacked(self) -> Path:
        return _cached(self.requirement.replace("==", "-") + self.label, self._unpack)

    def _unpack(self, folder: Path) -> None:
        """Downloads with unearth, since pip would run an sdist's build to read its metadata."""
        tools = _cached("unearth", lambda to: _python("pip", "install", "--target", to, UNEARTH))
        kind = "--no-binary" if self.sdist else "--only-binary"
        found = _python("unearth", kind, self.requirement, "--download", folder.parent, path=tools)
        path, wanted = json.loads(found)["local_path"], re.compile(self.wanted).search
        if self.sdist:
            with tarfile.open(path) as archive:
                archive.extractall(folder, (m for m in archive if wanted(m.name)), filter="data")
        else:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder, filter(wanted, archive.namelist()))


def _cached(name: str, fill: Callable[[Path], object]) -> Path:
    folder = cache_folder() / "releases" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fill(draft := Path(scratch, "files"))
            if not folder.exists():  # another process may have been quicker
                draft.rename(folder)
    return folder


def _python(*words: str | Path, path: Path | None = None) -> str:
    environment = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    return subprocess.check_output([sys.executable, "-m", *words], env=environment, text=True)
