"""Runs a few of a Triton kernel's cases again, from the PTX that Triton compiles.

That shows what the interpreter cannot: a call that does not compile, a race between the warps of
one program, and the card's approximate arithmetic. A build takes much longer than a case, so
a case is run again only if its call is of a kind that none before it was.
"""

from dataclasses import dataclass, field, replace

from ropespec.conformance.backends.triton.ways import INTERPRETED, compiling
from ropespec.conformance.finding import Finding, loosest
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.spec.precision import TIGHTEST

# A narrower head lies within one warp, however Triton lays a tile out.
_WIDE = 64


@dataclass
class CompiledPass:
    _tried: set[tuple[object, ...]] = field(default_factory=set)

    def is_due(self, kernel: Kernel, case: Case, ran_on: str | None) -> bool:
        plain = not (case.large or case.before or case.probe.dry_run)
        interpreted = kernel.device == "cpu" and ran_on == INTERPRETED
        return plain and interpreted and not _kinds(case) <= self._tried

    def follow(self, kernel: Kernel, case: Case, interpreted: Finding) -> Finding:
        """The finding of a case that has passed, with what its compiled run adds to it."""
        if not self.is_due(kernel, case, interpreted.ran_on):
            return interpreted
        self._tried |= _kinds(case)
        with compiling():
            compiled = run_case(kernel, case, interpreted.grade or TIGHTEST)
        if compiled.failed:
            message = f"compiled for an H100: {compiled.message}"
            return replace(compiled, message=message, claims=interpreted.claims)
        if compiled.status == "unsupported":
            return replace(interpreted, uncompiled=compiled.doubt or compiled.message)
        grade = loosest([interpreted.grade, compiled.grade])
        return replace(interpreted, grade=grade, ratio=max(interpreted.ratio, compiled.ratio))


def _kinds(case: Case) -> set[tuple[object, ...]]:
    """What changes the code. Triton makes a constant of a size of 1, and it shares a tile among
    warps by the tile's shape and by which addresses are multiples of 16."""
    rope, probe = case.rope, case.probe
    ones = probe.batch == 1, probe.tokens == 1, probe.heads == 1
    kinds: set[tuple[object, ...]] = {("ones", *ones) if probe.tokens == 1 else ("several",)}
    if rope.head_dim >= _WIDE:
        sizes = rope.head_dim, rope.rotary_dim // 2, rope.head_dim - rope.rotary_dim
        tile = (rope.head_dim - 1).bit_length(), *(size % 16 == 0 for size in sizes)
        kinds |= {("tile", *tile), ("partial", rope.rotary_dim < rope.head_dim)}
        kinds |= {("strides", probe.conditions.strides)}
        kinds |= {("dtype", case.dtype), ("many heads", probe.heads > 16)}
    return kinds | {("gradient", bool(probe.conditions.gradient), rope.head_dim >= _WIDE)}
