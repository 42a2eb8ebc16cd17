"""The positions of a case's tokens, in every form in which a kernel may be told of them."""

from dataclasses import dataclass, replace

import numpy as np

from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Arrays, Floats, Integers
from ropespec.spec.rotation import p
from ropespec.spec.storage.layout import CONSECUTIVE, boundary, offset, token


@dataclass(frozen=True)
class Tokens:
    """Positions are [batch, token], after a leading axis if there are several. Packed sequences
    share one batch row."""

    batch: int
    positions: Floats
    key_positions: Floats
    old_positions: Floats
    offsets: Integers  # for each sequence
    lengths: Integers


def tokens_of(case: Case) -> Tokens:
    call, probe, axes = case.call, case.probe, case.rope.axes
    packed = call.layout == "thd"
    if call.shared_table or (packed and call.scope == "attention" and not call.takes("cu_seqlens")):
        probe = replace(probe, batch=1)
    lengths = np.full(probe.batch, probe.tokens)
    if packed and probe.tokens:
        lengths -= np.arange(probe.batch) * 5 % probe.tokens

    def draw(name: str, probe: Probe) -> Floats:
        seed = f"{case.id}/{name}"
        if not axes:
            return _rows(seed, probe, case)
        # Only text has equal axes, and it hides every confusion of them.
        spread = replace(probe, positions="scattered") if probe.positions == "prefill" else probe
        count = len(axes.pairs(case.rope.rotary_dim))
        return np.stack([_rows(f"{seed}/{a}", spread if a else probe, case) for a in range(count)])

    def pack(rows: Floats) -> Floats:
        if not packed or probe.cached:
            return rows
        return rows[..., np.arange(probe.tokens) < lengths[:, None]][..., None, :]

    keys = draw("positions", probe)
    queries = keys[..., probe.cached :]
    if probe.cached and probe.positions == "scattered":
        keys = draws.shuffled(f"{case.id}/order", keys.astype(np.int64)).astype(np.float64)
    old = draw("old_positions", replace(probe, positions="scattered"))[..., ::-1]
    offsets = np.zeros(probe.batch) if axes or not probe.tokens else queries[:, 0]
    if packed and probe.batch > 1:  # an empty sequence, between two that are not
        offsets, with_empty = np.insert(offsets, 1, 0), np.insert(lengths, 1, 0)
    else:
        with_empty = lengths
    batch = 1 if packed else case.probe.batch
    return Tokens(batch, pack(queries), pack(keys), pack(old), offsets.astype(np.int64), with_empty)


def _rows(seed: str, probe: Probe, case: Case) -> Floats:
    """[batch, cached + tokens] positions below the reach, the largest just below it."""
    rows = _ending_at_reach(seed, probe, case)
    if probe.positions != "inner":
        return rows
    # The largest moves to a row that changes with the reach, and if it may, to the second token.
    ordered = case.call.consecutive or case.call.scope == "attention"
    return np.roll(rows, (probe.reach + 1, 0 if ordered else 2), (0, 1))


def _ending_at_reach(seed: str, probe: Probe, case: Case) -> Floats:
    """The largest position is the first row's last."""
    call, reach = case.call, probe.reach
    shape = (probe.batch, probe.cached + probe.tokens)
    if probe.positions == "prefill" or call.from_zero or 0 in shape:
        return _counting(np.zeros(probe.batch, np.int64), shape[1])
    if probe.positions == "tree":  # sorted, from 0 to the last row's index, but with repeats
        tree = np.sort(draws.below(seed, shape, shape[1]))
        tree[:, :2], tree[:, -1] = 0, shape[1] - 1
        return tree.astype(np.float64)
    drawn = _edges(seed, shape, reach) if probe.positions == "edges" else _odd(seed, shape, reach)
    if call.consecutive or probe.positions == "runs":
        starts = np.clip(drawn[:, 0] - shape[1] // 2, 0, reach - shape[1])
        starts[0] = reach - shape[1]
        return _counting(starts, shape[1])
    if call.scope == "attention":
        drawn = np.sort(drawn % (reach - shape[1] + 1)) + np.arange(shape[1])
    drawn[0, -1] = reach - 1
    if call.real_positions:
        # Multiples of 1/256, some of them negative, which a float32 holds exactly.
        fractions = draws.below(f"{seed}/fraction", shape, 256) / 256
        real: Floats = np.where(drawn % 3 == 1, -drawn, drawn) - fractions
        real[0, -1] = reach - 1
        return real
    return drawn.astype(np.float64)


def _counting(starts: Integers, count: int) -> Floats:
    known = {offset: starts[:, None], token: np.arange(count), boundary: 0}
    positions: Floats = Arrays([CONSECUTIVE], known)(p)
    return positions


def _odd(seed: str, shape: tuple[int, int], reach: int) -> Integers:
    return (draws.below(seed, shape, reach) | 1).clip(0, reach - 1)


def _edges(seed: str, shape: tuple[int, int], reach: int) -> Integers:
    """2^k - 1, 2^k and 2^k + 1, then odd positions: powers of two alone hide rounding."""
    edges = {2**k + step for k in range(reach.bit_length()) for step in (-1, 0, 1)}
    chosen = draws.shuffled(f"{seed}/edges", np.array(sorted(e for e in edges if e < reach)))
    positions = _odd(seed, shape, reach).ravel()
    # The slot for the last position is kept free.
    slots = draws.shuffled(f"{seed}/slots", np.delete(np.arange(positions.size), shape[1] - 1))
    count = min(len(chosen), len(slots))
    positions[slots[:count]] = chosen[:count]
    return positions.reshape(shape)
