"""The worked budget's numbers are those by which a kernel is judged."""

import re

import pytest
import torch
from shell import ROOT

import ropespec

ROWS = re.findall(
    r"^\| ([\d,]+) \| (\S+) \| (\S+) \|$", (ROOT / "docs/concepts.md").read_text(), re.M
)


@pytest.mark.parametrize("row", range(3))
@pytest.mark.parametrize(("column", "dtype"), [(1, torch.float32), (2, torch.bfloat16)])
def test_the_worked_budget(row, column, dtype):
    rope = ropespec.Rope(head_dim=128, base=10_000.0)
    positions = torch.tensor([int(ROWS[row][0].replace(",", ""))])
    x = torch.zeros(1, 1, 1, 128, dtype=dtype)
    x[..., 8], x[..., 72] = 1, 0.5
    wrong = torch.as_tensor(ropespec.rotate(x, positions, rope, layout="bhsd")).to(dtype)
    wrong[..., 8] += 1
    with pytest.raises(AssertionError) as failure:
        ropespec.assert_conforms(wrong, x, positions, rope, layout="bhsd")
    printed = re.search(r"budget (\d[\d.e-]*)", str(failure.value))[1]
    assert float(printed) == float(ROWS[row][column])
