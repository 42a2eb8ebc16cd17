"""Kernels with four axes or more, with a grid for their positions, or with a full table."""

import numpy as np
import pytest
import torch
from faults.running import ids
from verify.verifying import proof_of

import ropespec
from ropespec.conformance.detect import detect
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.grids import grid_positions
from ropespec.oracle.suite.selection import cases_for

ONE = {"dtypes": ("float32",)}
SOME = "d64/*"


def axial_table(positions, rope):
    angles = [
        along[..., None] * rope.base ** -(torch.arange(0, width, 2).double() / width)
        for along, width in zip(positions, rope.axes.widths, strict=True)
    ]
    return torch.cat(angles, -1).cos().float(), torch.cat(angles, -1).sin().float()


def turned(x, cos, sin):
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


@pytest.mark.parametrize("axes", ["axial-4d", "axial-7d"])
@pytest.mark.slow
def test_many_axes(axes):
    def last_axis_lost(positions, rope):
        return axial_table(torch.cat([positions[:-1], positions[:1]]), rope)

    declare = ropespec.kernel(axes=axes)
    assert ropespec.check(declare(axial_table), select="d128/*")
    assert ropespec.check(declare(last_axis_lost), select=SOME).verdict == "fail"


@pytest.mark.slow
def test_a_whole_cache_serves_four_axes_and_is_proved():
    @ropespec.kernel(axes="mrope-4d", **ONE)
    def kernel(x, positions, cos, sin, rope):
        def chosen(table):
            parts = table[positions].split(list(rope.axes.sections), -1)
            return torch.cat([part[axis] for axis, part in enumerate(parts)], -1)[:, None]

        return turned(x, chosen(cos), chosen(sin))

    assert ropespec.check(kernel, select=SOME)
    model = ropespec.Rope(12, axes=ropespec.MRope((2, 1, 1, 2))).to_config()
    assert proof_of(kernel, model=model).verdict == "proved"


def coordinates(sizes, merge=1):
    """As Qwen2-VL's vision tower orders its patches."""
    *frames, height, width = sizes
    every = torch.stack(torch.meshgrid(*map(torch.arange, sizes), indexing="ij"))
    squares = every.reshape(len(sizes), *frames, height // merge, merge, width // merge, merge)
    return squares.transpose(-2, -3).flatten(1)


@pytest.mark.parametrize("merge", [1, 2, 3])
def test_the_formula_for_a_grid(merge):
    grids = np.array([[2, 6, 12], [3, 18, 6]])
    expected = torch.cat([coordinates(sizes, merge) for sizes in grids.tolist()], 1)
    assert np.array_equal(grid_positions(grids, merge, packed=True)[:, 0], expected)


def video(place=coordinates, **options):
    @ropespec.kernel(**{"axes": "axial-3d"} | ONE | options)
    def kernel(x, grid, rope):
        sizes, rows = grid.unique(dim=0, return_inverse=True)
        positions = torch.stack([place(each) for each in sizes.tolist()], 1)[:, rows]
        return turned(x, *(part[:, None] for part in axial_table(positions, rope)))

    return kernel


@ropespec.kernel(axes="axial-2d", layout="thd", merge=2)
def packed_images(grid, rope):
    return axial_table(torch.cat([coordinates(sizes, 2) for sizes in grid.tolist()], 1), rope)


@ropespec.kernel(axes="axial-3d", **ONE)
def from_a_cache(x, grid, cos, sin, rope):
    positions = torch.stack([coordinates(sizes) for sizes in grid.tolist()], 1)
    axis = torch.arange(3).repeat_interleave(torch.tensor(rope.axes.widths) // 2)
    rows, pairs = positions[axis].permute(1, 2, 0), torch.arange(len(axis))
    return turned(x, cos[rows, pairs][:, None], sin[rows, pairs][:, None])


@ropespec.kernel(axes="axial-3d", backward=True, **ONE)
def after_a_norm(x, weight, eps, grid, rope):
    return video()(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight, grid, rope)


GRID_KERNELS = [video(backward=True), after_a_norm, packed_images, from_a_cache]


@pytest.mark.parametrize("kernel", GRID_KERNELS)
@pytest.mark.parametrize("select", ["d64/edges", pytest.param(None, marks=pytest.mark.slow)])
def test_a_kernel_that_takes_a_grid_passes(kernel, select):
    report = ropespec.check(kernel, select=select)
    assert report, report


@pytest.mark.parametrize(
    ("place", "options", "cause"),
    [
        (lambda s: coordinates([s[0], s[2], s[1]]), {}, "mrope-axes.grid-sizes"),
        (lambda s: coordinates(s[::-1]).flip(0), {}, "mrope-axes.grid-order"),
        (coordinates, {"merge": 2}, "mrope-axes.grid-tiles"),
    ],
)
def test_a_wrong_map_from_the_grid_is_named(place, options, cause):
    assert ids(ropespec.check(video(place, **options), select="d8/*s")) == [cause]


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.slow
def test_every_axis_of_a_grid_reaches_past_float16_s_integers(axis):
    def place(sizes):
        positions = coordinates(sizes)
        positions[axis] = positions[axis].half()
        return positions

    kernel = declaration_of(video(place))
    cases = cases_for(kernel.signature, kernel.capabilities)
    statuses = [run_case(kernel, case).status for case in cases if case.matches("long-axis-*")]
    assert statuses == ["fail" if each == axis else "pass" for each in range(3)]


def by_channel(q, k, cos, sin):
    def one(x):
        window, kept = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
        first, second = window.chunk(2, -1)
        rotated = window * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]
        return torch.cat([rotated, kept], -1)

    return one(q), one(k)


@ropespec.kernel(
    table="full", pairing="interleaved", partial=True, window="trailing", backward=True
)
def by_channel_from_a_cache(x, positions, cos, sin):
    kept, window = x[..., : -cos.shape[-1]], x[..., -cos.shape[-1] :]
    mates = torch.stack([-window[..., 1::2], window[..., ::2]], -1).flatten(-2)
    return torch.cat([kept, window * cos[positions][:, None] + mates * sin[positions][:, None]], -1)


FULL_KERNELS = [
    ropespec.kernel(table="full", partial=True, backward=True)(by_channel),
    by_channel_from_a_cache,
]


@pytest.mark.parametrize("kernel", FULL_KERNELS)
@pytest.mark.parametrize("select", ["d64-r16/g*", pytest.param(None, marks=pytest.mark.slow)])
def test_a_kernel_that_reads_every_column_passes(kernel, select):
    report = ropespec.check(kernel, select=select)
    assert report, report


def test_one_that_reads_half_of_them_passes_only_as_tiled():
    def kernel(x, cos, sin):
        return turned(x, *(table.chunk(2, -1)[0][:, None] for table in (cos, sin)))

    assert ropespec.check(ropespec.kernel(table="tiled")(kernel), select=SOME)
    report = ropespec.check(ropespec.kernel(table="full")(kernel), select=SOME)
    assert ids(report) == ["pairing.shared-entries"]


@pytest.mark.slow
def test_a_backward_pass_that_only_negates_the_sine_passes_only_as_tiled():
    class Turn(torch.autograd.Function):
        @staticmethod
        def forward(context, q, k, cos, sin):
            context.table = cos, -sin
            return by_channel(q, k, cos, sin)

        @staticmethod
        def backward(context, q, k):
            return *by_channel(q, k, *context.table), None, None

    def check(table):
        kernel = ropespec.kernel(table=table, backward=True, **ONE)
        return ropespec.check(
            kernel(lambda q, k, cos, sin: Turn.apply(q, k, cos, sin)), select="d8/g*"
        )

    assert check("tiled")
    assert ids(check("full")) == ["backward.own-sine"]


@pytest.mark.slow
def test_detect_and_stored_vectors_take_them():
    assert detect(FULL_KERNELS[0], "kernel").options["table"] == "full"
    assert detect(packed_images, "kernel").verdict == "pass"
    assert ropespec.check(FULL_KERNELS[0], vectors="core")


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda x, grid, rope: x, {}, "needs several axes"),
        (lambda x, grid, positions, rope: x, {"axes": "axial-2d"}, "take no positions"),
        (lambda x, positions, rope: x, {"merge": 2}, "takes `grid`"),
        (lambda x, freqs_cis: x, {"table": "full"}, "handed cos and sin"),
        (lambda x, positions, rope: x, {"axes": "mrope-interleaved-5d"}, "unknown axes"),
    ],
)
def test_bad_declarations_are_refused(function, options, cause):
    with pytest.raises(ValueError, match=cause):
        ropespec.kernel(**options)(function)
