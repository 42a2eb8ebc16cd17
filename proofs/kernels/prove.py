"""From a kernel's invocations to a verdict on each obligation."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ropespec.proofs.kernels import NotUnderstood, wording
from ropespec.proofs.kernels.eager import prove as eager
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Declined, Evidence, Suspect
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import LaunchesTriton
from ropespec.proofs.prove import Verdict
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides

_MOST_REPLAYS = 3


@dataclass(frozen=True)
class Counterexample:
    suspect: Suspect
    replay: str  # what went wrong in the real call
    safe: Mapping[str, int] | None = None  # limits within which the whole kernel is proved


@dataclass(frozen=True)
class ObligationResult:
    """What became of one obligation. Counterexamples are the smallest for each memory layout."""

    name: str
    verdict: Verdict
    reason: str = ""
    counterexamples: tuple[Counterexample, ...] = ()


@dataclass(frozen=True)
class Proof:
    method: str  # eager, triton or none
    obligations: tuple[ObligationResult, ...]
    evidence: Evidence
    limits: Mapping[str, int]
    sources: Mapping[str, str]  # each file that ran or was compiled, and its SHA-256

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.obligations}
        if "refuted" in verdicts:
            return "refuted"
        return "proved" if verdicts == {"proved"} else "unknown"


def not_attempted(reason: str) -> Proof:
    return Proof("none", (ObligationResult("values", "unknown", reason),), Evidence(), {}, {})


def prove_kernel(
    harness: Harness,
    at_shapes: Sequence[Invocation[Any]],
    for_all_sizes: Sequence[Invocation[Any]],
    limits: Mapping[str, int],
) -> Proof:
    """The first invocations are for an eager function, and the second for one that uses Triton.

    For Triton, `limits` has the most tokens in a call, and perhaps sequences and cache rows.
    """
    if evidence := _eagerly(harness, at_shapes):
        method, limits = "eager", {}
        names = tuple(name for name in OBLIGATIONS if name not in eager.NOT_APPLICABLE)
    else:
        method, names = "triton", tuple(OBLIGATIONS)
        evidence = _through_triton(harness, for_all_sizes, limits)
    sources = _digests(evidence)
    backward = any(invocation.gradient for invocation in evidence.covered or at_shapes)
    if not backward and any(invocation.gradient for invocation in at_shapes):
        evidence.doubt("the kernel declines every call with gradients", "values")
    if not evidence.suspects and not evidence.doubts:
        _cross_check(harness, evidence)
    obligations = [
        _result(n, harness, evidence, limits) for n in names if backward or n != "gradient"
    ]
    return Proof(method, tuple(obligations), evidence, limits, sources)


def _eagerly(harness: Harness, invocations: Sequence[Invocation[Any]]) -> Evidence | None:
    """None for a kernel that uses Triton."""
    with suppress(LaunchesTriton), _noticing_launches():
        return _gather(invocations, partial(eager.prove_eager, harness))
    return None


def _through_triton(
    harness: Harness, invocations: Sequence[Invocation[Any]], limits: Mapping[str, int]
) -> Evidence:
    from ropespec.proofs.kernels.triton.compiling import Compiler
    from ropespec.proofs.kernels.triton.prove import prove_triton

    prove = partial(prove_triton, harness, limits=limits, compiler=Compiler())
    evidence = _gather(invocations, prove)
    if not evidence.launched:
        evidence.doubt(
            "the kernel can reach a Triton kernel, but never launches one on CPU tensors: "
            "declare the function that does"
        )
    return evidence


@contextmanager
def _noticing_launches() -> Iterator[None]:
    if "triton" not in sys.modules:  # a kernel that imports it later is caught by its globals
        yield
        return
    from triton.runtime.jit import KernelInterface

    with patch.object(KernelInterface, "__getitem__", side_effect=LaunchesTriton):
        yield


def _gather(
    invocations: Sequence[Invocation[Any]], prove: Callable[[Invocation[Any], Evidence], set[str]]
) -> Evidence:
    evidence = Evidence()
    for invocation in invocations:
        try:
            evidence.covered[invocation] = prove(invocation, evidence)
        except Declined as reason:
            evidence.declined[f"{wording.call(invocation)}: {reason}"] = None
        except NotUnderstood as error:
            evidence.doubt(str(error))
            break
        except Exception as error:  # a traceback's exit status would read as refuted
            evidence.doubt(f"the prover itself fails, with {error!r:.200}")
            break
    if not evidence.covered:
        evidence.doubt("the kernel declines every call")
    return evidence


def _digests(evidence: Evidence) -> dict[str, str]:
    files = sorted(file for file in evidence.sources if Path(file).is_file())
    return {file: sha256(Path(file).read_bytes()).hexdigest() for file in files}


def _cross_check(harness: Harness, evidence: Evidence) -> None:
    """A real call of each invocation, which a sound proof never contradicts."""
    for invocation in evidence.covered:
        if failure := harness.disagreement(invocation):
            evidence.doubt(f"the trace is right, but a real call is not: {failure}", "values")
            return


def _tokens(suspect: Suspect) -> tuple[int, ...]:
    sizes, invocation = suspect.sizes, suspect.invocation
    elements = invocation.rope.head_dim * invocation.sizes.heads
    return (
        sizes["S"] * (1 if invocation.signature.packed else sizes["B"]),
        sizes.get("P", 0),
        elements,
    )


def _result(
    name: str, harness: Harness, evidence: Evidence, limits: Mapping[str, int]
) -> ObligationResult:
    by_layout: dict[Strides, list[Suspect]] = {}
    for suspect in evidence.suspects:
        if suspect.obligation == name:
            by_layout.setdefault(suspect.invocation.strides, []).append(suspect)
    confirmed = []
    for strides, suspects in by_layout.items():
        smallest = sorted(suspects, key=_tokens)[:_MOST_REPLAYS]
        if found := next(filter(None, map(harness.confirm, smallest)), None):
            confirmed.append(Counterexample(*found, _safe(evidence, strides, limits)))
            if name not in ("overflow", "grid"):  # whose sizes depend on the layout
                break
    if confirmed:
        return ObligationResult(name, "refuted", "", tuple(confirmed))
    if by_layout:
        suspect = min(next(iter(by_layout.values())), key=_tokens)
        place = f" ({suspect.line})" if suspect.line else ""
        return ObligationResult(name, "unknown", f"no replay confirms that {suspect.what}{place}")
    if name in evidence.doubts:
        return ObligationResult(name, "unknown", evidence.doubts[name])
    for invocation, discharged in evidence.covered.items():
        if name not in discharged and (name != "gradient" or invocation.gradient):
            return ObligationResult(
                name, "unknown", f"nothing examined it at {wording.call(invocation)}"
            )
    return ObligationResult(name, "proved")


def _safe(evidence: Evidence, strides: Strides, limits: Mapping[str, int]) -> dict[str, int] | None:
    """Every goal for this layout was shown within these limits."""
    unbounded = any(
        (s.obligation, s.invocation.strides) not in evidence.safe for s in evidence.suspects
    )
    if evidence.doubts or unbounded or not limits:
        return None
    lowered = [safe for (_, layout), safe in evidence.safe.items() if layout == strides]
    safe = {name: min(each.get(name, most) for each in lowered) for name, most in limits.items()}
    return safe if all(safe.values()) else None
