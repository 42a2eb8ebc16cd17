"""Runs the manual's snippets and commands, and follows its links."""

import re
import shlex
import sys
from types import ModuleType

import pytest
import typer
from golden.files import cases, tensors
from shell import ROOT, run

import ropespec
from ropespec.cli import app
from ropespec.proofs.prove import prove

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
WRITTEN = [name for name in PAGES if name not in ("specification.md", "theorems.md")]

# What a snippet leaves to its reader.
PRELUDES = {
    "faults.md": "import ropespec\nfrom mine import mine",
    "porting.md": "from audit.models import build\nmodel = build(num_hidden_layers=1)",
    "proofs.md": "from collections.abc import Iterator\n"
    "from ropespec.proofs.theorem import Claim, Spec, theorem\n"
    "from ropespec.spec.scalings.linear import LINEAR, omega, s, w",
}
ROPE_CU = """
extern "C" __global__ void rope(
    const float* x, const float* cos, const float* sin, float* out, int heads, int width) {
  long half = width / 2, token = blockIdx.x;
  for (long k = threadIdx.x; k < heads * half; k += blockDim.x) {
    long at = (token * heads + k / half) * width + k % half, entry = token * half + k % half;
    out[at] = x[at] * cos[entry] - x[at + half] * sin[entry];
    out[at + half] = x[at + half] * cos[entry] + x[at] * sin[entry];
  }
}
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if not line.startswith(("make ", "pip "))]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A reader's folder, after the README's first step."""
    (tmp_path / "mine.py").write_text(blocks("README.md", "python")[0])
    (tmp_path / "rope.cu").write_text(ROPE_CU)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "results").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "acme", ModuleType("acme"))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    return tmp_path


def snippets(page):
    names = {"__name__": "snippet"}
    for code in (PRELUDES.get(page, ""), *blocks(page, "python")):
        exec(compile(code, page, "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in WRITTEN if blocks(page, "python")])
def test_the_snippets_run(page, home):
    if page == "cuda.md" and run("sh", "-c", "command -v nvcc").returncode:
        pytest.skip("the CUDA toolkit is not installed")
    names = snippets(page)
    if page in ("README.md", "cuda.md"):
        assert ropespec.check(names["mine"], select="d128/edges")
    elif page == "proofs.md":
        assert prove(names["linear_slows"]).verdict == "proved"
    elif page == "vectors.md":
        stored = tensors(cases(scope="rotate", dtype="float32")[0])
        assert names["passes"](stored["rounded"].astype(float), stored)
        assert not names["passes"](-stored["expected"], stored)


@pytest.mark.parametrize("page", [page for page in WRITTEN if commands(page)])
def test_every_command_and_flag_exists(page):
    for line in commands(page):
        program, *words = shlex.split(line, comments=True)
        command = typer.main.get_command(app)
        while program == "ropespec" and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert program in ("cc", "pytest") or command.make_context(program, words)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in WRITTEN if commands(page)])
def test_the_commands_run(page, home):
    for line in commands(page):
        result = run("sh", "-c", line, cwd=home)
        # The reader's runner is not here, so `judge` finds no results.
        fails = line.endswith("# fails") or "vectors judge" in line
        assert result.returncode == fails, line + result.stdout[-2000:] + result.stderr[-2000:]


def test_the_readme_shows_a_real_failure():
    printed = run("ropespec", "check", "examples/eager_rope.py:faulty_rope").stdout

    def rounded(text):  # the kernel's last digits depend on the CPU
        return re.sub(r"(got -?\d\.\d{4})\d*", r"\1", text)

    assert rounded(blocks("README.md", "text")[0]) == rounded(printed)


def test_the_readme_lists_every_page():
    table = PAGES["README.md"].read_text().partition("## Manual")[2]
    assert set(re.findall(r"docs/(\w+\.md)", table)) == PAGES.keys() - {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text(), flags=re.S)
    for target, anchor in set(re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            text = path.read_text()
            titles = re.findall(r"^#+ (.*)", text, re.M)
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in slugs or f'id="{anchor}"' in text, f"{target}#{anchor}"
