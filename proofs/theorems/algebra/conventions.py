"""What the named conventions of a `Rope` select."""

from collections.abc import Iterator

from sympy import cos, sin

from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import all_equal, equal, in_range
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.indexing.channels import (
    EVEN,
    HALF,
    INTERLEAVED,
    pairs,
)
from ropespec.proofs.theorems.pairs import (
    TURNING,
    X,
    same_pair,
    turn,
)
from ropespec.proofs.theorems.ropes import (
    for_each,
    sample,
    selected,
    variants,
)
from ropespec.spec.channels import (
    OUTPUTS,
    WINDOWS,
    first,
    first_out,
    second,
    second_out,
)
from ropespec.spec.rotation import (
    REVERSE,
    A,
    d,
    i,
    omega,
    p,
    u,
    v,
)


@theorem("rope-rotates", *TURNING, REVERSE)
def rope_rotates(spec: Spec) -> Iterator[Claim]:
    """Under every scaling in every dialect, with any axes, and with ALiBi, a `Rope` turns a pair
    from its first channel towards its second by the angle p omega, and multiplies it by the
    amplitude A. With direction="reverse" the angle is -p omega."""

    def turns(variant: Spec, name: str, way: int) -> Iterator[Claim]:
        right, wrong = (
            (A * (u * cos(angle) - v * sin(angle)), A * (u * sin(angle) + v * cos(angle)))
            for angle in (way * p * omega, -way * p * omega)
        )
        yield same_pair(name, turn(variant, X, p, {A: A, omega: omega}), right, wrong)

    yield from for_each(spec, variants(but=["xpos"]), turns, "forward", 1)
    yield from for_each(spec, variants(but=["xpos"], direction="reverse"), turns, "reverse", -1)


@theorem("rope-channels", *WINDOWS.values(), HALF, INTERLEAVED, *OUTPUTS.values())
def rope_channels(spec: Spec) -> Iterator[Claim]:
    """Counted from the start of its window, pair i of a `Rope` is the channels i and i + r/2 under
    pairing="half", and 2i and 2i + 1 under "interleaved". The window starts at 0 if it is
    "leading", and at d - r if "trailing". A pair is written where it was read, or with
    output="deinterleaved" in half order. The defaults are half, leading and the same channels."""
    half, interleaved = (i, i + pairs), (2 * i, 2 * i + 1)
    orders = {
        "half": ({"pairing": "half", "output": "same"}, (*half, *half)),
        "interleaved": ({"pairing": "interleaved"}, (*interleaved, *interleaved)),
        "deinterleaved": (
            {"pairing": "interleaved", "output": "deinterleaved"},
            (*interleaved, *half),
        ),
    }
    ropes = {"default": (sample(), 0, orders["half"][1])} | {
        f"{window}-{name}": (sample(window=window, **fields), origin, places)
        for window, origin in (("leading", 0), ("trailing", d - 2 * pairs))
        for name, (fields, places) in orders.items()
    }
    for name, (rope, origin, places) in ropes.items():
        variant = selected(spec, rope)
        got = [variant(each, EVEN) for each in (first, second, first_out, second_out)]
        yield Claim(
            name,
            all_equal(got, (origin + place for place in places)),
            twin=equal(got[1], origin + places[0]),
            given=(in_range(i, pairs), 2 * pairs <= d),
        )
