import ropespec
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.conformance.targets import kernel_of


def case_ids(device):
    declared = ropespec.kernel(device=device)(lambda x, positions, cos, sin: x)
    return {case.id for case in plan_for(kernel_of(declared, None), RunOptions()).cases}


def test_only_the_positions_outside_a_table_are_kept_off_a_gpu():
    on_cpu, on_gpu = case_ids("cpu"), case_ids("cuda")
    assert {case.split("/")[3] for case in on_cpu - on_gpu} == {"stray-before", "stray-after"}
