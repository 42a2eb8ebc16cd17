"""LongRoPE (Ding et al., 2024), as Phi-3 uses it."""

from dataclasses import dataclass
from types import MappingProxyType

from sympy import Expr, log, sqrt

from ropespec.spec.clause import Clause, Values
from ropespec.spec.notation import either, integer, real
from ropespec.spec.rotation import A, omega, w
from ropespec.spec.scalings.base import A_given, L, M, RopeParameters, Scaling, n, s
from ropespec.spec.scalings.linear import DIVISOR_BUDGET
from ropespec.spec.validation import InputError, listed, number, settle, whole

f_short = real("f_short", "the pair's entry in short_factor")
f_long = real("f_long", "the pair's entry in long_factor")
length = integer("length", "the length that chooses between the two lists")


def _gain(factor: Expr) -> Expr:
    return either(factor > 1, sqrt(1 + log(factor) / log(L)), 1)


LONGROPE = Clause(
    "scaling.longrope",
    "Each pair has its own divisor, from the long list if the call outgrows the original "
    "context. The amplitude is the same for both lists.",
    {
        length: n,
        omega: w / either(length > L, f_long, f_short),
        A: either(A_given > 0, A_given, _gain(s)),
    },
)

LONGROPE_VLLM = Clause(
    "scaling.longrope.vllm",
    "vLLM chooses by the length that it serves, here M. It reads neither factor nor "
    "attention_factor.",
    {length: M, A: _gain(M / L)},
)

LONGROPE_SGLANG = Clause(
    "scaling.longrope.sglang",
    "SGLang goes long one token later, when a position exceeds L. Its amplitude is vLLM's.",
    {length: n - 1, A: _gain(M / L)},
)


@dataclass(frozen=True)
class LongRope(Scaling):
    short_factor: tuple[float, ...]
    long_factor: tuple[float, ...]
    original_max_position_embeddings: int
    factor: float
    attention_factor: float | None = None

    rope_type = "longrope"
    reads_context = True
    clauses = (LONGROPE, DIVISOR_BUDGET)
    dialects = MappingProxyType(
        {"vllm": (LONGROPE_VLLM,), "vllm-deepseek": (LONGROPE_VLLM,), "sglang": (LONGROPE_SGLANG,)}
    )

    def __post_init__(self) -> None:
        for name in ("short_factor", "long_factor"):
            entries = listed(name, getattr(self, name))
            settle(self, **{name: tuple(number(f"each {name}", entry) for entry in entries)})
        settle(
            self,
            factor=number("factor", self.factor),
            original_max_position_embeddings=whole(
                "original_max_position_embeddings", self.original_max_position_embeddings, low=2
            ),
        )
        if self.attention_factor is not None:
            settle(self, attention_factor=number("attention_factor", self.attention_factor))

    def values(self, rope: RopeParameters) -> Values:
        for name in ("short_factor", "long_factor"):
            if len(getattr(self, name)) != rope.rotary_dim // 2:
                raise InputError(
                    f"{name} has {len(getattr(self, name))} entries, but a rotated width of "
                    f"{rope.rotary_dim} has {rope.rotary_dim // 2} pairs"
                )
        return {
            f_short: self.short_factor,
            f_long: self.long_factor,
            s: self.factor,
            L: self.original_max_position_embeddings,
            M: rope.context("LongRoPE"),
            A_given: self.attention_factor or 0,
        }

    def switch_length(self, rope: RopeParameters) -> int:
        return self.original_max_position_embeddings
