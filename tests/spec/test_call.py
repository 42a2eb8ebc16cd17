"""Operands lie where torch's own slicing and transposing would put them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ropespec import Rope
from ropespec.proofs.kernels.polynomial import poly, unknown
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import SPREAD, Strides, views_of
from ropespec.spec.storage.layout import LAYOUTS

ROPE = Rope(10, rotary_dim=6)


def invocation(layout, strides, sizes, shared_key=False):
    signature = Signature(frozenset({"q", "k", "cos", "sin"}), layout, shared_key=shared_key)
    return Invocation(signature, ROPE, sizes, "float32", strides)


def in_torch(layout, strides, q, k):
    """As an engine comes by such tensors."""
    if strides == Strides.FUSED:
        stored = layout.replace("hs", "sh")
        shapes = [[shape[layout.index(axis)] for axis in stored] for shape in (q, k)]
        widths = [heads * width for *_, heads, width in shapes]
        parts = torch.empty(*shapes[0][:-2], sum(widths) + q[-1]).split([*widths, q[-1]], -1)
        views = (part.view(shape) for part, shape in zip(parts, shapes, strict=False))
        return [view.permute([stored.index(axis) for axis in layout]) for view in views]
    if strides == Strides.SLICED:
        cut = (*[slice(1, None)] * (len(q) - 1), slice(8, None))
        return [torch.empty(*(n + 1 for n in shape[:-1]), shape[-1] + 8)[cut] for shape in (q, k)]
    if strides == Strides.HEAD_MAJOR:
        return [torch.empty(b, h, s, d).permute(2, 0, 1, 3) for s, b, h, d in (q, k)]
    return [torch.empty(*outer, b, a, d).transpose(-3, -2) for *outer, a, b, d in (q, k)]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(counts=st.tuples(*[st.integers(1, 3)] * 4), shared_key=st.booleans())
def test_views_are_those_that_torch_makes(layout, counts, shared_key):
    for strides in views_of(layout):
        operands = invocation(layout, strides, Sizes(*counts), shared_key).operands()
        ours = [operands["q"], operands["k"]]
        theirs = in_torch(layout, strides, *(operand.shape for operand in ours))
        assert [(o.strides, o.offset) for o in ours] == [
            (tensor.stride(), tensor.storage_offset()) for tensor in theirs
        ]


@pytest.mark.parametrize("shared_key", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_polynomial_sizes_give_the_same_operands(layout, shared_key):
    def numbers(operand):
        values = (*operand.shape, *operand.strides, operand.offset)
        return [poly(value).at({"B": 5, "S": 7}) for value in values]

    for strides in (Strides.CONTIGUOUS, *views_of(layout)):
        fixed, general = (
            invocation(layout, strides, Sizes(*sizes, 3, 2), shared_key).operands()
            for sizes in ((5, 7), (unknown("B"), unknown("S")))
        )
        assert list(map(numbers, fixed.values())) == list(map(numbers, general.values()))


@pytest.mark.parametrize(
    ("strides", "reach"), list(zip(SPREAD, (2**31, 2**31, 2**32), strict=True))
)
def test_spread_data_passes_its_reach_with_strides_that_fit_an_int32(strides, reach):
    q = invocation("bhsd", strides, Sizes(5, 7, 6, 3)).operands()["q"]
    assert max(q.strides) < 2**31
    assert sum((size - 1) * step for size, step in zip(q.shape, q.strides, strict=True)) > reach
