"""Mistakes of rounding: a value passes through a format that is too narrow for it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.estimate import Estimate, Table
from ropespec.conformance.diagnosis.mistake import (
    FROM_PARAMETERS,
    WITH_DATA,
    Mistake,
    rounding,
)
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.evaluate.arrays import Floats, binade
from ropespec.oracle.rounding import round_to
from ropespec.spec.call.scopes import SHIFT
from ropespec.spec.precision import BFLOAT16, FLOAT16, FLOAT32, PROFILES, Format, Precision

TF32 = Format("TF32", 11, FLOAT32.min_exponent)

# The format that a value passes through in a call, or None where it does not.
Narrow = Callable[[CallContext], Format | None]
_NARROW: dict[str, Narrow] = {
    "bfloat16": lambda context: BFLOAT16,
    "float16": lambda context: FLOAT16,
    "the data's 16-bit dtype": lambda context: (
        context.format if context.format.digits < 24 else None
    ),
    "bfloat16 under autocast": lambda context: BFLOAT16 if context.mode == Mode.AUTOCAST else None,
}
_IN_FLOAT32 = "form positions, frequencies and their product in float32, with autocast off"


def narrowed(values: Floats, format: Format | None) -> Floats:
    if format is None:
        return values
    rounded = round_to(np.asarray(values, np.float64), format)
    return np.where(np.abs(rounded) > format.largest, np.copysign(np.inf, rounded), rounded)


def _twice_rounded(one: Format, other: Format) -> Format:
    """A format whose one rounding covers a rounding to each of these."""
    if one == other:
        return one
    return Format(
        "both", min(one.digits, other.digits) - 1, max(one.min_exponent, other.min_exponent)
    )


def _with_table_in(narrow: Narrow, context: CallContext, precision: Precision) -> Precision:
    """Sine and cosine of a narrow angle come back in its format, perhaps before an amplitude."""
    format = narrow(context) or context.format
    table = _twice_rounded(format, precision.table or context.format)
    return replace(precision, angle=FLOAT32, table=replace(table, digits=table.digits - 1))


def _ladder_in(format: Format | None, context: CallContext, exact: Floats) -> Floats:
    """The plain ladder with every step rounded, under the scaling that `exact` has."""
    width, base = 2 * len(exact), context.rope.base
    exponents = np.arange(0, width, 2) / width
    powers = narrowed(base ** narrowed(exponents, format), format)
    return narrowed(narrowed(1 / powers, format) * (exact * base**exponents), format)


def _angles(
    narrow: Narrow, parts: str, context: CallContext, positions: Floats, ladder: Floats
) -> Floats:
    format = narrow(context)
    if "positions" in parts:
        positions = narrowed(positions, format)
    if "frequencies" in parts:
        ladder = narrowed(ladder, format)
    if "exponents" in parts:
        ladder = _ladder_in(format, context, ladder)
    return narrowed(positions * ladder, format if "product" in parts else None)


def _low_precision() -> Iterator[Mistake]:
    for (name, narrow), parts in product(
        _NARROW.items(),
        (
            "the positions, the frequencies and their product",
            "the product of position and frequency",
            "the positions",
            "the positions and the frequencies",
            "the positions and the product",
            "the frequencies and the product",
            "the positions, the exponents and the product",
        ),
    ):
        mistake = Mistake(
            "low-precision-angle",
            f"your angles pass through {name} ({parts})",
            _IN_FLOAT32,
            when=lambda context, narrow=narrow: _forms_angles(context) and bool(narrow(context)),  # type: ignore[misc]
            angles=partial(_angles, narrow, parts),
            precision=partial(_with_table_in, narrow) if "product" in parts else None,
            coarse=True,
        )
        if parts != "the product of position and frequency":
            mistake = replace(mistake, scopes=FROM_PARAMETERS)
        yield mistake
        yield replace(mistake, scopes=(SHIFT,), apart=True)
    steps = {"frequencies": "rounded to", "exponents": "computed in"}
    for (name, narrow), parts in product(_NARROW.items(), steps):
        yield Mistake(
            "frequency-buffer-downcast",
            f"your frequencies are {steps[parts]} {name}",
            "keep them in float32, and out of any buffer that a model's .to(dtype) reaches",
            FROM_PARAMETERS,
            lambda context, narrow=narrow: bool(narrow(context)),  # type: ignore[misc]
            angles=partial(_angles, narrow, parts),
            coarse=True,
        )


def _forms_angles(context: CallContext) -> bool:
    return context.signature.scope.computes_table or context.signature.takes("angles")


def _tf32() -> Iterator[Mistake]:
    def nearest(values: Floats) -> Floats:
        return narrowed(values, TF32)

    def ties_away(values: Floats) -> Floats:
        return nearest(values * (1 + 2.0**-40))

    def truncated(values: Floats) -> Floats:
        spacing = np.maximum(binade(values), TF32.smallest_normal) * 2 * TF32.roundoff
        cut: Floats = np.trunc(values / spacing) * spacing
        return cut

    for convert, anywhere in product((nearest, ties_away, truncated), (True, False)):
        yield Mistake(
            "tf32-angle",
            "your angles come from a matrix product in TF32, which keeps 11 bits of a position",
            "multiply positions and frequencies element by element, not with a matmul",
            FROM_PARAMETERS,
            lambda context, anywhere=anywhere: anywhere or context.mode == Mode.TF32,  # type: ignore[misc]
            angles=lambda context, p, ladder, convert=convert: convert(p) * convert(ladder),  # type: ignore[misc]
            coarse=True,
        )


def _table_through(convert: Callable[[CallContext, Floats], Floats]) -> Mistake:
    def table(context: CallContext, exact: Table) -> Table:
        return exact.holding(convert(context, exact.cos), convert(context, exact.sin))

    return rounding(table=table)


def narrow_table(narrow: Narrow) -> Mistake:
    """The steps of a mistake in which cosines and sines pass through another format."""

    def widened(context: CallContext, precision: Precision) -> Precision:
        format = narrow(context) or context.format
        return replace(precision, table=_twice_rounded(format, precision.table or context.format))

    return rounding(
        when=lambda context: narrow(context) is not None,
        precision=widened,
        noise=_table_through(lambda context, entries: narrowed(entries, narrow(context))),
        general=True,  # narrow arithmetic fits the same results, and leaves a stronger mark
    )


def _narrow_steps(format: Format) -> Iterator[Mistake]:
    def on_grid(context: CallContext, got: Floats) -> bool:
        """Results in a coarser format are on the grid whatever the kernel does."""
        finer = context.format.digits > format.digits
        return finer and bool(np.array_equal(narrowed(got, format), got, equal_nan=True))

    def wider(context: CallContext) -> bool:
        return not format.holds(context.format)

    def throughout(context: CallContext, precision: Precision) -> Precision:
        table = _twice_rounded(format, precision.table or context.format)
        return replace(precision, table=table, arithmetic=format)

    def store(context: CallContext, name: str, result: Estimate) -> Estimate:
        return result.patched(result.channels(), narrowed(result.value, format))

    def overflowed(context: CallContext, name: str, data: Floats) -> Floats:
        return np.where(np.abs(data) > format.largest, np.copysign(np.inf, data), data)

    def results_on_grid(context: CallContext, got: Floats) -> bool:
        """Basis vectors give the table itself, which says nothing of the arithmetic."""
        generic = any(data.any() and len(np.unique(data)) > 2 for data in context.data.values())
        return generic and on_grid(context, got)

    yield replace(
        narrow_table(lambda context: format if wider(context) else None),
        id="rotation-precision-and-dtype.narrow-table",
        summary=f"your cosines and sines pass through {format.name}, whatever the data's dtype",
        fix="keep the table in float32, or in the data's dtype",
        mark=on_grid,
    )
    arithmetic = Mistake(
        "rotation-precision-and-dtype.narrow-arithmetic",
        f"you rotate in {format.name}, even for data of another dtype",
        "compute in the data's dtype, or in float32",
        WITH_DATA,
        wider,
        load=overflowed if format == FLOAT16 else None,
        precision=throughout,
        noise=rounding(store=store),
        mark=results_on_grid,
    )
    yield arithmetic

    def whole_head(context: CallContext, name: str, result: Estimate) -> Estimate:
        return result.patched(~result.channels(), narrowed(result.value, format))

    yield replace(arithmetic, store=whole_head)


def _profile(name: str, id: str, summary: str, fix: str, noise: Mistake) -> Mistake:
    order = list(PROFILES)

    def looser(context: CallContext, declared: Precision) -> Precision:
        return PROFILES[max(name, declared.name, key=order.index)]

    return Mistake(
        id,
        f"{summary}: the results meet the profile {name}, and not the declared one",
        f'{fix}; or if that precision is meant, declare precision="{name}"',
        precision=looser,
        noise=noise,
        general=name == "fast-math",
    )


def _profiles() -> Iterator[Mistake]:
    def products_rounded(context: CallContext, name: str, data: Floats) -> Floats:
        return data * (1 + context.format.roundoff / 2)

    id = "rotation-precision-and-dtype.profile"
    single = rounding(angles=lambda context, p, ladder: narrowed(p * ladder, FLOAT32))
    fix = "form the angle and reduce it in float64"
    yield _profile("fp32", id, "your angles have float32's precision", fix, single)
    stored = _table_through(lambda context, entries: narrowed(entries, context.format))
    fix = "keep the cosines and sines in float32"
    yield _profile("storage-table", id, "your table has the data's precision", fix, stored)
    summary = "your arithmetic has the data's precision"
    fix = "convert to float32 before you multiply, and round once, when you store"
    yield _profile("storage", id, summary, fix, replace(stored, load=products_rounded))
    fixed_point = _table_through(lambda context, entries: np.rint(entries * 2**21) / 2**21)
    summary = "your error is that of hardware sine and cosine, or of flushing to zero"
    fix = "use sinf and cosf, not __sinf and __cosf, and compile without fast math"
    yield _profile("fast-math", "fast-math-trig", summary, fix, fixed_point)


MISTAKES = (
    *_low_precision(),
    *_tf32(),
    *_narrow_steps(BFLOAT16),
    *_narrow_steps(FLOAT16),
    *_profiles(),
)
