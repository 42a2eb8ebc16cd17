"""A failure with no name is described from what was measured, and a name claims no more."""

import pytest
import recipes
import torch
from faults.kernels.subject import inv_freq, spin, tabulate
from faults.running import check, ids
from fused.test_verdicts import kernel as fused_kernel

import ropespec
from ropespec.conformance.diagnosis.rules import named_by_rule
from ropespec.conformance.finding import Finding, Violation
from ropespec.conformance.kernel import declaration_of
from ropespec.conformance.report.text import labelled
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for
from ropespec.spec.storage.memory import BOUNDS

in_float32 = ropespec.kernel(dtypes=("float32",))


def described(kernel, select="d128/edges"):
    (diagnosis,) = check(kernel, select=select).diagnoses
    assert (diagnosis.id, diagnosis.fix) == (None, "")
    return diagnosis.summary


def factors(**at):
    ones = torch.ones(64)
    for pair, factor in at.items():
        ones[int(pair[1:])] = factor
    return ones


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("angles", "words"),
    [
        (lambda p, w: p * w * factors(p61=0, p62=0), "pairs 61 and 62 do not turn"),
        (lambda p, w: p * w * factors(p7=-1), "pair 7 turns the other way"),
        (lambda p, w: p * w * factors(p9=1.25), "pair 9 turns at 1.25 times the right speed"),
        (lambda p, w: p * w * factors(p9=0.5, p10=0.75), "turn at 0.5 to 0.75 times the right"),
        (lambda p, w: p * (p != 4096) * w, "only the token at position 4,096 is wrong, and is not"),
        (lambda p, w: (p + 5 * (p == 4096)) * w, "4,096 is wrong, and is turned as if at 4,101"),
        (lambda p, w: (p - 7 * (p > 1000)) * w, "are turned as if their positions were off by -7"),
        (lambda p, w: p * 3 * w, "every angle is 3 times the right one"),
        (lambda p, w: p * w / 2 ** (torch.arange(64) / 64), "of the base 1000000, not 500000"),
    ],
)
def test_the_angles_that_a_kernel_used_are_recovered(angles, words, direction):
    @ropespec.kernel(dtypes=("float32",), direction=direction)
    def kernel(x, positions, config):
        sign = -1 if direction == "reverse" else 1
        return spin(x, sign * angles(positions[..., None].float(), inv_freq(config)))

    assert words in described(kernel)


def test_so_are_the_gains_of_a_table():
    @in_float32
    def kernel(positions, config):
        return tabulate(positions, inv_freq(config), factors(p3=1.5, p4=1.5))

    words = "in cos and sin, pairs 3 and 4 have the right angle, but 1.5 times the right length"
    assert described(kernel).startswith(words)


def test_results_that_go_to_the_other_tensor_are_traced():
    @in_float32
    def kernel(q, k, cos, sin):
        q, k = (recipes.turn(x, cos[:, None], sin[:, None]) for x in (q, k))
        return q, torch.cat([q[:, : k.shape[1], :9], k[:, :, 9:]], 2)

    assert described(kernel).startswith("in k, the wrong elements hold q's results")


def test_noise_is_given_its_size_and_no_story():
    @in_float32
    def kernel(x, cos, sin):
        noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) / 1000
        return recipes.turn(x, cos[:, None], sin[:, None]) + noise

    assert "elements are wrong, by up to 0.001 " in described(kernel)


def test_a_mistake_that_only_some_cases_show_is_quoted():
    @ropespec.kernel(dtypes=("float32", "float16"))
    def kernel(x, cos, sin):
        pairing = "interleaved" if x.dtype == torch.float16 else "half"
        return recipes.turn(x, cos[:, None], sin[:, None], pairing)

    assert 'float16 matches "you pair neighbouring channels' in described(kernel)


def test_a_long_description_is_printed_whole():
    assert labelled([("pattern", "word " * 300 + "end")])[-1].endswith("end")


def test_slots_that_keep_their_old_values_are_said_to():
    summary = described(fused_kernel("paged", "first-32-heads"), "d128/mix-*s7h40k40*")
    assert "the wrong elements were never written" in summary and "heads 32 to 39" in summary


@pytest.mark.parametrize(
    ("length", "id", "words"),
    [
        (lambda given: 4 * given, "yarn-ramp.scaled-length", "4 times original_max"),
        (lambda given: 18000, "scaling-dropped-or-hardcoded.hard-coded", "whatever the config"),
    ],
    ids=["multiple", "constant"],
)
def test_one_config_does_not_make_a_number_a_constant(length, id, words):
    """In the one config that is checked, these two kernels give the same results."""
    key = "original_max_position_embeddings"

    @ropespec.kernel(scalings=("yarn",))
    def kernel(positions, config):
        keys = config["rope_scaling"] | {key: length(config["rope_scaling"][key])}
        return recipes.tables(positions, config | {"rope_scaling": keys})

    scaling = {"rope_type": "yarn", "factor": 8.0, key: 4500}
    model = {"head_dim": 128, "rope_theta": 1e4, "max_position_embeddings": 36000}
    (diagnosis,) = check(
        kernel, model=model | {"rope_scaling": scaling}, select="prefill"
    ).diagnoses
    assert diagnosis.id == id and words in diagnosis.summary


@pytest.mark.slow
def test_a_mistake_on_one_scalings_path_is_named_for_that_scaling():
    @ropespec.kernel(pairing="interleaved", table="repeated", scalings=("default", "yarn"))
    def kernel(positions, config):
        made = recipes.tables(positions, config)
        if config["rope_scaling"]:
            return [torch.cat([table, table], -1) for table in made]
        return [table.repeat_interleave(2, -1) for table in made]

    (diagnosis,) = check(kernel, select="edges").diagnoses
    assert diagnosis.summary.startswith("you return a tiled table")
    assert diagnosis.summary.endswith("but only under yarn scaling")
    assert "declare" not in diagnosis.fix


@pytest.mark.slow
def test_a_position_that_is_divided_by_the_frequency_is_named():
    @in_float32
    def kernel(x, positions, config):
        return spin(x, positions[..., None] / inv_freq(config))

    assert ids(check(kernel)) == ["frequency-formula-or-sign.exponent"]


@pytest.mark.parametrize(
    ("strays", "fix"),
    [
        (lambda case: case.rope.rotary_dim < case.rope.head_dim, "take the rotated width from"),
        (lambda case: dict(case.probe.choices).get("padding", "none") != "none", "write nothing"),
        (lambda case: case.rope.head_dim == 80, "check the sizes, strides and indices"),
    ],
)
def test_a_stray_access_gets_the_fix_of_the_calls_that_it_is_confined_to(strays, fix):
    def finding(case):
        stray = Finding.failure(case.id, Violation(BOUNDS.id, "a load is out of bounds"))
        return stray if strays(case) else Finding(case.id, "pass", elements=1)

    cases = plan_for(declaration_of(fused_kernel("paged")), RunOptions()).cases
    ((name, _),) = named_by_rule([(case, finding(case)) for case in cases])
    assert name.id == "out-of-bounds" and name.fix.startswith(fix)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_that_computes_no_angle_is_not_graded_for_an_exact_one(dtype):
    @ropespec.kernel(dtypes=(dtype,))
    def kernel(x, cos, sin):
        return recipes.turn(x.double(), cos[:, None].double(), sin[:, None].double()).to(x.dtype)

    assert ropespec.check(kernel, select="d64/edges").grade == "fp32"
