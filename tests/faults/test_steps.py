"""Diagnosis tries every mistake on whatever call failed, so none may raise on any."""

import random
from contextlib import suppress

import pytest
from faults.catalogued import SCALINGS, kernel_making

from ropespec.conformance.diagnosis.catalogue import FAMILIES, MISTAKES
from ropespec.conformance.diagnosis.context import context_of
from ropespec.conformance.diagnosis.simulation import Crash, Simulation
from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.suite.selection import cases_for
from ropespec.oracle.vector import vector_of

MLA = {"shared_key": True, "window": "trailing", "pairing": "interleaved"}
CALLS = {
    "mla": ("q k positions", MLA | {"output": "deinterleaved"}, "d10-r6/prefill"),
    "one-pair": ("q k cos sin", {"table": "tiled", "shared_table": True}, "d2/edges"),
    "angles": ("x angles offsets cu_seqlens", {"layout": "thd"}, "d6/edges"),
    "packed": ("q k v cu_seqlens offsets", {"layout": "thd"}, "d6/gaps"),
    "alibi": ("q k v positions k_positions", {"alibi": True}, "d6/decode"),
    "xpos": ("q k positions", {"xpos": True, "layout": "sbhd"}, "d8/fused"),
    "axial": ("positions", {"axes": "axial-2d", "real_positions": True}, "d8/edges"),
    "mrope": ("x positions cos_sin", {"axes": "mrope", "layout": "thd"}, "d8/decode"),
    "longrope": (
        "x old_positions positions",
        {"scalings": SCALINGS},
        "longrope/attention*/prefill",
    ),
    "dynamic": ("x positions", {"scalings": SCALINGS, "dialect": "vllm"}, "dynamic/s7.5/edges"),
    "yarn": ("positions", {"scalings": SCALINGS, "layout": "thd"}, "yarn/s1/edges"),
    "strided": ("q k positions", {"scalings": SCALINGS, "layout": "thd"}, "yarn/s4/fused"),
    "permute": ("wq wk", {}, "d10-r6/heads-6-3"),
}
QUICK = ("mla", "permute")
PAIRS = 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in CALLS]
)
def test_every_mistake_gives_results_or_says_that_it_would_crash(name):
    kernel, vector, context, occurring = _call(name)
    returned = 0
    for mistake in occurring:
        with suppress(Crash):
            results = Simulation([mistake], context, kernel.precision, lean=1).results()
            returned += len(results) == len(vector.outputs)
    assert returned > len(occurring) / 2


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CALLS)
def test_so_do_two_mistakes_together(name):
    kernel, vector, context, occurring = _call(name)
    draw, returned = random.Random(name), 0
    for _ in range(PAIRS):
        with suppress(Crash):
            results = Simulation(draw.sample(occurring, 2), context, kernel.precision).results()
            returned += len(results) == len(vector.outputs)
    assert returned > PAIRS / 4


def _call(name):
    inputs, options, select = CALLS[name]
    kernel = declaration_of(kernel_making([], inputs, partial=True, **options))
    vector = vector_of(
        next(c for c in cases_for(kernel.signature, kernel.capabilities) if c.matches(select))
    )
    context = context_of(vector)
    examples = [family.member(family.example) for family in FAMILIES]
    return kernel, vector, context, [m for m in (*MISTAKES, *examples) if m.occurs_in(context)]
