"""Number formats, and the profiles that say where a kernel rounds."""

from collections.abc import Collection
from dataclasses import dataclass

from sympy import Symbol

from ropespec.spec.budget import angle, rounding
from ropespec.spec.clause import Clause, Values
from ropespec.spec.validation import one_of


@dataclass(frozen=True)
class Format:
    """A binary floating-point format with subnormals."""

    name: str
    digits: int  # of the significand, the hidden one included
    min_exponent: int  # of the smallest normal number
    # For a format that spends the codes of IEEE 754's infinities and NaNs on numbers.
    ends_at: float | None = None

    @property
    def roundoff(self) -> float:
        return 2.0**-self.digits

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def largest(self) -> float:
        return self.ends_at or (2 - 2 * self.roundoff) * 2.0 ** (1 - self.min_exponent)

    def holds(self, other: "Format") -> bool:
        return self.digits >= other.digits and self.min_exponent <= other.min_exponent


FLOAT64 = Format("float64", 53, -1022)
FLOAT32 = Format("float32", 24, -126)
FLOAT16 = Format("float16", 11, -14)
BFLOAT16 = Format("bfloat16", 8, -126)
FORMATS = {format.name: format for format in (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)}

# Results may be quantised to these. Only e5m2 has an infinity, and fnuz has no negative zero.
FLOAT8_E4M3FN = Format("float8_e4m3fn", 4, -6, ends_at=448.0)
FLOAT8_E5M2 = Format("float8_e5m2", 3, -14)
FLOAT8_E4M3FNUZ = Format("float8_e4m3fnuz", 4, -7, ends_at=240.0)
FLOAT8 = {format.name: format for format in (FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT8_E4M3FNUZ)}

ACCURATE_LIBRARY = Clause(
    "library.accurate",
    "Assumed of the maths library, from the CUDA Programming Guide's tables: pow within 4 ulps "
    "(or exp and a division within 2 each), log within 1, and sin and cos within 2. A "
    "division is within 2, the PTX ISA's bound for div.full.f32, to which Triton compiles `/`. "
    "One ulp is at most two roundoffs.",
    {
        angle.k_pow: 8,
        angle.k_log: 2,
        angle.k_div: 4,
        angle.k_reduce: 0,
        rounding.k_trig: 4,
        rounding.k_trig_abs: 0,
    },
)

FAST_LIBRARY = Clause(
    "library.fast",
    "Assumed of hardware approximations, from the same tables: log within 3 ulps, division "
    "within 2, and sin and cos within 2^-21 absolutely, after a multiplication by 1 / (2 pi) "
    "that may truncate. These figures have not been calibrated on a GPU.",
    {angle.k_log: 6, angle.k_div: 4, angle.k_reduce: 3, rounding.k_trig_abs: 8},
)

PROFILES_CLAUSE = Clause(
    "precision",
    "A profile gives the format of the angle, the table and the arithmetic. A kernel passes if "
    "it meets the profile that it declares. Its grade is the first profile that it meets.",
)


@dataclass(frozen=True)
class Precision:
    """Where a kernel may round. None stands for the data's own format."""

    name: str
    angle: Format
    table: Format | None
    arithmetic: Format | None
    fast: bool = False  # hardware pow, sin and cos, and flush to zero
    flushes: bool = False  # to zero, in formats of float32's range or more, as XLA does

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (ACCURATE_LIBRARY, FAST_LIBRARY) if self.fast else (ACCURATE_LIBRARY,)

    def formats(self, data: Format) -> tuple[Format, Format, Format, bool]:
        """All that the profile means for data in one format."""
        return self.angle, self.table or data, self.arithmetic or data, self.fast

    def values(self, data: Format, given_table: Format | None = None) -> Values:
        """The budget's constants for data in one format, and for a table if one is handed over."""
        _, table, arithmetic, _ = self.formats(data)
        values: dict[Symbol, float] = {angle.eps_angle: self.angle.roundoff}
        for stage, source, target in (
            (rounding.LOAD, data, arithmetic),
            (rounding.TABULATE, given_table or self.angle, table),
            (rounding.COMPUTE, None, arithmetic),
            (rounding.STORE, arithmetic, data),
        ):
            roundoff = 0.0 if source and target.holds(source) else target.roundoff
            values[stage.eps] = roundoff
            flushed = self.fast or (self.flushes and target.min_exponent <= FLOAT32.min_exponent)
            values[stage.eta] = target.smallest_normal * (1.0 if flushed else roundoff)
        return values


# From the tightest to the loosest.
PROFILES = {
    profile.name: profile
    for profile in (
        Precision("exact-angle", FLOAT64, FLOAT32, FLOAT32),
        Precision("fp32", FLOAT32, FLOAT32, FLOAT32),
        Precision("storage-table", FLOAT32, None, FLOAT32),
        Precision("storage", FLOAT32, None, None),
        Precision("fast-math", FLOAT32, None, None, fast=True),
    )
}
TIGHTEST = next(iter(PROFILES))
TIGHTEST_WITHOUT_ANGLE = "fp32"  # the best grade of a kernel that computes no angle


def dtype_name(dtype: object, option: str = "dtype", choices: Collection[str] = FORMATS) -> str:
    """From a name, a torch dtype, or a NumPy dtype or scalar type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return one_of(option, name, choices)
