"""Downloads released packages, and unpacks their sources beside the cache of builds."""

import json
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import shell

from ropespec.conformance.backends.cuda.nvcc import cache_folder


@dataclass(frozen=True)
class Release:
    requirement: str
    wanted: str  # a pattern for the names of the files that are kept
    sdist: bool = False
    label: str = ""  # sets apart another choice of files from the same release

    def unpacked(self):
        folder = cache_folder() / "releases" / (self.requirement.replace("==", "-") + self.label)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                self._unpack(self._download(Path(scratch)), Path(scratch, "files"))
                Path(scratch, "files").rename(folder)
        return folder

    def _download(self, scratch):
        """With unearth, since pip would run an sdist's build to read its metadata."""
        tools = str(scratch / "tools")
        done = shell.run("python", "-m", "pip", "install", "--target", tools, "unearth==0.19.0")
        assert done.returncode == 0, done.stderr
        kind = "--no-binary" if self.sdist else "--only-binary"
        command = "python", "-m", "unearth", kind, self.requirement, "--download", str(scratch)
        done = shell.run(*command, PYTHONPATH=tools)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["local_path"]

    def _unpack(self, path, folder):
        wanted = re.compile(self.wanted).search
        if self.sdist:
            with tarfile.open(path) as archive:
                archive.extractall(folder, (m for m in archive if wanted(m.name)), filter="data")
        else:
            with zipfile.ZipFile(path) as archive:
                archive.extractall(folder, filter(wanted, archive.namelist()))


def edited(folder, file, changes):
    """A copy made of links, but for one file. Its path is fixed, so its build is cached."""
    copy = folder.with_name(f"{folder.name}-edited")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy, copy_function=os.link)
    (path,) = copy.glob(file)
    text = path.read_text()
    for right, wrong in changes:
        assert right in text
        text = text.replace(right, wrong)
    path.unlink()
    path.write_text(text)
    return copy
