"""Kernels that were written apart from the catalogue, for each kind of fault that has shipped."""

import runpy
from collections import Counter
from pathlib import Path

import pytest
from faults.kernels.kinds import KINDS, UNLISTED
from faults.survey import BY_NAME, fate_of_kernel

QUICK = (
    "FrequenciesInAParameter",
    "ResetsOnlyWhenShort",
    "forward_kernel_reused",
    "head_stride_from_shape",
    "keys_by_group_size",
    "long_at_the_boundary",
    "one_long_sequence",
    "outer_product_truncated_to_tf32",
    "base_plus_width",
    "cached_by_everything",
    "weights_by_index",
)


def kernels(*kinds):
    return [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name, subject in BY_NAME.items()
        if subject.kind in kinds
    ]


def test_every_kind_has_several_kernels():
    counts = Counter(subject.kind for subject in BY_NAME.values())
    assert not [kind for kind in KINDS if counts[kind] < 3]
    assert set(counts) <= {*KINDS, UNLISTED, None}
    assert set(QUICK) <= set(BY_NAME)


@pytest.mark.parametrize("name", kernels(*KINDS))
def test_a_faulty_kernel_is_caught_and_not_misnamed(name):
    fate = fate_of_kernel(name)
    assert (fate.verdict, fate.wrong) == ("fail", ())
    assert fate.right or name not in QUICK


@pytest.mark.parametrize("name", kernels(UNLISTED))
def test_a_fault_in_no_catalogue_is_caught_and_not_named(name):
    fate = fate_of_kernel(name)
    assert (fate.verdict, fate.right, fate.wrong) == ("fail", False, ())


@pytest.mark.parametrize("name", kernels(None))
def test_a_correct_kernel_passes(name):
    assert fate_of_kernel(name).verdict == "pass"


@pytest.fixture
def generator():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fault_table.py"))


def test_the_page_lists_todays_catalogue(generator):
    assert generator["PAGE"].read_text().endswith(generator["catalogue"]())


@pytest.mark.slow
def test_the_page_is_not_stale(generator):
    assert generator["page"]() == generator["PAGE"].read_text()
