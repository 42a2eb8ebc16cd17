"""How RoFormer's bound on a score changes with distance, and with the base. Arb does the sums."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate
from typing import Any

from flint import acb, arb
from sympy import Expr, Function, Not, lambdify
from sympy.logic.boolalg import Boolean

from ropespec.proofs.clauses import Spec
from ropespec.proofs.solving.evaluate import Undecided, enclose
from ropespec.proofs.terms import integers
from ropespec.proofs.theorem import Enumeration, Example, theorem
from ropespec.spec.rotation import LADDER, b, i, omega, r

_WIDTH = 128
distance, octave = integers("distance k")
# Of a base and a distance, and of a base and an octave of distances.
bound, octave_mean = Function("bound", real=True), Function("octave_mean", real=True)


def _functions(spec: Spec) -> dict[str, Callable[[int, int], Any]]:
    """`bound` and `octave_mean`, as balls. Nothing is computed until a search asks for it."""
    frequency = spec(omega, {r: _WIDTH})

    @cache
    def ladder(base: int) -> list[Any]:
        ends = (enclose(frequency.xreplace({b: base, i: pair})) for pair in range(_WIDTH // 2))
        return [arb(str(below)).union(arb(str(above))) for below, above in ends]

    @cache
    def at(base: int, gap: int) -> Any:
        sums = accumulate(acb(0, gap * each).exp() for each in ladder(base))
        return sum(map(abs, sums)) / (_WIDTH // 2)

    def mean(base: int, k: int) -> Any:
        return sum(at(base, gap) for gap in range(2**k, 2 ** (k + 1))) / 2**k

    return {bound.__name__: at, octave_mean.__name__: mean}


def _for_all(
    functions: Any, name: str, index: Expr, values: range, goal: Boolean, twin: Boolean
) -> Enumeration:
    def search(formula: Boolean) -> Example | None:
        # A comparison of two balls is true only if it is certain.
        holds, fails = (lambdify(index, each, [functions]) for each in (formula, Not(formula)))
        for each in values:
            if fails(each):
                return {str(index): str(each)}
            if not holds(each):
                raise Undecided
        return None

    domain = f"{index} from {values[0]} to {values[-1]}"
    return Enumeration(name, domain, goal, twin, search, trusted=("enclosure",))


@theorem("decay-bound-falls", LADDER)
def decay_bound_falls(spec: Spec) -> Iterator[Enumeration]:
    """Let bound(b, m - n) be the mean of |S_j| over j = 1 to r/2, the factor of `abel-bound` that
    RoFormer plots. For the plain ladder with r = 128 and b = 10,000, it is above 32 at distance 0,
    falls at each step up to distance 18, and is below 12 from 64 to 1,023. Its mean over the
    distances from 2^k to 2^(k+1) - 1 falls with each k up to 9. It is not monotonic: it rises from
    18 to 19. The theorem is of the bound, and not of any score."""
    for_all = partial(_for_all, _functions(spec))
    here, following = bound(10_000, distance), bound(10_000, distance + 1)
    yield for_all("start", distance, range(1), here > 32, here > 33)
    yield for_all("near", distance, range(18), following < here, following < here - 1)
    yield for_all("far", distance, range(64, 1024), here < 12, here < 11)
    yield for_all("rises", distance, range(18, 19), following > here, following < here)
    nearer, further = octave_mean(10_000, octave), octave_mean(10_000, octave + 1)
    yield for_all("octaves", octave, range(9), further < nearer, 2 * further < nearer)


@theorem("decay-bound-base", LADDER)
def decay_bound_base(spec: Spec) -> Iterator[Enumeration]:
    """How the base moves RoFormer's bound, which `decay-bound-falls` defines. For the plain ladder
    with r = 128, the bound is higher under b = 500,000 than under b = 10,000 at every distance from
    1 to 327. So is its mean over the distances from 2^k to 2^(k+1) - 1, for each k up to 9. It is
    not higher at every distance: at 328 it is lower."""
    for_all = partial(_for_all, _functions(spec))
    usual, raised = bound(10_000, distance), bound(500_000, distance)
    yield for_all("near", distance, range(1, 328), raised > usual, raised > usual + 1)
    yield for_all("crosses", distance, range(328, 329), raised < usual, raised > usual)
    usual, raised = octave_mean(10_000, octave), octave_mean(500_000, octave)
    yield for_all("octaves", octave, range(10), raised > usual, raised > 2 * usual)
