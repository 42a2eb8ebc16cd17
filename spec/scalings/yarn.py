"""YaRN (Peng et al., 2023), as its authors' code and the engines after it compute it."""

from dataclasses import dataclass
from types import MappingProxyType

from sympy import And, Eq, Expr, Ne, Piecewise, Rational, ceiling, floor, log, pi

from ropespec.spec.budget.angle import k_div, k_log
from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import either, greatest, integer, least, real, size
from ropespec.spec.rotation import A, b, i, r
from ropespec.spec.scalings.base import A_given, L, RopeParameters, Scaling, s
from ropespec.spec.scalings.blend import (
    BLEND,
    BLEND_BUDGET,
    TURNS_RAMP,
    TURNS_RAMP_BUDGET,
    high,
    low,
    ramp,
    ramp_err,
)
from ropespec.spec.validation import flag, number, settle, whole

truncate = integer("truncate", "1 if the config has the ramp's ends rounded outwards, else 0")
mscale = real("mscale", "mscale, or -1 if the config has none")
mscale_all = real("mscale_all", "mscale_all_dim, or -1 if the config has none")

rounded = integer("rounded", "1 if the ramp's ends are rounded outwards, else 0")
i_fast = real("i_fast", "the pair, as a real number, that makes `high` (beta_fast) turns")
i_slow = real("i_slow", "the pair, as a real number, that makes `low` (beta_slow) turns")
lo = real("lo", "the pair at which the ramp starts")
hi = real("hi", "the pair at which the ramp ends")
span = real("span", "the ramp's length, in pairs")
softmax_gain = real("softmax_gain", "what an MLA model multiplies its softmax scale by")
end_err = real("end_err", "the absolute error of either end of the ramp, in roundoffs")

_NARROWEST = Rational(1, 1000)


def _pair_making(count: Expr) -> Expr:
    return r * log(L / (2 * pi * count)) / (2 * log(b))


def _gain(strength: Expr) -> Expr:
    return either(s > 1, 1 + strength * log(s) / 10, 1)


YARN = Clause(
    "scaling.yarn",
    "The ramp is linear in the pair's index, from the pair that makes beta_fast turns in the "
    "original context to the pair that makes beta_slow. Its end is capped at r - 1, although the "
    "last pair is r/2 - 1.",
    {
        rounded: truncate,
        i_fast: _pair_making(high),
        i_slow: _pair_making(low),
        lo: greatest(either(Eq(rounded, 1), floor(i_fast), i_fast), 0),
        hi: least(either(Eq(rounded, 1), ceiling(i_slow), i_slow), r - 1),
        span: either(Eq(hi, lo), _NARROWEST, hi - lo),
        ramp: (i - lo) / span,
    },
)

YARN_AMPLITUDE = Clause(
    "scaling.yarn.amplitude",
    "The amplitude is attention_factor; else a ratio of two gains, if mscale and mscale_all_dim "
    "are both non-zero; else the paper's gain. MLA models also scale their softmax, which lies "
    "outside the rotation.",
    {
        A: Piecewise(
            (A_given, A_given > 0),
            (_gain(mscale) / _gain(mscale_all), And(mscale > 0, mscale_all > 0)),
            (_gain(1), True),
        ),
        softmax_gain: _gain(greatest(mscale_all, 0)) ** 2,
    },
)

YARN_SGLANG = Clause(
    "scaling.yarn.sglang",
    "SGLang does not read attention_factor, and takes the ratio whenever both keys are present.",
    {A: either(And(mscale >= 0, mscale_all >= 0), _gain(mscale) / _gain(mscale_all), _gain(1))},
)

YARN_DEEPSEEK = Clause(
    "scaling.yarn.vllm-deepseek",
    "The DeepSeek class of vLLM and SGLang always rounds the ramp's ends, and always takes the "
    "ratio, with mscale 1 and mscale_all_dim 0 by default.",
    {rounded: 1, A: _gain(either(Ne(mscale, -1), mscale, 1)) / _gain(greatest(mscale_all, 0))},
)

YARN_GGML = Clause(
    "scaling.yarn.ggml",
    "By default ggml rounds the ramp's ends, whatever the config says. It never lets the ramp run "
    "backwards.",
    {rounded: 1, span: greatest(_NARROWEST, hi - lo)},
)

YARN_PAPER = Clause(
    "scaling.yarn.paper",
    "The paper's amplitude has no keys. Its ramp is linear in turns.",
    {A: _gain(1)},
)

YARN_BUDGET = Clause(
    "budget.yarn",
    "Rounded ends are exact: neither is taken to lie within rounding of an integer. Otherwise "
    "each end is a ratio of logarithms, one of an argument with five roundings and a division. "
    "The place on the ramp is two differences and a division.",
    {
        end_err: either(
            Eq(rounded, 1),
            0,
            (5 + k_div) * r / (2 * log(b))
            + (2 * k_log + k_div + 3 + 1 / log(b)) * greatest(size(lo), size(hi)),
        ),
        ramp_err: (k_div + 3) * size(ramp) + end_err * (1 + 2 * size(ramp)) / size(span),
    },
)


@dataclass(frozen=True)
class Yarn(Scaling):
    factor: float
    original_max_position_embeddings: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    attention_factor: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None

    rope_type = "yarn"
    reads_context = True
    clauses = (BLEND, YARN, YARN_AMPLITUDE, BLEND_BUDGET, YARN_BUDGET)
    dialects = MappingProxyType(
        {
            "vllm-deepseek": (YARN_DEEPSEEK,),
            "sglang": (YARN_SGLANG,),
            "ggml": (YARN_GGML,),
            "yarn-paper": (TURNS_RAMP, YARN_PAPER, TURNS_RAMP_BUDGET),
        }
    )

    def __post_init__(self) -> None:
        slow_end = number("beta_slow", self.beta_slow)
        settle(
            self,
            factor=number("factor", self.factor),
            original_max_position_embeddings=whole(
                "original_max_position_embeddings", self.original_max_position_embeddings
            ),
            beta_fast=number("beta_fast", self.beta_fast, low=slow_end),
            beta_slow=slow_end,
            truncate=flag("truncate", self.truncate),
        )
        if self.attention_factor is not None:
            settle(self, attention_factor=number("attention_factor", self.attention_factor))
        for name in ("mscale", "mscale_all_dim"):
            if getattr(self, name) is not None:
                settle(self, **{name: number(name, getattr(self, name), low=0)})

    def values(self, rope: RopeParameters) -> Values:
        return {
            s: self.factor,
            L: self.original_max_position_embeddings,
            high: self.beta_fast,
            low: self.beta_slow,
            truncate: int(self.truncate),
            A_given: self.attention_factor or 0,
            mscale: -1 if self.mscale is None else self.mscale,
            mscale_all: -1 if self.mscale_all_dim is None else self.mscale_all_dim,
        }
