"""What a code stands for, and what a computed scale is for."""

from collections.abc import Iterator

from sympy import And, Or

from ropespec.proofs import trusted
from ropespec.proofs.clauses import Spec
from ropespec.proofs.terms import equal, reals, within
from ropespec.proofs.theorem import Claim, theorem
from ropespec.proofs.theorems.reductions import over_channels
from ropespec.spec.notation import binade, size
from ropespec.spec.qk_norm import z
from ropespec.spec.quantisation import (
    DYNAMIC_SCALE,
    POWER_OF_TWO,
    QUANTISED,
    amax,
    amax_floor,
    code_limit,
    code_scale,
    saturated,
)


@theorem("saturation", QUANTISED)
def saturation(spec: Spec) -> Iterator[Claim]:
    """Before it is rounded, a code times its scale is the value, if the value is within the largest
    code times the scale. Any other value gets the largest code of its sign."""
    got, reach = spec(saturated), code_limit * code_scale
    given = (code_scale > 0, code_limit > 0)
    yield Claim(
        "in-range", equal(got * code_scale, z), twin=equal(got, z), given=(*given, within(z, reach))
    )
    for name, sign in (("above", 1), ("below", -1)):
        yield Claim(
            name,
            equal(got, sign * code_limit),
            twin=equal(got * code_scale, z),
            given=(*given, sign * z >= reach),
        )


@theorem("dynamic-scale", DYNAMIC_SCALE, POWER_OF_TWO)
def dynamic_scale(spec: Spec) -> Iterator[Claim]:
    """For any number of channels, amax is the largest magnitude. A computed scale is the least
    under which neither amax nor the floor passes the largest code. Rounded up, it is a power of two
    from that scale to less than twice it."""
    (others,) = reals("other_magnitudes")
    plain = spec.under(DYNAMIC_SCALE)
    largest = over_channels(plain(amax), others)
    yield Claim(
        "amax",
        And(
            within(z, largest),
            others <= largest,
            Or(equal(largest, size(z)), equal(largest, others)),
        ),
        twin=equal(largest, others),
        given=(others >= 0,),
    )
    given, fit = (amax >= 0, amax_floor > 0, code_limit > 0), plain(code_scale, keep=[amax])
    reach = fit * code_limit
    yield Claim(
        "least",
        And(amax <= reach, amax_floor <= reach, Or(equal(amax, reach), equal(amax_floor, reach))),
        twin=equal(amax, reach),
        given=given,
    )
    power = spec(code_scale, keep=[amax])
    yield Claim(
        "power-of-two",
        And(
            Or(equal(power, binade(fit)), equal(power, 2 * binade(fit))),
            fit <= power,
            power < 2 * fit,
        ),
        twin=equal(power, fit),
        given=given,
        by=(trusted.binade_order(fit, fit),),
    )
