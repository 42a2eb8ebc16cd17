"""Plain RoPE, after RoFormer (Su et al., 2021): frequencies, angle, table and rotation."""

from sympy import Expr, cos, sin

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer, real

d = integer("d", "the head's width")
r = integer("r", "the rotated width: even, and at most d")
i = integer("i", "the pair, from 0 to r/2 - 1")
b = real("b", "the base, above 1")
p = real("p", "the token's position")
p_old = real("p_old", "the position by which a cached key is already rotated")
u = real("u", "the pair's first channel")
v = real("v", "the pair's second channel")

e = real("e", "how far down the ladder the pair is, from 0 towards 1")
w = real("w", "the pair's frequency before any scaling")
omega = real("omega", "the pair's frequency, in radians per position")
A = real("A", "the amplitude that a scaling gives the table")
Z = real("Z", "xPos's factor")
N = real("N", "the factor by which the pair's norm grows")
tau = real("tau", "the number of positions to turn by")
theta = real("theta", "the angle")
t_cos = real("t_cos", "the table's cosine entry")
t_sin = real("t_sin", "the table's sine entry")
sigma = integer("sigma", "the direction of turning, 1 or -1")
u_out = real("u_out", "the first channel of the result")
v_out = real("v_out", "the second channel of the result")


def ladder(base: Expr) -> Expr:
    return base**-e


LADDER = Clause(
    "ladder",
    "Frequencies fall geometrically from 1, pair by pair. Plain RoPE uses them as they are.",
    {e: 2 * i / r, w: ladder(b), omega: w, A: 1},
)

ANGLE = Clause(
    "angle",
    "A pair turns by its frequency for each position.",
    {tau: p, theta: tau * omega},
)

TABLE = Clause(
    "table",
    "The table holds the angle's cosine and sine, with the amplitude included.",
    {Z: 1, N: A * Z, t_cos: N * cos(theta), t_sin: N * sin(theta)},
)

ROTATION = Clause(
    "rotation",
    "Each pair is rotated in its own plane, from the first channel towards the second.",
    {
        sigma: 1,
        u_out: u * t_cos - sigma * v * t_sin,
        v_out: sigma * u * t_sin + v * t_cos,
    },
)

REVERSE = Clause(
    "rotation.reverse",
    "The same table turns each pair the other way, as in nanochat.",
    {sigma: -1},
)

SHIFT = Clause(
    "shift",
    "A cached key moves by the difference of its positions. It already carries the amplitude, "
    "and is not scaled again.",
    {tau: p - p_old, N: 1},
)

ANGLE_GIVEN = Clause(
    "angle.given",
    "A table of angles takes the place of the positions, and carries no amplitude.",
    {omega: 1, A: 1},
)

GRADIENT = Clause(
    "gradient",
    "The gradient of the data is the result's gradient under the transposed rotation: the same "
    "table, turning the other way.",
)

RESULT = Clause(
    "result",
    "A kernel returns one result for each tensor of data, in that tensor's shape and dtype.",
)

RESULT_KEPT = Clause(
    "result.kept",
    "A result belongs to the caller. A later call of the kernel does not change it.",
)

INPUTS = Clause(
    "inputs",
    "A kernel leaves its arguments as they were. Declaring `inplace` frees it to overwrite the "
    "data, but not a table or positions.",
)

DIRECTIONS: dict[str, tuple[Clause, ...]] = {"forward": (), "reverse": (REVERSE,)}
