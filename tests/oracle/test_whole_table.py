"""The shortcuts to a whole table give the bits that each entry has when it is certified alone."""

from dataclasses import replace

import numpy as np
import pytest

from ropespec.oracle.cases.settings import SETTINGS, xpos_for
from ropespec.oracle.whole_table import entries_at, whole_table
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32

ROPES = {f"{s.rope.scaling.rope_type}-{s.name}": s.rope for s in SETTINGS}
ROPES["xpos"] = replace(SETTINGS[0].rope, xpos=xpos_for(SETTINGS[0]))


def assert_same(rope, rows, format):
    expected = entries_at(rope, np.arange(rows), rows, format)
    for got, wanted in zip(whole_table(rope, rows, format, False), expected, strict=True):
        assert got.dtype == wanted.dtype
        assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("name", ROPES)
def test_in_every_setting(name):
    assert_same(ROPES[name], 1031, FLOAT32)


@pytest.mark.parametrize("format", [FLOAT32, FLOAT16, BFLOAT16], ids=lambda format: format.name)
def test_among_millions_of_entries(format):
    assert_same(ROPES["default-d128"], 2**16 + 3, format)
