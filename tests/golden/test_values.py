"""The stored numbers, against mpmath and against onnxruntime. Both see only the files."""

from fractions import Fraction

import exact
import ml_dtypes
import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from golden.files import CORE, bhsd, cases, generate, part, passes, tensors
from mpmath import mpf

from ropespec.oracle.golden.selection import core_cases
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.vector import vector_of
from ropespec.spec.precision import FLOAT64


def nearest(value, dtype):
    """Correct rounding, in exact arithmetic."""
    info = ml_dtypes.finfo(dtype)
    sign, mantissa, exponent, bits = mpf(value)._mpf_
    step = Fraction(2) ** (max(exponent + bits - 1, info.minexp) - info.nmant)
    return (-1) ** sign * float(round(int(mantissa) * Fraction(2) ** exponent / step) * step)


class Recomputed:
    """One stored case in mpmath. Each method gives the channels at [row, head, token]."""

    def __init__(self, case, stored):
        self.case, self.stored, self.config = case, stored, case["config"]
        self.length = int(stored["positions"].max()) + 1 if "positions" in stored else 0

    def position(self, row, token, name="positions"):
        places = self.stored.get(name, self.stored["positions"])
        packed = self.case["layout"] == "thd"
        return places[..., token] if packed else places[..., row % places.shape[-2], token]

    def head(self, name, *at):
        return bhsd(self.stored[name], self.case["layout"])[at]

    def rotate(self, result, row, head, token):
        name, role = ("k", "key") if result == "k" else ("x", "query")
        data, position = self.head(name, row, head, token), self.position(row, token)
        return exact.rotated(self.config, data, position, self.length, role)

    def shift(self, result, row, head, token):
        move = self.position(row, token) - self.position(row, token, "old_positions")
        data = self.head("x", row, head, token)
        turned = exact.rotated(self.config, data, move, self.length)
        window = {c for pair in self._pairs("rope_interleave") for c in pair}
        gain = exact.amplitude(self.config)
        return [value / gain if c in window else value for c, value in enumerate(turned)]

    def table(self, result, row, head, token):
        at, pairs = self.position(row, token), self.config["rotary_dim"] // 2
        entries = [exact.entry(self.config, pair, at, self.length) for pair in range(pairs)]
        served = {
            "compact": range(pairs),
            "tiled": np.tile(range(pairs), 2),
            "repeated": np.repeat(range(pairs), 2),
        }
        return [entries[pair][result == "sin"] for pair in served[self.case["table"]]]

    def _pairs(self, key):
        width, config = self.config["rotary_dim"], self.config
        start = config["head_dim"] - width if config.get("rope_window") == "trailing" else 0
        window = np.arange(start, start + width)
        return window.reshape(-1, 2) if config.get(key) else window.reshape(2, -1).T

    def _given(self, row, token):
        def line(name):
            table = self.stored[name]
            if {"positions", "offsets"} & set(self.case["inputs"]):
                return table[self.position(row, token)]
            return table[token] if self.case["layout"] == "thd" else table[row % len(table), token]

        pairs = self.config["rotary_dim"] // 2
        columns = slice(None, None, 2) if self.case["table"] == "repeated" else slice(pairs)
        if "cos_sin" in self.stored:
            return [mpmath.mpc(*map(float, e)) for e in line("cos_sin").reshape(2, -1).T]
        if "angles" in self.stored:
            return [mpmath.expj(float(angle)) for angle in line("angles")[columns]]
        both = line("freqs_cis") if "freqs_cis" in self.stored else np.c_[line("cos"), line("sin")]
        return [mpmath.mpc(*map(float, entry)) for entry in both[columns]]

    def apply(self, result, row, head, token):
        data = [mpf(float(value)) for value in self.head("x", row, head, token)]
        read, out = self._pairs("rope_interleave"), list(data)
        written = self._pairs(None) if self.config.get("rope_output") else read
        for (a, b), (c, d), turn in zip(read, written, self._given(row, token), strict=True):
            turn = turn.conjugate() if self.config.get("rope_direction") else turn
            product = mpmath.mpc(data[a], data[b]) * turn
            out[c], out[d] = product.real, product.imag
        return out

    def attention(self, result, row, head, token):
        heads, values = (bhsd(self.stored[n], self.case["layout"]) for n in "qv")
        heads, (_, key_heads, keys, width) = heads.shape[1], values.shape
        group, at = head // (heads // key_heads), int(self.position(row, token))
        query = exact.rotated(self.config, self.head("q", row, head, token), at, self.length)
        sequence = np.searchsorted(self.stored.get("cu_seqlens", [0]), range(keys), "right")
        masses = {}
        for k in range(keys):
            there = int(self.position(row, k, "k_positions"))
            if there <= at and sequence[k] == sequence[token]:
                data = self.head("k", row, group, k)
                key = exact.rotated(self.config, data, there, self.length, "key")
                bias = -slopes(heads)[head] * (at - there) if self.config.get("alibi") else 0
                masses[k] = mpmath.exp(mpmath.fdot(query, key) / mpmath.sqrt(width) + bias)
        total = sum(masses.values())
        return [
            sum(mass * float(values[row, group, k, c]) for k, mass in masses.items()) / total
            for c in range(width)
        ]

    def permute(self, result, row, head, token):
        start, channel = token - token % self.config["head_dim"], token % self.config["head_dim"]
        source, target = self._pairs("rope_interleave"), self._pairs("head_dim")
        if self.config["rope_interleave"]:
            target = self._pairs(None)
        came_from = dict(zip(target.ravel(), source.ravel(), strict=True)).get(channel, channel)
        return [mpf(float(value)) for value in self.stored[result][start + came_from]]


def slopes(heads):
    if heads & (heads - 1) == 0:
        return [mpf(2) ** (mpf(-8 * (h + 1)) / heads) for h in range(heads)]
    lower = 1 << heads.bit_length() - 1
    return slopes(lower) + slopes(2 * lower)[::2][: heads - lower]


def recompute(case, folder, samples):
    stored, random = tensors(case, folder), np.random.default_rng(0)
    rows = "td" if case["layout"] == "thd" else "bsd"
    axes = {"table": rows, "permute": "td"}.get(case["scope"], case["layout"])
    for result in case["outputs"]:
        expected, rounded = (bhsd(part(stored, result, n), axes) for n in ("expected", "rounded"))
        assert (expected.dtype.name, rounded.dtype.name) == ("float64", case["dtype"])
        assert passes(stored, part(stored, result, "rounded"), result), case["id"]
        # Scores carry the table's error into attention's output, enlarged by the exponential.
        digits = 1e-13 if case["scope"] == "attention" else 4e-15
        for at in random.integers(expected.shape[:3], size=(samples, 3)).tolist():
            with mpmath.workdps(60):
                true = getattr(Recomputed(case, stored), case["scope"])(result, *at)
                error = max(abs(t - e) for t, e in zip(true, expected[*at].tolist(), strict=True))
                assert error <= digits * max(map(abs, true)), (case["id"], at)
                correct = [nearest(value, rounded.dtype) for value in true]
            assert rounded[*at].astype(np.float64).tolist() == correct, (case["id"], at)


@pytest.mark.parametrize("case", cases(), ids=lambda case: case["id"])
def test_mpmath_agrees_with_the_core_set(case):
    recompute(case, CORE, samples=4)


@pytest.mark.slow
def test_mpmath_agrees_with_the_standard_set(tmp_path):
    for case in cases(generate(tmp_path)):
        recompute(case, tmp_path, samples=3)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param("bhsd-half", marks=pytest.mark.slow),
        "bhsd-half-alibi",
        "bhsd-half-xpos",
        "thd-half-*",
    ],
)
def test_attention_is_rounded_from_the_true_value(form):
    """In float64 nearly every element is in doubt, so this is the path through Arb."""
    [case] = [case for case in core_cases() if case.matches(f"attention/*/gaps/{form}/float32")]
    [stored] = cases(id=case.id)
    attended = vector_of(case).outputs[0].reference
    wide = Attended(attended.queries, attended.keys, attended.values, FLOAT64, attended.sequence)
    rounded, recomputed = wide.rounded(), Recomputed(stored, tensors(stored))
    assert (rounded != wide.value).any()
    with mpmath.workdps(60):
        for at in list(np.ndindex(rounded.shape[:3]))[::5]:
            true = recomputed.attention("y", *at)
            assert rounded[at].tolist() == [nearest(value, np.float64) for value in true]


def rotary_embedding(case, stored, interleaved):
    """The operator takes bhsd data, and a compact table for each token or a cache with ids."""
    x, width = bhsd(stored["x"], case["layout"]), case["config"]["rotary_dim"]
    feeds = {"x": np.ascontiguousarray(x), "cos": stored["cos"], "sin": stored["sin"]}
    if "offsets" in case["inputs"]:
        feeds["ids"] = stored["positions"]
    else:
        feeds |= {n: feeds[n].repeat(len(x) // len(feeds[n]), 0) for n in ("cos", "sin")}
    helper = onnx.helper
    node = helper.make_node(
        "RotaryEmbedding", list(feeds), ["y"], interleaved=interleaved, rotary_embedding_dim=width
    )
    x_info, *others = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
        for name, t in feeds.items()
    )
    y_info = helper.make_value_info("y", x_info.type)
    graph = helper.make_graph([node], "rope", [x_info, *others], [y_info])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    [y] = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return y.transpose(["bhsd".index(letter) for letter in case["layout"]])


@pytest.mark.slow
def test_onnxruntime_passes_and_fails_with_the_wrong_pairing(tmp_path):
    ran = set()
    folder = generate(tmp_path, "-k", "apply/*/float[13]?")
    for case in cases(folder, variant="plain", table="compact"):
        stored = tensors(case, folder)
        if "cos" in stored and stored["cos"].dtype == stored["x"].dtype:
            interleaved = int(case["pairing"] == "interleaved")
            assert passes(stored, rotary_embedding(case, stored, interleaved)), case["id"]
            assert not passes(stored, rotary_embedding(case, stored, 1 - interleaved)), case["id"]
            ran.add((case["pairing"], case["dtype"], "offsets" in stored))
    assert len(ran) == 8
