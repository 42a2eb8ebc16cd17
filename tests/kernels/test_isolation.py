"""`ropespec.import_isolated`, on a package that cannot be imported."""

import sys
from textwrap import dedent

import pytest
import torch

import ropespec

FILES = {
    "__init__.py": "raise RuntimeError('no GPU')",
    "layers/__init__.py": "raise RuntimeError('no GPU')",
    "halves.py": "def split(x): return x.float().chunk(2, -1)",
    "layers/rope.py": """
        from typing import Union

        import torch

        from engine import halves
        from engine.base import Cache, Layer, guard, logger, register
        from ..platforms import platform

        @register("rope", mutates=())
        def rope(x, cos, sin, cache: Union[torch.Tensor, Cache] = None, other: Cache | None = None):
            logger.debug("rope")
            with guard(x.device):
                a, b = halves.split(x)
            if platform.is_rocm():
                sin = -sin
            return torch.cat([a * cos[:, None] - b * sin[:, None],
                              b * cos[:, None] + a * sin[:, None]], -1).to(x.dtype)

        class Rope(Layer):
            pass

        def cast(x, cos, sin):
            return rope(x, cos, sin).to(platform.dtype)
    """,
    "layers/launched.py": """
        import triton
        import triton.language as tl

        from engine.device import finish

        @triton.jit
        def turn(x, cos, sin, HEADS: tl.constexpr, FINISH: tl.constexpr):
            head, pair = tl.program_id(0), tl.arange(0, 64)
            first, column = x + head * 128 + pair, head // HEADS * 64 + pair
            a, b = tl.load(first), tl.load(first + 64)
            c, s = tl.load(cos + column), tl.load(sin + column)
            tl.store(first, a * c - b * s)
            if FINISH:
                finish(first + 64, b * c + a * s)
            else:
                tl.store(first + 64, b * c + a * s)
    """,
}
ONE_CASE = "d128/prefill/*/float32"
NOT_ROCM = {"engine.platforms.platform.is_rocm()": False}


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name, text in FILES.items():
        path = tmp_path / "engine" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] == "engine"]:
        del sys.modules[name]


def checked(root, **options):
    module = ropespec.import_isolated("engine.layers.rope", root, **options)
    return ropespec.check(ropespec.kernel(layout="thd")(module.rope), select=ONE_CASE)


def test_a_kernel_is_judged_on_the_branch_that_is_given(root):
    assert checked(root, also=["engine.halves"], given=NOT_ROCM).verdict == "pass"
    assert checked(root, given=dict.fromkeys(NOT_ROCM, True)).verdict == "fail"


@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ({"also": ["engine.halves"]}, "engine.platforms.platform.is_rocm()"),
        ({"given": NOT_ROCM}, "engine.halves.split"),
    ],
)
def test_a_placeholder_takes_no_branch_and_no_tensor(root, options, needed):
    report = checked(root, **options)
    assert report.verdict == "undecided"
    assert f"{needed} is needed" in report.doubts[0]


@pytest.mark.parametrize(
    "use", ["platform.name == 'cuda'", "2 * platform.sms", "range(platform.sms)", "Rope()"]
)
def test_nor_is_it_a_value_or_a_base_class(root, use):
    module = ropespec.import_isolated("engine.layers.rope", root)
    with pytest.raises(ropespec.Unsupported, match="is a placeholder"):
        eval(use, vars(module))


def test_one_that_torch_rejects_is_no_fault_of_the_kernel(root):
    module = ropespec.import_isolated(
        "engine.layers.rope", root, also=["engine.halves"], given=NOT_ROCM
    )
    report = ropespec.check(ropespec.kernel(layout="thd")(module.cast), select=ONE_CASE)
    assert report.verdict == "undecided"
    assert "rope.py, line 24 is needed" in report.doubts[0]


@pytest.mark.parametrize(("finish", "verdict"), [(False, "pass"), (True, "undecided")])
def test_nor_is_one_in_a_triton_kernel(root, finish, verdict):
    pytest.importorskip("triton")
    turn = ropespec.import_isolated("engine.layers.launched", root).turn

    @ropespec.kernel(layout="thd", inplace=True, contiguous=True, head_dims=(128,), device="cpu")
    def rope(x, cos, sin):
        turn[(len(x) * x.shape[1],)](x, cos, sin, x.shape[1], finish)

    report = ropespec.check(rope, select=ONE_CASE)
    assert report.verdict == verdict
    assert "engine.device.finish is needed" in " ".join(str(report).split())


def test_an_installed_package_needs_no_path(root, monkeypatch):
    monkeypatch.syspath_prepend(root)
    assert ropespec.import_isolated("engine.halves").split(torch.arange(2))[1] == 1


def test_bad_usage(root):
    with pytest.raises(ValueError, match="there is no package engine"):
        ropespec.import_isolated("engine.halves")
    with pytest.raises(ValueError, match="torch is already imported"):
        ropespec.import_isolated("torch.nn")
    with pytest.raises(ModuleNotFoundError, match=r"engine\.absent"):
        ropespec.import_isolated("engine.absent", root)
    ropespec.import_isolated("engine.layers.rope", root)
    with pytest.raises(ValueError, match=r"engine\.base is already a placeholder"):
        ropespec.import_isolated("engine.base")
    with pytest.raises(ValueError, match="already isolated from"):
        ropespec.import_isolated("engine.halves", root / "elsewhere")
