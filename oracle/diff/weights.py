"""Checks that each rotated channel of q and k has the same row of weights in both models.

Quantisation, or a scale folded in, changes every number. So rows are not held to be equal. They are
compared by direction, and a row is misplaced only if it plainly is some other row of its head.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ropespec.oracle.diff.projections import ModelWeights, Projection, Slot
from ropespec.oracle.diff.result import Difference, spans
from ropespec.oracle.diff.rotations import sees_whole_head
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.geometry import pairs_of
from ropespec.spec.config import Layer
from ropespec.spec.rope import Rope

# These many columns tell one row from another, and bound the reading for a large model.
COLUMNS = 1024
# Between rows of length 1. Unrelated ones are about 1.41 apart. Two-bit quantisation gives 0.3.
_ALIKE = 0.7

IN_PLACE, UNRELATED = "in-place", "unrelated"
_CAUSES = {
    "unpermuted-weights": "the rows of q and k are in the same order in both, although {change}",
    "needless-permutation": "the rows of q and k were permuted, although the pairing is the same",
    "inverse-permutation": "the rows of q and k were permuted the wrong way round",
    "double-permutation": "the rows of q and k were permuted twice",
    "wrong-permutation": "the rows of q and k are in another order than the pairing needs, as "
    "when they are permuted for the wrong number of heads, or the wrong rotated width",
}


@dataclass(frozen=True)
class Channels:
    """How one head's channels in A correspond to those in B."""

    a: Rope
    b: Rope
    heads: tuple[int | None, ...]

    @classmethod
    def between(cls, a: Layer, b: Layer) -> "Channels":
        whole = a.rope if sees_whole_head(a) else b.rope

        def bare(layer: Layer) -> Rope:
            rope, shape = layer.rope, layer.rope if sees_whole_head(layer) else whole
            return Rope(
                shape.head_dim,
                pairing=rope.pairing,
                rotary_dim=rope.rotary_dim,
                window=shape.window if rope.rotary_dim < shape.head_dim else "leading",
                direction=rope.direction,
            )

        return cls(bare(a), bare(b), (a.heads, a.kv_heads, b.heads, b.kv_heads))

    @property
    def comparable(self) -> bool:
        return (self.a.head_dim, self.a.rotary_dim) == (self.b.head_dim, self.b.rotary_dim)

    @property
    def changes(self) -> dict[str, str]:
        """The conventions that differ, and that permuted weights can make up for."""
        if (self.sources == np.arange(self.a.head_dim)).all():
            return {}
        return {
            name: f"the {name} is {getattr(self.a, name)} in A and {getattr(self.b, name)} in B"
            for name in ("pairing", "window", "direction")
            if getattr(self.a, name) != getattr(self.b, name)
        }

    @property
    def sources(self) -> Integers:
        """For each channel of B, the channel of A whose row it must have."""
        ours, theirs, every = (
            pairs_of(self.a).read,
            pairs_of(self.b).read,
            np.arange(self.a.head_dim),
        )
        sources = every.copy()
        # To turn a pair the other way is to turn it with its two channels exchanged.
        sources[theirs] = ours if self.a.direction == self.b.direction else ours[::-1]
        sources[np.setdiff1d(every, theirs)] = np.setdiff1d(every, ours)
        return sources

    @property
    def mistakes(self) -> dict[str, list[Integers]]:
        """The orders that the usual mistakes give."""
        sources = self.sources
        if self.changes:
            return {
                "unpermuted-weights": [np.arange(len(sources))],
                "inverse-permutation": [np.argsort(sources)],
                "double-permutation": [sources[sources]],
            }
        other = "half" if self.b.pairing == "interleaved" else "interleaved"
        needless = replace(self, b=replace(self.b, pairing=other)).sources
        return {"needless-permutation": [needless, np.argsort(needless)]}

    def of_window(self) -> "Channels":
        a, b = (replace(rope, head_dim=rope.rotary_dim) for rope in (self.a, self.b))
        return replace(self, a=a, b=b)


@dataclass(frozen=True)
class _Heads:
    """A projection's rows, read one head at a time."""

    projection: Projection
    starts: Sequence[int]
    width: int

    def __iter__(self) -> Iterator[Floats]:
        tensor, rows = self.projection.tensor, self.projection.rows
        return (tensor.read(rows[start : start + self.width], COLUMNS) for start in self.starts)


@dataclass
class WeightsFound:
    """The tensors under each outcome: in place, unrelated, or the id of a mistake."""

    slots: dict[str, list[Slot]] = field(default_factory=lambda: defaultdict(list))
    pairs: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def differences(self, change: str) -> Iterator[Difference]:
        for mistake, cause in _CAUSES.items():
            if slots := self.slots.get(mistake):
                pairs = tuple(sorted(self.pairs[mistake]))
                what = f"rows are misplaced in {described(slots)}"
                yield Difference(mistake, cause.format(change=change), what, pairs, 1)

    @property
    def covers_q_and_k(self) -> bool:
        roles = {slot.role for slot in self.slots.get(IN_PLACE, ()) if slot.kind == "weight"}
        return "q" in roles and bool({"k", "latent"} & roles) and UNRELATED not in self.slots


def described(slots: Sequence[Slot]) -> str:
    layers = defaultdict(list)
    for slot in slots:
        layers[f"{slot.role} {slot.kind}"].append(slot.layer)
    return "; ".join(f"the {name} of layers {spans(found)}" for name, found in layers.items())


def compare_weights(a: ModelWeights, b: ModelWeights, options: Sequence[Channels]) -> WeightsFound:
    found = WeightsFound()
    for slot in sorted(a.projections.keys() & b.projections.keys()):
        outcome, pairs = _compare(slot, a.projections[slot], b.projections[slot], options)
        found.slots[outcome].append(slot)
        found.pairs[outcome] |= pairs
    return found


def _compare(
    slot: Slot, a: Projection, b: Projection, options: Sequence[Channels]
) -> tuple[str, set[int]]:
    rows, tensors = len(a.rows), (a.tensor, b.tensor)
    if (rows, a.tensor.columns) != (len(b.rows), b.tensor.columns) or not a.tensor.columns:
        return UNRELATED, set()
    channels = options[0].of_window() if slot.role == "latent" else _channels_for(rows, options)
    if not channels or rows < channels.a.head_dim or not all(t.encoding for t in tensors):
        return UNRELATED, set()
    width = channels.a.head_dim
    starts = [rows - width] if slot.role == "latent" else range(0, rows, width)
    ours, theirs = (_Heads(side, starts, width) for side in (a, b))
    try:
        if a.tensor.columns == 1:
            return _compare_vectors(channels, np.hstack([*ours]), np.hstack([*theirs]))
        return _compare_heads(channels, ours, theirs)
    except NotImplementedError:  # a type that the gguf package cannot decode
        return UNRELATED, set()


def _channels_for(rows: int, options: Sequence[Channels]) -> Channels | None:
    """The layer type whose heads give this many rows, or else the first whose width divides it."""
    fitting = [each for each in options if rows % each.a.head_dim == 0]
    exact = [each for each in fitting if rows // each.a.head_dim in (1, *each.heads)]
    return next(iter(exact or fitting), None)


def _pairs_with(channels: Channels, rows: Integers) -> set[int]:
    return set(np.flatnonzero(np.isin(pairs_of(channels.b).read, rows).any(0)).tolist())


def _compare_heads(channels: Channels, a: _Heads, b: _Heads) -> tuple[str, set[int]]:
    sources, rotated = channels.sources, pairs_of(channels.b).read.ravel()
    holders, mistakes = np.argsort(sources), channels.mistakes
    outcome, pairs = IN_PLACE, set()
    strays: list[tuple[int, Floats]] = []
    for ours, theirs in zip(a, b, strict=True):
        distances = _distances(ours, theirs)
        nearest = distances.argmin(1)[rotated]
        least, meant = distances[rotated, nearest], distances[rotated, sources[rotated]]
        # A head may hold the same row twice, so the one that should have matched must be far too.
        rival = np.minimum(meant, distances[holders[nearest], nearest])
        moved = (least < _ALIKE) & (2 * least < rival)
        if (least < _ALIKE).mean() < 1 / 4:  # another head altogether, or another model's
            outcome = UNRELATED if outcome == IN_PLACE else outcome
        elif moved.any():
            pairs |= _pairs_with(channels, rotated[moved])
            fitting = (
                mistake
                for mistake, orders in mistakes.items()
                if any((order[rotated] == nearest)[moved].mean() > 3 / 4 for order in orders)
            )
            outcome = outcome if outcome in _CAUSES else next(fitting, "wrong-permutation")
        else:
            lost = rotated[meant >= _ALIKE]
            strays += [(row, theirs[row].copy()) for row in lost[: a.width - len(strays)]]
            outcome = UNRELATED if outcome == IN_PLACE and 4 * len(lost) > len(meant) else outcome
    if strays and outcome not in _CAUSES:  # which may have come from other heads
        places, rows = map(np.array, zip(*strays, strict=True))
        found = 2 * np.min([_distances(ours, rows).min(1) for ours in a], 0) < _ALIKE
        if found.any():
            return "wrong-permutation", _pairs_with(channels, places[found])
    return outcome, pairs


def _distances(ours: Floats, theirs: Floats) -> Floats:
    """Between the directions of B's rows and A's. What float32 hides counts as no nearer."""
    a, b = (np.nan_to_num(rows, posinf=0, neginf=0) for rows in (ours, theirs))
    a, b = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300) for rows in (a, b))
    squares = np.square(b).sum(1)[:, None] + np.square(a).sum(1) - 2 * b @ a.T
    distances: Floats = np.sqrt(squares.clip(2.0**-40))
    return distances


def _compare_vectors(channels: Channels, ours: Floats, theirs: Floats) -> tuple[str, set[int]]:
    """A bias, or a norm's weight, with a column for each head. Converters add 1 to some norms."""
    rotated = pairs_of(channels.b).read.ravel()
    a, b = (np.nan_to_num(side, posinf=0, neginf=0) for side in (ours, theirs))
    a, b = a - a.mean(), b - b.mean()

    def misfit(order: Integers) -> float:
        return float(np.linalg.norm((a[order] - b)[rotated]))

    meant, spread = misfit(channels.sources), float(np.linalg.norm(b[rotated]))
    for mistake, orders in channels.mistakes.items():
        for order in orders:
            if 2 * misfit(order) < min(meant, spread):
                return mistake, _pairs_with(channels, np.flatnonzero(order != channels.sources))
    return IN_PLACE if 2 * meant <= spread + 2.0**-20 else UNRELATED, set()
