"""Mistakes in addressing: ignored strides, and parts of the result that are not written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ropespec.conformance.buffers import StridedView
from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate
from ropespec.conformance.diagnosis.mistake import (
    ROTATING,
    WITH_DATA,
    WITH_TOKENS,
    Clues,
    Family,
    Mistake,
)
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of, to_canonical
from ropespec.spec.rope import Rope

# What is found where nothing was written. The suite makes fresh memory read as NaN.
_LEFT = {"unrotated": None, "unwritten": np.nan, "zero": 0.0}
_AXES = ("batch rows", "heads", "tokens", "pairs")
_GRID = 65_535


def _is_strided(view: StridedView) -> bool:
    return not view.array.flags.c_contiguous


def _strided(context: CallContext) -> bool:
    """The parts of a packed projection have no strides of their own."""
    return not context.signature.takes("qkv") and context.has_strided_data


def _computed(axes: str, context: CallContext, tensor: StridedView) -> tuple[int, ...]:
    """The strides of these axes follow from the shape."""
    strides = list(tensor.strides)
    for axis in reversed(_places(axes, context)):
        strides[axis] = strides[axis + 1] * tensor.shape[axis + 1]
    return tuple(strides)


def _of_queries(axes: str, context: CallContext, tensor: StridedView) -> tuple[int, ...]:
    taken, theirs = _places(axes, context), context.views["q"].strides
    return tuple(theirs[at] if at in taken else own for at, own in enumerate(tensor.strides))


def _places(axes: str, context: CallContext) -> list[int]:
    return [
        at for at, name in enumerate(context.signature.layout.replace("t", "s")) if name in axes
    ]


def _striding(
    mistake: Mistake, assumed: Callable[[CallContext, StridedView], tuple[int, ...]]
) -> Iterator[Mistake]:
    """Reading by these strides, and also writing by them."""

    def load(context: CallContext, name: str, data: Floats) -> Floats:
        tensor = context.views[name]
        try:
            read = replace(tensor, strides=assumed(context, tensor)).array
        except IndexError:  # it reads past the memory
            return np.full(data.shape, np.nan)
        return to_canonical(read, context.signature.layout).astype(np.float64)

    def in_place(context: CallContext, name: str, result: Estimate) -> Estimate:
        """The results go where the data came from, and the caller looks in the true places."""
        tensor = context.views[name]
        written, read = (
            to_canonical(
                np.tensordot(strides, np.indices(tensor.shape), 1), context.signature.layout
            )
            for strides in (assumed(context, tensor), tensor.strides)
        )
        places, writers = np.unique(written, return_index=True)
        nearest = np.searchsorted(places, read).clip(max=len(places) - 1)
        found = result.gathered(lambda part: part.ravel()[writers[nearest]])
        return found.patched(places[nearest] != read, context.data[name])

    yield replace(mistake, load=load)
    yield replace(mistake, scopes=ROTATING, load=load, store=in_place)


def _has_unlike_strides(context: CallContext) -> bool:
    views = context.views
    return "q" in views and "k" in views and views["q"].strides != views["k"].strides


def _ignored_strides() -> Iterator[Mistake]:
    fix = "take every stride from the tensor, or declare contiguous=True and copy in the caller"
    summary = "you read strided data as if it were contiguous"
    ignored = Mistake("strides.ignored", summary, fix, WITH_DATA, _strided)
    yield from _striding(ignored, partial(_computed, "bhs"))
    nouns = {"h": "head", "s": "token", "b": "batch"}
    for axis, noun in nouns.items():
        summary = f"you compute the {noun} stride from the shape"
        yield from _striding(replace(ignored, summary=summary), partial(_computed, axis))
    fix = "pass k's own strides, and address it by them"
    shared = Mistake("strides.shared", "", fix, WITH_DATA, _has_unlike_strides, "k", general=True)
    for axes, what in (*((a, f"{noun} stride") for a, noun in nouns.items()), ("bhs", "strides")):
        summary = f"you address k by q's {what}"
        yield from _striding(replace(shared, summary=summary), partial(_of_queries, axes))
    yield Mistake(
        "strides.copy-rotated",
        "strided data comes back unrotated, as when a contiguous copy is rotated in its place",
        "write through the tensor's own strides, or copy the result back",
        WITH_DATA,
        _strided,
        store=lambda context, name, result: result.patched(
            np.array(_is_strided(context.views[name])), context.data[name]
        ),
    )


def _leaving(
    id: str,
    summary: str,
    fix: str,
    left: str,
    skipped: Callable[[CallContext, str, Estimate], NDArray[np.bool_]],
) -> Mistake:
    def store(context: CallContext, name: str, result: Estimate) -> Estimate:
        fill = _LEFT[left]
        return result.patched(
            skipped(context, name, result), context.data[name] if fill is None else fill
        )

    scopes = WITH_DATA if left == "unrotated" else WITH_TOKENS
    return Mistake(id, f"{summary} are left {left}", fix, scopes, store=store)


@dataclass(frozen=True)
class Cut:
    """Along one axis, all from some index on is skipped."""

    axis: int  # of _AXES
    # limit: from `size` on; block: what whole blocks of `size` leave; power: of two; last: one
    rule: str
    size: int
    left: str

    def start(self, count: int) -> int:
        if self.rule == "last":
            return count - 1
        if self.rule == "power":
            return 1 << max(count.bit_length() - 1, 0)
        return self.size if self.rule == "limit" else count - count % self.size

    def skipped(self, context: CallContext, name: str, result: Estimate) -> NDArray[np.bool_]:
        shape = result.value.shape
        if self.axis < 3:
            beyond = np.arange(shape[self.axis]) >= self.start(shape[self.axis])
            return beyond.reshape(-1, *[1] * (3 - self.axis))
        mask = np.zeros(shape[-1], bool)
        if result.pairs is not None:
            mask[result.pairs[:, self.start(result.pairs.shape[1]) :]] = True
        return mask


def _cut(cut: Cut) -> Mistake:
    noun = _AXES[cut.axis]
    if cut.rule == "limit" and cut.size >= _GRID:
        id, fix = "grid-limit", "put them on the grid's first axis, or loop over them"
    elif cut.rule == "limit":
        id, fix = "unwritten-output.first-block", f"cover all the {noun}, with a loop or the grid"
    elif cut.rule == "last":
        id, fix = "unwritten-output.last", "check the bound of the loop or the mask"
    else:
        id, fix = "non-power-of-two.remainder", "round the count of blocks up, and mask the last"
    summary = {
        "limit": f"the {noun} after the first {cut.size:,}",
        "block": f"the {noun} after the last whole block of {cut.size}",
        "last": f"the results for the last of the {noun}",
        "power": f"the {noun} past the largest power of two",
    }[cut.rule]
    return _leaving(id, summary, fix, cut.left, cut.skipped)


def _wrong_along(axis: int, wrong: NDArray[np.bool_], rope: Rope) -> NDArray[np.bool_]:
    """For each index on one of _AXES, whether anything there is wrong."""
    along = np.asarray(wrong.any(tuple(other for other in range(4) if other != axis)))
    if axis < 3:
        return along
    whole_head = len(along) == rope.head_dim
    return np.asarray(along[pairs_of(rope).written].any(0)) if whole_head else along[:0]


def _cuts(clues: Clues) -> Iterator[Cut]:
    """The rules that would start skipping where the wrong elements start."""
    found: dict[tuple[int, str, int], None] = {}
    for wrong in clues.wrong.values():
        for axis in range(4):
            along = _wrong_along(axis, wrong, clues.context.rope)
            if not along.any():
                continue
            first = int(along.argmax())
            rules = [("limit", first)] * (first > 0) + [("power", 0), ("last", 0)]
            rules += [("block", 2**k) for k in range(1, 9)]
            for rule, size in rules:
                if Cut(axis, rule, size, "").start(len(along)) == first:
                    found[axis, rule, size] = None
    for (axis, rule, size), left in product(found, _LEFT):
        yield Cut(axis, rule, size, left)


def _unwritten() -> Iterator[Mistake]:
    def whole(role: str | None) -> Callable[[CallContext, str, Estimate], NDArray[np.bool_]]:
        return lambda context, name, result: np.array(role in (None, name))

    def is_returned(role: str | None, context: CallContext) -> bool:
        """A key that is only cached is the business of cache.py."""
        signature = context.signature
        return role == "q" or signature.returned == signature.rotated

    def ungrouped(context: CallContext, name: str, result: Estimate) -> NDArray[np.bool_]:
        heads = np.arange(result.value.shape[1])
        return np.asarray(heads >= context.data.get("k", result.value).shape[1]).reshape(-1, 1, 1)

    def second_half(context: CallContext, name: str, result: Estimate) -> NDArray[np.bool_]:
        return result.channels(1) & (result.pairs is not None)

    def later_rows(context: CallContext, name: str, result: Estimate) -> NDArray[np.bool_]:
        rows, _, tokens, _ = result.value.shape
        return np.asarray((np.arange(rows) > 0) & (tokens == 1)).reshape(-1, 1, 1, 1)

    returned = "return the rotated tensors, or write them back"
    for left in _LEFT:
        for role, noun in ((None, "all the results"), ("k", "the keys"), ("q", "the queries")):
            mistake = _leaving("unwritten-output.tensor", noun, returned, left, whole(role))
            yield replace(mistake, when=partial(is_returned, role))
        yield _leaving(
            "unwritten-output.grouped-heads",
            "the query heads past the number of key heads",
            "loop over each tensor's own heads",
            left,
            ungrouped,
        )
        summary = "with one token in each row, the rows after the first"
        yield _leaving("unwritten-output.decode-rows", summary, "cover every row", left, later_rows)
        summary = "the second channels of the pairs"
        yield _leaving("unwritten-output.second-channel", summary, "store both", left, second_half)


MISTAKES = (*_ignored_strides(), *_unwritten())
FAMILIES = tuple(
    Family(_cut, example, _cuts)
    for example in (
        Cut(2, "limit", _GRID, "unrotated"),
        Cut(1, "limit", 32, "unwritten"),
        Cut(2, "last", 0, "unwritten"),
        Cut(3, "power", 0, "unrotated"),
    )
)
