"""Dialects other than the declared one, and what each does with a scaling."""

from collections.abc import Iterable
from dataclasses import replace

from ropespec.conformance.diagnosis.mistake import FROM_PARAMETERS, Mistake
from ropespec.spec.clause import Clause
from ropespec.spec.rope import Rope
from ropespec.spec.scalings import longrope, ntk, proportional, yarn
from ropespec.spec.scalings.base import DIALECTS

# What a kernel does that follows this clause of a dialect.
DOES: dict[Clause, str] = {
    ntk.NTK_VLLM: "slow every pair under NTK, the fastest too",
    ntk.DYNAMIC_VLLM: "fix dynamic NTK's length at max_position_embeddings, and measure it "
    "against max_trained_positions",
    ntk.DYNAMIC_SGLANG: "fix dynamic NTK's length at factor times max_position_embeddings, "
    "whatever the call's length",
    yarn.YARN_SGLANG: "ignore YaRN's attention_factor, and take the ratio of the mscales whenever "
    "both keys are there",
    yarn.YARN_DEEPSEEK: "always round the ends of YaRN's ramp, and always take the ratio of the "
    "mscales",
    yarn.YARN_GGML: "always round the ends of YaRN's ramp",
    yarn.YARN_PAPER: "make YaRN's ramp linear in turns, and its amplitude always 1 + 0.1 ln s",
    longrope.LONGROPE_VLLM: "choose LongRoPE's list by max_position_embeddings, and derive its "
    "amplitude from that",
    longrope.LONGROPE_SGLANG: "take LongRoPE's long list one token late, and derive its amplitude "
    "from max_position_embeddings",
    proportional.PROPORTIONAL_UNSCALED: "ignore proportional RoPE's factor",
}
# And one that follows none of them, by scaling.
USUALLY = {
    "ntk": "multiply the base by alpha^(r/(r-2))",
    "dynamic": "stretch dynamic NTK's base by each call's own length, its last position + 1, once "
    "that exceeds max_position_embeddings",
    "yarn": "round the ends of YaRN's ramp unless `truncate` is false, and take attention_factor, "
    "else the ratio of the mscales if both are non-zero, else 1 + 0.1 ln s",
    "longrope": "take LongRoPE's long list once the last position + 1 exceeds the original length, "
    "with the amplitude attention_factor, else sqrt(1 + ln factor / ln L)",
    "proportional": "divide proportional RoPE's frequencies by its factor",
}


def _does(rope: Rope, dialect: str) -> str:
    own = (DOES[clause] for clause in rope.scaling.dialects.get(dialect, ()) if clause in DOES)
    return next(own, USUALLY[rope.scaling.rope_type])


def spelt_out(mistake: Mistake, ropes: Iterable[Rope]) -> Mistake:
    """With what the kernel does and what it should do, for the scalings that it fails with."""
    name = mistake.id.removeprefix("dialect.")
    both = ((_does(r, name), _does(r, r.dialect)) for r in ropes if r.scaling.dialects)
    differences = dict(pair for pair in both if pair[0] != pair[1])
    if not differences:
        return mistake
    return replace(
        mistake,
        summary=f"{mistake.summary}: you {'; you '.join(differences)}",
        fix=f"{mistake.fix}; if not, {'; '.join(differences.values())}",
    )


def _dialect(name: str) -> Mistake:
    return Mistake(
        f"dialect.{name}",
        f"you read the scaling in the dialect of {DIALECTS[name]}, and not in the declared one",
        f'if that is meant, declare dialect="{name}"',
        FROM_PARAMETERS,
        lambda context: context.rope.dialect != name and bool(context.rope.scaling.dialects),
        rope=lambda context, rope: replace(rope, dialect=name),
    )


MISTAKES = tuple(map(_dialect, DIALECTS))
