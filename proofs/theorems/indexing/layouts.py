"""Offsets into a tensor, contiguous or strided, in each layout."""

from collections.abc import Iterator, Sequence
from math import prod

from sympy import And, Equivalent, Expr, Implies, Symbol
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import Point, all_equal, equal, in_range, integers, substitute
from ropespec.proofs.theorem import Claim, Fact, aside, theorem
from ropespec.proofs.theorems.inequalities import product, product_bound
from ropespec.spec.rotation import d
from ropespec.spec.storage.addressing import STRIDED, STRIDES
from ropespec.spec.storage.layout import AXES, LAYOUTS, B, H, S, address, channel, head, row, token

_INT32_MAX = 2**31 - 1

index, extent, step, inner, inner_span = integers("index extent step inner inner_span")


def other(symbol: Symbol) -> Symbol:
    """The same index of a second element."""
    return integers(f"{symbol}_other")[0]


@theorem("one-more-axis")
def one_more_axis(spec: Spec) -> Iterator[Claim]:
    """If offsets lie in a span, then adding an index times a stride of at least that span keeps
    them below the extent times the stride, and keeps different elements apart."""
    place, elsewhere = index * step + inner, other(index) * step + other(inner)
    given = (in_range(inner, inner_span), step >= inner_span)
    yield Claim(
        "in-bounds",
        in_range(place, extent * step),
        twin=in_range(place + 1, extent * step),
        given=(*given, in_range(index, extent)),
    )
    same = all_equal((index, inner), (other(index), other(inner)))
    gap = index - other(index)
    yield Claim(
        "distinct",
        Implies(equal(place, elsewhere), same),
        twin=Implies(equal(place + 1, elsewhere), equal(index, other(index))),
        given=(*given, in_range(other(inner), inner_span)),
        by=tuple(aside(apart >= 1, step >= 0, apart * step >= step) for apart in (gap, -gap)),
    )


def nest(
    outer: tuple[Expr, Expr], count: Expr, stride: Expr, within: tuple[Expr, Expr], span: Expr
) -> tuple[Fact, ...]:
    """The lemma for two elements: their indices on the new axis, and their offsets within it."""
    shared = {extent: count, step: stride, inner_span: span}
    mine, theirs = ({**shared, index: outer[k], inner: within[k]} for k in (0, 1))
    both = {**mine, other(index): outer[1], other(inner): within[1]}
    return (
        one_more_axis.instance("in-bounds", mine),
        one_more_axis.instance("in-bounds", theirs),
        one_more_axis.instance("distinct", both),
    )


def _axes(layout: str) -> tuple[tuple[Symbol, ...], tuple[Symbol, ...]]:
    return tuple(AXES[letter][0] for letter in layout), tuple(AXES[letter][1] for letter in layout)


def _row_major(layout: str) -> list[Expr]:
    extents = _axes(layout)[1]
    return [prod(extents[k + 1 :]) for k in range(len(layout))]


def _an_element(layout: str) -> tuple[Boolean, ...]:
    return tuple(in_range(*AXES[letter]) for letter in layout)


def _nesting(layout: str, strides: Sequence[Expr]) -> tuple[Fact, ...]:
    """The lemma for each axis, from the innermost outwards."""
    facts: tuple[Fact, ...] = ()
    offsets, span = (0, 0), 1
    for letter, stride in reversed(list(zip(layout, strides, strict=True))):
        mine, count = AXES[letter]
        facts += nest((mine, other(mine)), count, stride, offsets, span)
        offsets = (offsets[0] + mine * stride, offsets[1] + other(mine) * stride)
        span = count * stride
    return facts


def _in_bounds_and_distinct(
    layout: str, place: Expr, strides: Sequence[Expr], *given: Boolean
) -> Iterator[Claim]:
    indices, extents = _axes(layout)
    second = {symbol: other(symbol) for symbol in indices}
    given += _an_element(layout)
    size, facts = extents[0] * strides[0], _nesting(layout, strides)
    yield Claim(
        f"{layout}-in-bounds",
        in_range(place, size),
        twin=in_range(place + 1, size),
        given=given,
        by=facts,
    )
    elsewhere = substitute(place, second)
    yield Claim(
        f"{layout}-distinct",
        Implies(equal(place, elsewhere), all_equal(indices, second.values())),
        twin=equal(place, elsewhere),
        given=(*given, *(substitute(bound, second) for bound in _an_element(layout))),
        by=facts,
    )


@theorem("contiguous-offsets", *LAYOUTS.values(), lemmas=(one_more_axis,))
def contiguous_offsets(spec: Spec) -> Iterator[Claim]:
    """In each layout and for all sizes, the offsets of a contiguous tensor's elements are below
    the number of elements, and distinct."""
    for layout, clause in LAYOUTS.items():
        yield from _in_bounds_and_distinct(layout, spec.under(clause)(address), _row_major(layout))


def _strides(layout: str) -> list[Symbol]:
    return [STRIDES[letter] for letter in layout.replace("t", "s")]


def _strided(spec: Spec, layout: str) -> Expr:
    return spec.under(STRIDED)(address, {} if "b" in layout else {row: 0})


@theorem("row-major-strides", *LAYOUTS.values(), STRIDED)
def row_major_strides(spec: Spec) -> Iterator[Claim]:
    """A view's offset is the sum of each index times its stride. A contiguous tensor is the view in
    which each stride is the product of the extents that follow it in the layout's name."""
    # Written out, so that this does not lean on the table of axes that the layouts are made from.
    by_row, by_head, by_token, by_channel = integers(
        "row_stride head_stride token_stride channel_stride"
    )
    strided = spec.under(STRIDED)
    view = row * by_row + head * by_head + token * by_token + channel * by_channel
    yield Claim("view", equal(strided(address), view), twin=equal(strided(address), view + 1))
    for layout, strides in {
        "bhsd": {by_row: H * S * d, by_head: S * d, by_token: d},
        "bshd": {by_row: S * H * d, by_token: H * d, by_head: d},
        "sbhd": {by_token: B * H * d, by_row: H * d, by_head: d},
        "thd": {row: 0, by_token: H * d, by_head: d},
    }.items():
        place = spec.under(LAYOUTS[layout])(address)
        right, wrong = (strided(address, {**strides, by_channel: apart}) for apart in (1, 2))
        yield Claim(layout, equal(place, right), twin=equal(place, wrong))


@theorem("strided-offsets", STRIDED, lemmas=(one_more_axis,))
def strided_offsets(spec: Spec) -> Iterator[Claim]:
    """In each layout and for all sizes: if the last stride is positive, and each other one is at
    least the next stride times its extent, then offsets are below the first stride times its
    extent, and distinct."""
    for layout in LAYOUTS:
        strides, extents = _strides(layout), _axes(layout)[1]
        nested = [strides[k - 1] >= extents[k] * strides[k] for k in range(1, len(layout))]
        place = _strided(spec, layout)
        yield from _in_bounds_and_distinct(layout, place, strides, strides[-1] >= 1, *nested)


def _last_element(layout: str) -> Point:
    return {AXES[letter][0]: AXES[letter][1] - 1 for letter in layout}


@theorem("int32-offsets", *LAYOUTS.values(), STRIDED, lemmas=(contiguous_offsets, product_bound))
def int32_offsets(spec: Spec) -> Iterator[Claim]:
    """Every offset of a contiguous tensor fits in int32 if and only if it has at most 2^31
    elements. With strides that are not negative, every offset fits if and only if the last
    element's does."""
    for layout, clause in LAYOUTS.items():
        place, extents = spec.under(clause)(address), _axes(layout)[1]
        size, last = prod(extents), substitute(place, _last_element(layout))
        yield Claim(
            layout,
            And(Equivalent(last <= _INT32_MAX, size <= 2**31), place >= 0, place <= last),
            twin=Equivalent(last <= _INT32_MAX, size < 2**31),
            given=_an_element(layout),
            by=(contiguous_offsets.instance(f"{layout}-in-bounds"),),
            near={**dict.fromkeys(extents, 2), extents[0]: 2 ** (32 - len(layout))},
        )
    place, last = spec.under(STRIDED)(address), spec.under(STRIDED)(address, _last_element("bhsd"))
    yield Claim(
        "strided",
        And(place >= 0, place <= last),
        twin=place < last,
        given=(*_an_element("bhsd"), *(stride >= 0 for stride in STRIDES.values())),
        by=tuple(
            fact
            for letter, stride in STRIDES.items()
            for fact in (
                product(AXES[letter][0], AXES[letter][1] - 1, stride, stride),
                product(0, AXES[letter][0], 0, stride),
            )
        ),
    )
