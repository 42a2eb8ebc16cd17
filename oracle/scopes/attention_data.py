"""Draws attention's queries, keys and values, and the gradient that is sent back.

The budget adds the worst case over a head's channels, while the scores of dense random data
mostly cancel. In 16 bits the budget then hides all but gross faults. So `sharp` and `mild` data
have one active pair in each head, where nothing cancels, and one-hot values, which make each
channel of the output one key's weight.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.data import draw_data
from ropespec.oracle.evaluate.arrays import Arrays, Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.references.attention_sample import is_sampled
from ropespec.oracle.rounding import numpy_dtype, round_to
from ropespec.spec.attention import SCORE, scale
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import FLOAT32
from ropespec.spec.rope import Rope

Shape = tuple[int, ...]

# The largest score of one query after another. Those from 1 to 4 show a wrong scale best. exp
# overflows float16 past 11, and float32 past 88.
_SCORES = {
    "sharp": (1, 2, 4, 200, 3, 16, 64, -200),
    "mild": (1, 0.5, -1, 1.5, 0.75),
    "rising": (4,),
    "spike": (2, 2.5, 3, 3.5),
}
# One key's score after another, as a share of the largest.
_SHARES = (1, -1, 0.5, 0, -0.5, 0.875, -0.75)
# Of q.k before it is scaled. It leaves room in float16 for an amplitude of 2.5.
_LARGEST_PRODUCT = 2**13
# The other channels of a one-hot value. With 0, an exp that flushes to zero would fail.
_COLD = 2.0**-40


def draw_attention(case: Case, inputs: Inputs) -> Mapping[str, Floats]:
    probe, width = case.probe, case.rope.head_dim
    batch = 1 if case.signature.packed else probe.batch
    queries = batch, probe.heads, inputs.positions_of("q").shape[-1], width
    keys = batch, probe.kv_heads, inputs.positions_of("k").shape[-1], width
    large = is_sampled(queries, keys[2])
    # A large tensor is kept in the case's own dtype, which saves memory and a slow conversion.
    dtype = numpy_dtype(case.dtype if large else "float64")
    if probe.data in _SCORES:
        return _one_pair(case, probe.data, queries, keys, dtype)
    if not large or probe.data != "random":
        return {name: draw_data(case, inputs, name) for name in case.signature.data}
    if case.format.digits < FLOAT32.digits:  # the mean of many dense values is within the budget
        return _one_pair(case, "mild", queries, keys, dtype)
    shapes = {"q": queries, "k": keys, "v": keys}
    return {name: _overlapping(case, name, shape, dtype) for name, shape in shapes.items()}


def draw_sent_back(case: Case, attended: Attended) -> Floats:
    """In a large call only the sampled rows send anything, so the exact gradients are cheap."""
    shape, seed = attended.shape, f"{case.id}/output/upstream"
    dtype = numpy_dtype(case.dtype if attended.sample else "float64")
    if case.probe.conditions.gradient == Strides.BROADCAST:
        return np.broadcast_to(np.ones((), dtype), shape)
    if attended.sample is None:
        return round_to(draws.uniform(seed, shape), case.format)
    rows, sent = np.concatenate(attended.sample), np.zeros(shape, dtype)
    sent[tuple(rows.T)] = round_to(draws.uniform(seed, (len(rows), shape[3])), case.format)
    return sent


def softmax_scale(rope: Rope) -> float:
    return float(Arrays((SCORE, *rope.clauses()), rope.values())(scale))


def _one_pair(case: Case, kind: str, queries: Shape, keys: Shape, dtype: Any) -> dict[str, Floats]:
    batch, key_heads, count, width = keys
    sharing, tokens = queries[1] // key_heads, queries[2]
    channels = pairs_of(case.rope).read[0]
    # The last key head has the slowest pair. It hardly turns, so its scores are as intended, and
    # ALiBi biases them least. The others, and all of mild data, have pairs that do turn.
    place = np.arange(batch * key_heads)[::-1].reshape(batch, key_heads, 1)
    slow = (place == 0) & (kind != "mild")
    active = channels[np.where(slow, -1, place // 2 * 5 % len(channels))]

    def filled(name: str, shape: Shape, channel: NDArray[Any], sizes: Floats) -> Floats:
        jitter = 1 + draws.uniform(f"{case.id}/{name}", shape[:3]) / 32
        tensor = np.zeros(shape, dtype)
        np.put_along_axis(
            tensor, channel[..., None], round_to(sizes * jitter, case.format)[..., None], -1
        )
        return tensor

    turn = np.arange(batch * sharing * tokens).reshape(batch, sharing, tokens)
    scores = np.take(_SCORES[kind], np.tile(turn, (1, key_heads, 1)), mode="wrap")
    shares, hot = np.resize(_SHARES, count), np.arange(count)
    if kind == "rising":  # each part of a long cache has a maximum, and a channel, of its own
        shares, hot = (hot + 1) / count, hot * width // count
    # The budget is the same above a weight and below it, and a weight can grow by more than it can
    # shrink. One key among many with a score of 0 has room to grow.
    if kind == "spike":
        shares, hot = 1.0 * (hot == 0), np.minimum(hot, 1)
    unit = 1 / softmax_scale(case.rope)
    products = np.clip(scores * unit, -_LARGEST_PRODUCT, _LARGEST_PRODUCT)
    values = np.full(keys, round_to(np.array(_COLD), case.format).astype(dtype))
    np.put_along_axis(values, ((hot + 3 * place) % width)[..., None], 1, -1)
    return {
        "q": filled("q", queries, active.repeat(sharing, 1), products / math.sqrt(unit)),
        "k": filled("k", keys, active, shares * math.sqrt(unit)),
        "v": values,
    }


def _overlapping(case: Case, name: str, shape: Shape, dtype: Any) -> Floats:
    """Random data in which each head starts one token further into the same pool."""
    batch, heads, tokens, width = shape
    pool = draws.uniform(f"{case.id}/{name}", (batch * heads + tokens - 1, width))
    windows = sliding_window_view(round_to(pool, case.format).astype(dtype), tokens, 0)
    return windows.swapaxes(1, 2).reshape(shape)
