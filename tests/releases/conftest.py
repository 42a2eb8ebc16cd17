"""Other projects' releases, downloaded into pytest's cache. None of them is installed."""

import importlib
import sys
import zipfile
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from unittest import mock

import pytest
from shell import run


@pytest.fixture(scope="session")
def download(pytestconfig):
    def fetched(name, version, *options):
        folder = pytestconfig.cache.mkdir(f"{name}-{version}".rstrip(".*"))
        if not any(folder.iterdir()):
            pip = sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder
            result = run(*pip, *options, f"{name}=={version}")
            assert result.returncode == 0, result.stderr
        (archive,) = folder.iterdir()
        return archive

    return fetched


class TheRest(MetaPathFinder, Loader):
    """Mocks the modules of a package that were not unpacked, which would ask for a GPU."""

    def __init__(self, package, members):
        self.package, self.members = package, members

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if self.owns(name) else None

    def owns(self, name):
        return name.partition(".")[0] == self.package

    def create_module(self, spec):
        module = mock.MagicMock(**self.members.get(spec.name, {}))
        module.__path__, module.__spec__ = [], spec
        return module

    def exec_module(self, module):
        pass


@pytest.fixture
def imported(download, tmp_path, monkeypatch):
    """Imports one module or subpackage of a wheel. `members` fills in its mocked neighbours."""
    finders = []

    def load(name, version, module, members=None):
        linux = "--platform=manylinux_2_34_x86_64", "--platform=manylinux_2_28_x86_64"
        with zipfile.ZipFile(download(name, version, "--only-binary=:all:", *linux)) as wheel:
            prefix = module.replace(".", "/")
            wheel.extractall(tmp_path, [n for n in wheel.namelist() if n.startswith(prefix)])
        finders.append(TheRest(module.partition(".")[0], members or {}))
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, finders[-1]])
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(module)

    yield load
    for name in [name for name in sys.modules if any(finder.owns(name) for finder in finders)]:
        del sys.modules[name]
