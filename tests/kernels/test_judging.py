"""Subtle faults fail, and each finding says what is wrong and where."""

import numpy as np
import pytest
import torch
from recipes import angles, frequencies, over_heads, rotate, tables, turn

import ropespec
from ropespec import Rope


def with_angles(x, theta):
    return turn(x, over_heads(theta.cos()), over_heads(theta.sin()))


def last_pair_still(x, positions, config):
    theta = angles(positions, config)[0]
    theta[..., -1] = 0
    return with_angles(x, theta)


def narrow(tensor, x):
    """Through the other 16-bit format, or through float16 for float32 data."""
    return tensor.to(torch.bfloat16 if x.dtype == torch.float16 else torch.float16).to(tensor.dtype)


SUBTLE = {
    "base-off-by-0.01%": lambda x, p, c: rotate(
        x, p, {**c, "rope_theta": c["rope_theta"] * 1.0001}
    ),
    "float16-frequencies": lambda x, p, c: with_angles(
        x, p[..., None] * frequencies(c, 0)[0].half().float()
    ),
    "bfloat16-positions": lambda x, p, c: rotate(x, p.bfloat16(), c),
    "float16-positions": lambda x, p, c: rotate(x, p.half().clamp(max=65504), c),
    "off-by-one": lambda x, p, c: rotate(x, p + 1, c),
    "off-by-one-far-out": lambda x, p, c: rotate(x, p + (p > 2**19), c),
    "wraps-at-2^16": lambda x, p, c: rotate(x, p % 2**16, c),
    "wraps-at-2^20": lambda x, p, c: rotate(x, p % 2**20, c),
    "one-pair-still": last_pair_still,
    "narrow-table": lambda x, p, c: turn(x, *(narrow(over_heads(t), x) for t in tables(p, c))),
    "narrow-data": lambda x, p, c: rotate(narrow(x, x), p, c),
    "first-row-for-all": lambda x, p, c: rotate(x, p[:1], c),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("fault", SUBTLE)
def test_subtle_faults_fail_in_each_dtype_alone(fault, dtype):
    @ropespec.kernel(dtypes=[dtype])
    def kernel(x, positions, config):
        return SUBTLE[fault](x, positions, config)

    probes = ("d128/far", "d128/basis", "d128/huge")
    assert any(ropespec.check(kernel, select=probe).verdict == "fail" for probe in probes)


def only_finding(function, select="d128/prefill/*/float32", **options):
    (finding,) = ropespec.check(ropespec.kernel(**options)(function), select=select).findings
    return finding


def test_the_worst_element_is_named_in_the_kernels_own_layout():
    def kernel(x, positions, config):
        result = rotate(x, positions, config, "sbhd")
        result[0, 0, 0, 0] += 1e-3
        result[7, 1, 2, 70] += 1
        return result

    element = only_finding(kernel, layout="sbhd").violation.element
    assert (element.index, element.position, element.pair) == ((7, 1, 2, 70), (7,), 6)
    assert element.got - element.expected == pytest.approx(1, abs=1e-5)
    assert element.ratio == pytest.approx(1 / element.budget, rel=1e-4)


def test_a_wrong_key_is_placed_in_the_key_though_it_is_judged_beside_the_query():
    def kernel(q, k, positions, config):
        q, k = rotate(q, positions, config), rotate(k, positions, config)
        sizes.append(q.numel() + k.numel())
        k[1, 0, 3, 5] += error
        return q, k

    sizes, error = [], 0
    assert only_finding(kernel).elements == sizes[0]
    error = 1
    element = only_finding(kernel).violation.element
    assert (element.output, element.index) == ("k", (1, 0, 3, 5))


def test_arguments_are_aligned_as_torch_aligns_them():
    def kernel(x, positions, config):
        assert x.data_ptr() % 64 == positions.data_ptr() % 64 == 0
        return rotate(x, positions, config)

    assert ropespec.check(ropespec.kernel(kernel), select="prefill")


def test_the_norm_bites_where_the_phase_is_lost():
    rope, x, positions = Rope(2), torch.ones(1, 1, 1, 2), torch.tensor([[2**17 + 1]])
    with pytest.raises(AssertionError, match=r"budget\.norm"):
        ropespec.assert_conforms(rotate(x, positions, rope.to_config()) * 1.001, x, positions, rope)


def test_untouched_channels_must_be_exact():
    def kernel(x, positions, config):
        result = rotate(x, positions, config)
        result[..., -1] = torch.nextafter(result[..., -1], torch.tensor(2.0))
        return result

    finding = only_finding(kernel, "d64-r16/prefill/*/float32", partial=True)
    assert finding.violation.clause == "window.leading"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y.double(), "x is float64, not float32"),
        (lambda y: y[None], "x has shape [1, 2, 6, 11, 128]"),
        (lambda y: (y, y), "expected a tensor for x"),
        (lambda y: None, "got: NoneType"),
        (lambda y: y * torch.nan, "outside its budget"),
    ],
)
def test_a_result_of_the_wrong_kind(spoil, message):
    finding = only_finding(lambda x, positions, config: spoil(rotate(x, positions, config)))
    assert finding.status == "fail" and message in finding.message


def test_arguments_and_their_surroundings_stay_as_they_were():
    def overwrites(x, positions, config):
        return x.copy_(rotate(x, positions, config))

    def counts_on(x, positions, config):
        result = rotate(x, positions, config)
        positions += 1
        return result

    def overruns(x, positions, config):
        x.as_strided((1,), (1,), x.storage_offset() + x.numel()).zero_()
        return rotate(x, positions, config)

    assert "changed its argument x" in only_finding(overwrites).message
    assert only_finding(overwrites, inplace=True).status == "pass"
    assert "changed its argument positions" in only_finding(counts_on, inplace=True).message
    assert "wrote outside x" in only_finding(overruns, inplace=True).message


def test_unwritten_output_cannot_hide_in_recycled_memory():
    def kernel(x, positions, config):
        result = torch.empty_like(x)
        result[:, :, 1:] = rotate(x, positions, config)[:, :, 1:]
        return result

    assert np.isnan(only_finding(kernel).violation.element.got)
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_call_is_repeated():
    calls = []

    def kernel(x, positions, config):
        calls.append(None)
        return rotate(x, positions + len(calls) - 1, config)

    assert "when the call was repeated" in only_finding(kernel).message


def test_a_kernel_that_raises_is_a_finding():
    def kernel(x, positions, config):
        raise KeyError("no such table")

    finding = only_finding(kernel)
    assert finding.status == "crash"
    assert "KeyError: 'no such table' (test_judging.py, line" in finding.message


def test_declining_is_never_a_pass():
    @ropespec.kernel
    def kernel(x, positions, config):
        if x.numel():
            raise ropespec.Unsupported("only empty calls")
        return x

    report = ropespec.check(kernel, select="d128")
    assert (report.verdict, report.grade, bool(report)) == ("undecided", None, False)


def test_assert_conforms_names_the_element_in_a_large_tensor():
    rope, positions = Rope(64), torch.arange(3000).view(2, -1)
    x = torch.randn(2, 1500, 3, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    result = rotate(x, positions, rope.to_config(), "bshd")
    ropespec.assert_conforms(result, x, positions, rope, layout="bshd")
    result[1, 1234, 2, 5] += 1
    with pytest.raises(AssertionError, match=r"actual\[1, 1234, 2, 5\] at position 2734, pair 5"):
        ropespec.assert_conforms(result, x, positions, rope, layout="bshd")
    with pytest.raises(AssertionError, match="the result is float32"):
        ropespec.assert_conforms(result.float(), x, positions, rope, layout="bshd")


def test_assert_conforms_warns_when_it_can_say_little():
    x = np.ones((1, 1, 1, 2), np.float32)
    with pytest.warns(UserWarning, match="too wide to say much"):
        ropespec.assert_conforms(x, x, [2**30], Rope(2))


@pytest.mark.parametrize(
    ("x", "positions", "cause"),
    [
        (np.ones((2, 3, 4)), [0, 1, 2], "layout bhsd has 4 axes"),
        (np.ones((1, 2, 3, 6)), [0, 1, 2], "head_dim is 4"),
        (np.ones((1, 2, 3, 4)), [0, 1], r"must be \[1, 3\] or \[3\]"),
        (np.ones((1, 2, 3, 4)), [0, 1, 2**31 + 1], r"from -2\^31 to 2\^31"),
        (np.ones((1, 2, 3, 4)), [0, 1, np.nan], "must be finite"),
        (np.ones((1, 2, 3, 4)), ["a", "b", "c"], "must hold real numbers"),
        (np.ones((1, 2, 3, 4), int), [0, 1, 2], "dtype of x"),
        (np.full((1, 2, 3, 4), 60000, np.float16), [0, 1, 2], "overflows float16"),
    ],
)
def test_bad_tensors_are_refused_by_name(x, positions, cause):
    with pytest.raises(ValueError, match=cause):
        ropespec.assert_conforms(x, x, positions, Rope(4))


@pytest.mark.parametrize("scaling", ["dynamic", "longrope"])
@pytest.mark.parametrize("where", [np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]], ids=str)
def test_a_length_taken_from_some_of_the_tokens_fails(scaling, where):
    def kernel(positions, config):
        omega, amplitude = frequencies(config, int(positions[where].max()) + 1)
        angles = positions[..., None] * omega
        return angles.cos() * amplitude, angles.sin() * amplitude

    declared = ropespec.kernel(scalings=[scaling], partial=True)(kernel)
    assert ropespec.check(declared, select="partial/length-*").verdict == "fail"


def counted_from(start):
    return lambda positions: start(positions) + torch.arange(positions.shape[1])


SHORTCUTS = {
    "chunk": (lambda p: (p.diff() == 1).all(), counted_from(lambda p: 0 * p)),
    "tree": (
        lambda p: (p[:, -1] - p[:, 0] == p.shape[1] - 1).all(),
        counted_from(lambda p: p[:, :1]),
    ),
    "aligned": (lambda p: p.shape[1] % 16 == 0, lambda p: p + 1),
}


@pytest.mark.parametrize("probe", SHORTCUTS)
def test_a_shortcut_that_is_seldom_taken_fails(probe):
    taken, instead = SHORTCUTS[probe]

    def kernel(x, positions, config):
        return rotate(x, instead(positions) if taken(positions) else positions, config)

    assert only_finding(kernel).status == "pass"
    assert only_finding(kernel, f"d128/{probe}/*/float32").status == "fail"


@pytest.mark.parametrize(("kept", "verdict"), [(torch.clone, "pass"), (torch.detach, "fail")])
def test_a_cache_must_survive_positions_that_are_overwritten(kept, verdict):
    @ropespec.kernel
    class Cached:
        def __init__(self, config):
            self.config, self.seen = config, torch.zeros(0)

        def forward(self, positions):
            if not torch.equal(self.seen, positions):
                self.seen, self.table = kept(positions), tables(positions, self.config)
            return self.table

    assert ropespec.check(Cached, select="d8/stale-positions")
    assert ropespec.check(Cached, select="d8/overwritten", thorough=True).verdict == verdict


def test_a_cache_that_forgets_the_width_fails():
    by_base = {}

    def kernel(x, positions, config):
        omega = by_base.setdefault(config["rope_theta"], frequencies(config, 0)[0])
        return with_angles(x, positions[..., None] * omega[: x.shape[-1] // 2])

    assert only_finding(kernel, "d128/stale-width").message.startswith("call 2 of 3")
