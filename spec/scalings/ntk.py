"""NTK-aware scaling, which raises the base: by a fixed amount, or as the call grows."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from sympy import Expr, log

from ropespec.spec.budget.angle import k_div, k_exponent, k_pow, kappa_s
from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import greatest, real, size
from ropespec.spec.rotation import b, e, i, ladder, omega, r, w
from ropespec.spec.scalings.base import L, M, RopeParameters, Scaling, n, s
from ropespec.spec.validation import InputError, number, settle, whole

alpha = real("alpha", "the factor by which the slowest pair is slowed")
b_ntk = real("b_ntk", "the raised base")
kappa_alpha = real("kappa_alpha", "the relative error of alpha, in roundoffs")

NTK = Clause(
    "scaling.ntk",
    "The base is raised so that the fastest pair is kept and the slowest is divided by alpha. "
    "It needs r of at least 4.",
    {b_ntk: b * alpha ** (r / (r - 2)), omega: ladder(b_ntk)},
)

NTK_VLLM = Clause(
    "scaling.ntk.vllm",
    "vLLM slows every pair, the fastest included.",
    {omega: w * alpha ** (-2 * (i + 1) / r)},
)


def _stretch(ratio: Expr) -> Expr:
    return s * ratio - (s - 1)


DYNAMIC = Clause(
    "scaling.dynamic",
    "Past M, alpha grows with the length of the call. Earlier calls play no part.",
    {alpha: _stretch(greatest(n, M) / M)},
)

DYNAMIC_VLLM = Clause(
    "scaling.dynamic.vllm",
    "vLLM fixes the length at the configured M, and measures it against L, which is "
    "max_trained_positions. Without that key, or if M is below it, L is M and nothing is scaled.",
    {alpha: _stretch(M / L)},
)

DYNAMIC_SGLANG = Clause(
    "scaling.dynamic.sglang",
    "SGLang fixes the length at s M, for every position.",
    {alpha: _stretch(s)},
)

NTK_BUDGET = Clause(
    "budget.ntk",
    "The raised base inherits alpha's error, and takes a power and a product. A frequency feels "
    "e times that. The logarithm of alpha's power is in two exponents: its own and the ladder's.",
    {
        kappa_alpha: 1,
        kappa_s: e * (k_pow + 1 + r / (r - 2) * (kappa_alpha + 2 * k_exponent * size(log(alpha)))),
    },
)

NTK_VLLM_BUDGET = Clause(
    "budget.ntk.vllm",
    "The base is multiplied by alpha, and the ladder is divided by one more power of it.",
    {kappa_s: k_pow + k_div + 1 + (e + 2 / r) * (2 + k_exponent * size(log(alpha)))},
)

DYNAMIC_BUDGET = Clause(
    "budget.dynamic",
    "Alpha is a difference, which amplifies its terms' errors. The first has three rounded "
    "inputs, a product and a division, and the second two roundings.",
    {kappa_alpha: ((5 + k_div) * (alpha + s - 1) + 2 * greatest(s, 1)) / alpha + 2},
)


@dataclass(frozen=True)
class Ntk(Scaling):
    alpha: float

    rope_type = "ntk"
    clauses = (NTK, NTK_BUDGET)
    dialects = MappingProxyType(
        dict.fromkeys(["vllm", "vllm-deepseek"], (NTK_VLLM, NTK_VLLM_BUDGET))
    )

    def __post_init__(self) -> None:
        settle(self, alpha=number("alpha", self.alpha))

    def values(self, rope: RopeParameters) -> Values:
        _need_two_pairs(rope)
        return {alpha: self.alpha}

    def to_config(self, rope: RopeParameters) -> dict[str, Any]:
        return {**super().to_config(rope), "factor": self.alpha}  # vLLM's name for it


@dataclass(frozen=True)
class Dynamic(Scaling):
    factor: float
    max_trained_positions: int | None = None  # only vLLM reads it

    rope_type = "dynamic"
    reads_context = True
    clauses = (NTK, DYNAMIC, NTK_BUDGET, DYNAMIC_BUDGET)
    dialects = MappingProxyType(
        {"vllm": (DYNAMIC_VLLM,), "vllm-deepseek": (DYNAMIC_VLLM,), "sglang": (DYNAMIC_SGLANG,)}
    )

    def __post_init__(self) -> None:
        settle(self, factor=number("factor", self.factor))

    def values(self, rope: RopeParameters) -> Values:
        _need_two_pairs(rope)
        context = self.switch_length(rope)
        trained = context if self.max_trained_positions is None else self.max_trained_positions
        return {
            s: self.factor,
            M: context,
            L: min(whole("max_trained_positions", trained), context),
        }

    def switch_length(self, rope: RopeParameters) -> int:
        return rope.context("dynamic NTK")

    def served_length(self, rope: RopeParameters) -> int:
        context = self.switch_length(rope)
        if DYNAMIC_VLLM in self.dialects.get(rope.dialect, ()):
            return context
        return int(context * (self.factor if self.factor > 1 else 2))

    def to_config(self, rope: RopeParameters) -> dict[str, Any]:
        keys = super().to_config(rope)
        if self.max_trained_positions is None:
            del keys["max_trained_positions"]  # vLLM would take a null for a length
        return {**keys, "original_max_position_embeddings": self.switch_length(rope)}


def _need_two_pairs(rope: RopeParameters) -> None:
    if rope.rotary_dim < 4:
        raise InputError("NTK scaling is undefined for a rotated width of 2")
