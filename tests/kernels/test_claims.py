"""A pass means that every claim was judged, whatever a kernel declines or declares."""

import pytest
import torch
from faults.kernels.subject import inv_freq, spin
from faults.running import check, ids

import ropespec

F32 = {"dtypes": ("float32",)}


def plain(x, positions, config):
    return spin(x, positions[..., None].float() * inv_freq(config))


def declining(accepts, error=ropespec.Unsupported, function=plain, **options):
    def rope(x, positions, config):
        if not accepts(x, positions, config):
            raise error("not built for this")
        return function(x, positions, config)

    return ropespec.kernel(rope, **F32 | options)


def halved_gradient(x, positions, config):
    return plain((x + x.detach()) / 2, positions, config)


SERVED = {
    "one width": lambda x, *_: x.shape[-1] == 96,
    "a rare width": lambda x, *_: x.shape[-1] == 112,
    "decoding": lambda x, *_: x.shape[2] == 1,
    "one row": lambda x, *_: x.shape[0] == 1,
    "whole tiles": lambda x, *_: x.shape[2] % 64 == 0,
    "a short context": lambda _, positions, __: not (positions >= 512).any(),
}
QUICK = ("one width", "decoding")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in SERVED]
)
def test_what_is_accepted_gets_every_probe(name):
    options = {"backward": True} | ({"max_tokens": 100} if name in QUICK else {})
    assert check(declining(SERVED[name], **options)).verdict == "pass"
    wrong = check(declining(SERVED[name], function=halved_gradient, **options))
    assert {f.violation.element.output for f in wrong.failures} == {"x.grad"}


def test_not_implemented_is_a_decline():
    report = check(declining(lambda x, *_: x.is_contiguous(), NotImplementedError))
    assert (report.verdict, report.counts["crash"]) == ("pass", 0)
    assert "strides in x" in report.not_tested


@pytest.mark.parametrize(
    "claim, options, accepts",
    [
        ("backward", {"backward": True}, lambda x, *_: not x.requires_grad),
        ("scaling yarn", {"scalings": ("default", "yarn")}, lambda *a: not a[2]["rope_scaling"]),
        ("dtype float16", {"dtypes": ("float32", "float16")}, lambda x, *_: x.itemsize == 4),
        ("partial", {"partial": True}, lambda x, _, config: x.shape[-1] == config["rotary_dim"]),
        ("head_dim 80", {"head_dims": (64, 80)}, lambda x, *_: x.shape[-1] == 64),
    ],
)
def test_a_claim_with_no_judged_case_is_undecided(claim, options, accepts):
    report = check(declining(accepts, **options, max_tokens=64))
    assert report.verdict == "undecided"
    assert report.doubts == [f"no case was judged for what it claims: {claim}"]


def test_what_was_not_tested_follows_from_what_was_judged():
    report = check(declining(SERVED["one width"], max_tokens=100, max_position=4096))
    assert {
        "head widths other than 96",
        "positions past 4,095",
        "values in calls of more than 100 tokens",
        "TF32, and all else that needs a GPU",
    } <= set(report.not_tested)
    assert "within max_tokens=100, max_position=4096" in str(report)


def failing(breaks, **options):
    def rope(x, positions, config):
        assert not breaks(x, positions)
        return plain(x, positions, config)

    return ropespec.kernel(rope, **F32, **options)


@pytest.mark.parametrize(
    "breaks, declared",
    [
        (lambda x, _: not x.numel(), {"empty": False}),
        (lambda x, _: x.shape[0] > 256, {"max_batch": 256}),
        (lambda x, _: x.shape[0] * x.shape[2] > 8192, {"max_tokens": 8192}),
        (lambda _, positions: (positions >= 2**17).any(), {"max_position": 2**17}),
        (lambda x, _: x.shape[-1] not in (64, 128), {"head_dims": (64, 128)}),
    ],
)
def test_a_kernel_that_fails_only_past_a_limit_is_told_to_declare_it(breaks, declared):
    ((option, value),) = declared.items()
    report = check(failing(breaks))
    assert report.verdict == "fail"
    assert report.advice.endswith(f"declare {option}={value}")
    assert check(failing(breaks, **declared)).verdict == "pass"


def test_a_fault_that_only_shows_far_out_is_not_called_a_limit():
    def rope(x, positions, config):
        return plain(x, positions.half(), config)

    report = check(ropespec.kernel(rope, **F32, max_tokens=64))
    assert (report.verdict, report.advice) == ("fail", None)


def test_max_position_spares_a_module_its_whole_cache():
    rows = set()

    @ropespec.kernel(max_position=4096, **F32)
    class Cached(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            rows.add(config["max_position_embeddings"])
            self.angles = torch.arange(config["max_position_embeddings"])[:, None] * inv_freq(
                config
            )

        def forward(self, x, positions):
            return spin(x, self.angles[positions])

    assert check(Cached).verdict == "pass"
    assert max(rows) == 4096


def by_rows(x, cos, sin, positions):
    cos, sin = (torch.cat([table[positions]] * 2, -1)[:, None] for table in (cos, sin))
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def test_only_the_named_parameters_must_be_contiguous():
    def rope(x, cos, sin, positions):
        dense = positions.as_strided(positions.shape, (positions.shape[1], 1))
        return by_rows(x, cos, sin, dense.clamp(0, len(cos) - 1))

    options = F32 | {"max_tokens": 100}
    assert check(ropespec.kernel(rope, **options, contiguous=("cos",))).verdict == "fail"
    report = check(ropespec.kernel(rope, **options, contiguous=("positions",)))
    assert report.verdict == "pass"
    assert "strides in positions" in report.not_tested


def test_an_error_for_a_strided_table_is_a_decline_and_for_strided_data_a_failure():
    def refusing(name):
        def rope(x, cos, sin, positions):
            assert {"x": x, "cos": cos}[name].is_contiguous()
            return by_rows(x, cos, sin, positions)

        return check(ropespec.kernel(rope, **F32, max_tokens=100))

    assert refusing("x").verdict == "fail"
    report = refusing("cos")
    assert report.verdict == "pass"
    assert "strides in cos, sin" in report.not_tested


def test_an_observed_line_names_its_case_and_says_that_the_input_was_invalid():
    text = " ".join(str(check(ropespec.kernel(by_rows, **F32), select="*/stray-after/*")).split())
    assert "not judged: given a position outside its table on purpose" in text
    assert "in apply/default/d128/stray-after/bhsd-half-compact-cache/float32" in text


@pytest.mark.parametrize("dtype, mask", [("bfloat16", -(2**16)), ("float16", -(2**13))])
def test_a_store_that_truncates_fails_and_one_that_rounds_passes(dtype, mask):
    def stored(mask):
        def rope(x, positions, config):
            bits = plain(x.float(), positions, config).view(torch.int32)
            return (bits & mask).view(torch.float32).to(x.dtype)

        return check(ropespec.kernel(rope, dtypes=(dtype,), max_tokens=100))

    assert stored(-1).verdict == "pass"
    assert ids(stored(mask)) == ["rotation-precision-and-dtype.biased"]
