"""The obligation `hints`: what a kernel promises the compiler is true, in masked lanes too.

The meanings are those of Triton's AxisInfo.h. An axis is cut into aligned groups. `max_contiguous`
says that each group counts up by one, and `max_constancy` that it holds one value. `multiple_of`
speaks of the first value of each group that the compiler takes to be contiguous.
"""

from collections.abc import Iterator
from typing import Any

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.expected import Index
from ropespec.proofs.kernels.formulas import Formula, equal, implies, negation
from ropespec.proofs.kernels.polynomial import Poly, poly
from ropespec.proofs.kernels.symbolic.integers import Given, Integers
from ropespec.proofs.kernels.symbolic.memory import tagged
from ropespec.proofs.kernels.symbolic.search import CounterexampleSearch, always
from ropespec.proofs.kernels.triton.ir import HINTS, IrValue, Op
from ropespec.proofs.kernels.triton.program import Launch, Walk

_CALLS = dict(zip(HINTS, ("tl.max_contiguous", "tl.max_constancy", "tl.multiple_of"), strict=True))
_ALIGNMENT = 16
ALIGNED = f"Each tensor's storage starts at a multiple of {_ALIGNMENT} bytes."


def examine_hints(launch: Launch, search: CounterexampleSearch) -> None:
    for op in launch.function.ops:
        if op.name != "llvm.intr.assume" and not op.hints:
            continue
        walk = Walk(launch, tagged(""))
        lanes, given = walk.enter(op, ())
        for call, promise in _promises(op, walk, launch.integers, tuple(lanes.values()), given):
            what, bad = f"{call} is false", [*given, negation(promise)]
            if op.name != "arith.remsi":
                search.exclude("hints", bad, always(what, op.line), f"the hint at {op.line}")
            elif launch.integers.example(bad) is not None:
                # Lanes past the end are commonly wrapped round so, and then masked off.
                reason = f"{what} where a remainder wraps, which may do no harm ({op.line})"
                search.evidence.doubt(reason, "hints")
        for check in walk.arithmetic.checks:
            bad = [*check.given, negation(check.fits)]
            search.exclude(
                "overflow", bad, always(check.what, check.line), f"the hint at {op.line}"
            )
        if op.element.startswith("!tt.ptr") and op.hint("tt.divisibility"):
            search.evidence.assumptions[ALIGNED] = None


def _promises(
    op: Op, walk: Walk, integers: Integers, index: Index, given: Given
) -> Iterator[tuple[str, Formula]]:
    if op.name == "llvm.intr.assume":
        yield "tl.assume", walk.value(op.operands[0], (), given)
        return

    def number(at: Index) -> Poly:
        value: Any = walk.value(IrValue(op), at, given)
        if op.element.startswith("!tt.ptr") and len(value) == 1:
            value = value[0].offset
        if not isinstance(value, Poly):
            raise NotUnderstood(f"a hint on what is no integer or plain pointer ({op.line})")
        return value

    for kind, call in _CALLS.items():
        for axis, size in enumerate(op.hint(kind)):
            group = _contiguity(op, axis) if kind == "tt.divisibility" else size
            if min(size, group) < 1:
                raise NotUnderstood(f"{call} of 0 ({op.line})")
            place = integers.divide(index[axis], poly(group), given)[1] if index else poly(0)
            if kind == "tt.divisibility":
                rest = integers.divide(number(index) * _bytes(op, size), poly(size), given)[1]
                yield f"{call} of {size}", implies(equal(place, 0), equal(rest, 0))
            elif index:
                first = number((*index[:axis], index[axis] - place, *index[axis + 1 :]))
                step = place * (kind == "tt.contiguity")
                yield f"{call} of {size}", equal(number(index), first + step)


def _bytes(op: Op, multiple: int) -> int:
    """For a pointer, a multiple is one of bytes."""
    if not op.element.startswith("!tt.ptr"):
        return 1
    if _ALIGNMENT % multiple:
        raise NotUnderstood(f"a pointer that is said to be a multiple of {multiple} ({op.line})")
    return int(op.element[-3:-1]) // 8


def _contiguity(op: Op, axis: int) -> int:
    """At most the length of the groups that the compiler finds. Less only asks for more."""
    if not op.shape:
        return 1
    if hinted := op.hint("tt.contiguity"):
        return hinted[axis]
    sources = [operand.op for operand in op.operands]
    if op.name == "tt.make_range":
        return op.shape[0]
    if op.name in ("arith.addi", "tt.addptr"):
        for counting, other in (sources, sources[::-1]):
            if _is_constant_along(other, axis):
                return _contiguity(counting, axis)
    if op.name == "tt.expand_dims" and axis != (new := op.attribute("axis")[0]):
        return _contiguity(sources[0], axis - (axis > new))
    if op.name in ("arith.extsi", "tt.broadcast") and sources[0].shape[axis : axis + 1] > (1,):
        return _contiguity(sources[0], axis)
    return 1


def _is_constant_along(op: Op, axis: int) -> bool:
    if op.hint("tt.constancy"):
        return op.hint("tt.constancy")[axis] >= op.shape[axis]
    if op.name == "tt.broadcast":
        return op.operands[0].op.shape[axis : axis + 1] == (1,)
    return op.name in ("tt.splat", "arith.constant")
