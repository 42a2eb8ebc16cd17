"""Draws the positions of a case's tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ropespec.oracle.arguments import consecutive
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.grids import grids_of
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.grids import grid_positions
from ropespec.spec.call.strides import Strides


@dataclass(frozen=True)
class Tokens:
    """These are the fields of `Inputs` with the same names."""

    positions: Mapping[str, Floats]
    lengths: Integers | None
    grids: Integers | None = None


def tokens_of(case: Case) -> Tokens:
    signature, probe, axes = case.signature, case.probe, case.rope.axes
    packed, has_bounds = signature.packed, signature.takes("cu_seqlens")
    # Without their boundaries, attention would run from one packed sequence into the next.
    if signature.shared_table or (packed and signature.scope.mixes_tokens and not has_bounds):
        probe = replace(probe, batch=1)
    if signature.takes("grid"):
        grids = grids_of(case, probe.batch)
        return Tokens({"positions": grid_positions(grids, signature.merge, packed)}, None, grids)
    lengths = np.full(probe.batch, probe.tokens)
    if probe.lengths:
        lengths = np.array(probe.lengths)
    elif packed and probe.tokens:
        lengths -= np.arange(probe.batch) * 5 % probe.tokens
    lengths += -lengths % probe.multiple

    def draw(name: str, probe: Probe) -> Floats:
        seed = f"{case.id}/{name}"
        if not axes:
            return _rows(seed, probe, case)
        # Only text has equal axes, and it hides every confusion of them.
        spread = replace(probe, positions="scattered") if probe.positions == "prefill" else probe
        count = len(axes.pairs(case.rope.rotary_dim))
        drawn = [min(probe.equal_axes) if a in probe.equal_axes else a for a in range(count)]
        return np.stack([_rows(f"{seed}/{a}", spread if a else probe, case) for a in drawn])

    def pack(rows: Floats) -> Floats:
        if not packed or probe.cached:
            return rows
        return rows[..., np.arange(probe.tokens) < lengths[:, None]][..., None, :]

    keys = draw("positions", probe)
    if expanded := Strides.EXPANDED in dict(probe.conditions.others).values():
        keys[...] = keys.reshape(-1, keys.shape[-1])[0]
    first = probe.cached // 2 if probe.positions == "early" else probe.cached
    positions = {"positions": pack(keys[..., first : first + probe.tokens])}
    if signature.takes("k_positions"):
        if probe.cached and probe.positions == "scattered":
            keys = draws.shuffled(f"{case.id}/order", keys.astype(np.int64)).astype(np.float64)
        positions["k_positions"] = pack(keys[..., ::-1] if probe.positions == "reversed" else keys)
    if signature.takes("old_positions"):
        old = draw("old_positions", replace(probe, positions="scattered"))[..., ::-1]
        moves = "rolled" if expanded else probe.moves
        positions["old_positions"] = pack(old if moves == "scattered" else _moved(keys, moves))
    if has_bounds and probe.batch > 1 and not probe.lengths:
        lengths = np.insert(lengths, 1, 0)  # an empty sequence, between two that are not
    return Tokens(positions, lengths if has_bounds else None)


def _moved(new: Floats, moves: str) -> Floats:
    """Old positions from which the moves cancel, are all equal, or spare the first tokens."""
    if moves == "rolled":
        return np.roll(new, 3, -1)
    kept = new.shape[-1] // 2 if moves == "tail" else 0
    old: Floats = new - new.min() * (np.arange(new.shape[-1]) >= kept)
    return old


def _rows(seed: str, probe: Probe, case: Case) -> Floats:
    """[batch, cached + tokens] positions below the reach, the largest just below it."""
    rows = _ending_at_reach(seed, probe, case)
    if probe.positions != "inner":
        return rows
    # The largest moves to a row that changes with the reach, and if it may, to the second token.
    ordered = case.signature.consecutive or case.signature.scope.mixes_tokens
    return np.roll(rows, (probe.reach + 1, 0 if ordered else 2), (0, 1))


def _ending_at_reach(seed: str, probe: Probe, case: Case) -> Floats:
    """The largest position is the first row's last."""
    signature, reach = case.signature, probe.reach
    shape = (probe.batch, probe.cached + probe.tokens)
    if probe.positions == "prefill" or signature.from_zero or 0 in shape:
        return consecutive(np.zeros(probe.batch), shape[1], None)
    if probe.positions == "tree":  # sorted, from 0 to the last row's index, but with repeats
        tree = np.sort(draws.below(seed, shape, shape[1]))
        tree[:, :2], tree[:, -1] = 0, shape[1] - 1
        return tree.astype(np.float64)
    drawn = _edges(seed, shape, reach) if probe.positions == "edges" else _odd(seed, shape, reach)
    if signature.consecutive or probe.positions == "runs":
        starts = np.clip(drawn[:, 0] - shape[1] // 2, 0, reach - shape[1])
        starts[0] = reach - shape[1]
        return consecutive(starts, shape[1], None)
    if signature.scope.mixes_tokens:
        drawn = np.sort(drawn % (reach - shape[1] + 1)) + np.arange(shape[1])
    drawn[0, -1] = reach - 1
    if signature.real_positions:
        # Multiples of 1/256, some of them negative, which a float32 holds exactly.
        fractions = draws.below(f"{seed}/fraction", shape, 256) / 256
        real: Floats = np.where(drawn % 3 == 1, -drawn, drawn) - fractions
        real[0, -1] = reach - 1
        return real
    return drawn.astype(np.float64)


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
