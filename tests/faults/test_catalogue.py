"""The catalogue's own faulty implementations, run as kernels."""

import pytest
from faults.catalogued import SCALINGS, entries, kernel_making
from faults.kernels.kinds import KINDS
from faults.running import check, ids
from faults.survey import by_way_of_calling, fate_of_mistake

ENTRIES = entries()
HALF = {"dtypes": ("float16",)}
WAYS = {
    "apply": ("q k cos sin", {"layout": "sbhd", "pairing": "interleaved", "table": "repeated"}),
    "apply-cache": ("x positions cos_sin", {"layout": "thd", **HALF}),
    "rotate": ("x offsets", {"layout": "bshd", "pairing": "interleaved", "dtypes": ("bfloat16",)}),
    "table": ("positions", {"layout": "thd", "table": "tiled"}),
    "shift": ("x old_positions positions", {"layout": "sbhd"}),
    "attention": ("q k v positions k_positions", {"layout": "bshd", "pairing": "interleaved"}),
}
FROM_PARAMETERS = ("rotate", "table", "shift", "attention")
WITH_DATA = ("apply", "apply-cache", "rotate", "shift", "attention")
ACROSS_SCOPES = [
    pytest.param(id, way, marks=() if way == ways[-1] and quick else pytest.mark.slow)
    for id, ways, quick in (
        ("config-parsing.base", FROM_PARAMETERS, False),
        ("low-precision-angle", ("rotate", "table", "attention", "shift"), True),
        ("frequency-formula-or-sign.exponent", FROM_PARAMETERS, True),
        ("frequency-formula-or-sign.missing-minus", WITH_DATA, False),
        ("race-or-aliasing.overwritten-input", WITH_DATA[::-1], True),
        ("per-row-positions.one-row", ("apply", "rotate", "shift", "attention"), False),
        ("strides.ignored", WITH_DATA, False),
    )
    for way in ways
]


def kernel_for(mistakes, way, **more):
    inputs, options = WAYS[way]
    return kernel_making(mistakes, inputs, **{"dtypes": ("float32",)} | options | more)


def test_every_id_starts_with_a_kind():
    assert {id.split(".")[0] for id in ENTRIES} - {"convention", "dialect"} <= set(KINDS)


@pytest.mark.parametrize("way", WAYS)
def test_without_a_mistake_the_implementation_is_correct(way):
    kernel = kernel_for([], way, scalings=SCALINGS, partial=True)
    assert check(kernel, select="partial").verdict == "pass"


@pytest.mark.parametrize(("id", "way"), ACROSS_SCOPES)
def test_a_mistake_is_named_however_the_kernel_is_called(id, way):
    assert ids(check(kernel_for([ENTRIES[id]], way))) == [id]


@pytest.mark.slow
@pytest.mark.parametrize("id", by_way_of_calling(ENTRIES))
def test_every_mistake_is_caught_and_none_is_misnamed(id):
    fate = fate_of_mistake(id)
    assert (fate.verdict, fate.wrong) == ("fail", ())


@pytest.mark.slow
def test_nine_in_ten_mistakes_get_their_own_name():
    named = [fate_of_mistake(id).right for id in by_way_of_calling(ENTRIES)]
    assert sum(named) >= 0.9 * len(named)
