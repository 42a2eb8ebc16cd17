"""From a kernel's instances to a verdict on each obligation."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

from ropespec.proofs.kernels.eager import prove as eager
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Declined, Evidence, NotUnderstood, Suspect
from ropespec.proofs.kernels.instance import Instance, Subject
from ropespec.proofs.kernels.watching import LaunchesTriton
from ropespec.proofs.prove import Verdict

# The most tokens in one call, and rows in a cache, that a proof about Triton speaks for.
LIMITS = {"tokens": 2**22, "cache rows": 2**24}
_MOST_REPLAYS = 3


@dataclass(frozen=True)
class Counterexample:
    suspect: Suspect
    replay: str  # what went wrong in the real call
    safe: Mapping[str, int] | None = None  # limits within which the whole kernel is proved


@dataclass(frozen=True)
class Outcome:
    """What became of one obligation. Counterexamples are the smallest for each memory layout."""

    name: str
    verdict: Verdict
    reason: str = ""
    counterexamples: tuple[Counterexample, ...] = ()


@dataclass(frozen=True)
class Proof:
    method: str  # eager, triton or none
    outcomes: tuple[Outcome, ...]
    evidence: Evidence
    limits: Mapping[str, int]
    sources: Mapping[str, str]  # each file that ran or was compiled, and its SHA-256

    @property
    def verdict(self) -> Verdict:
        verdicts = {outcome.verdict for outcome in self.outcomes}
        if "refuted" in verdicts:
            return "refuted"
        return "proved" if verdicts == {"proved"} else "unknown"


def not_attempted(reason: str) -> Proof:
    return Proof("none", (Outcome("values", "unknown", reason),), Evidence(), {}, {})


def prove_kernel(
    subject: Subject,
    at_shapes: Sequence[Instance],
    for_all_sizes: Sequence[Instance],
    limits: Mapping[str, int] = LIMITS,
) -> Proof:
    """The first instances are for an eager function, and the second for one that uses Triton."""
    if not for_all_sizes[0].whole_cache:
        limits = {"tokens": limits["tokens"]}
    if evidence := _eagerly(subject, at_shapes):
        method, names, limits = "eager", eager.OBLIGATIONS, {}
    else:
        method, names = "triton", tuple(OBLIGATIONS)
        evidence = _through_triton(subject, for_all_sizes, limits)
    sources = _digests(evidence)
    backward = any(instance.gradient for instance in evidence.covered or at_shapes)
    if not backward and any(instance.gradient for instance in at_shapes):
        evidence.doubt("the kernel declines every call with gradients", "values")
    if not evidence.suspects and not evidence.doubts:
        _cross_check(subject, evidence)
    outcomes = [
        _outcome(n, subject, evidence, limits) for n in names if backward or n != "gradient"
    ]
    return Proof(method, tuple(outcomes), evidence, limits, sources)


def _eagerly(subject: Subject, instances: Sequence[Instance]) -> Evidence | None:
    """None for a kernel that uses Triton."""
    with suppress(LaunchesTriton), _noticing_launches():
        return _gather(instances, partial(eager.prove_eager, subject))
    return None


def _through_triton(
    subject: Subject, instances: Sequence[Instance], limits: Mapping[str, int]
) -> Evidence:
    from ropespec.proofs.kernels.triton.compiling import Compiler
    from ropespec.proofs.kernels.triton.prove import prove_triton

    prove = partial(prove_triton, subject, limits=limits, compiler=Compiler())
    evidence = _gather(instances, prove)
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


def _gather(instances: Sequence[Instance], prove: Callable[[Instance, Evidence], None]) -> Evidence:
    evidence = Evidence()
    for instance in instances:
        try:
            prove(instance, evidence)
            evidence.covered[instance] = None
        except Declined as reason:
            evidence.declined[f"{instance.geometry}, {instance.manner}: {reason}"] = None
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


def _cross_check(subject: Subject, evidence: Evidence) -> None:
    """A real call of each instance, which a sound proof never contradicts."""
    for instance in evidence.covered:
        if failure := subject.disagreement(instance):
            evidence.doubt(f"the trace is right, but a real call is not: {failure}", "values")
            return


def _tokens(suspect: Suspect) -> tuple[int, ...]:
    sizes, instance = suspect.sizes, suspect.instance
    elements = instance.rope.head_dim * instance.heads[0][1]
    return sizes["S"] * (1 if instance.packed else sizes["B"]), sizes.get("P", 0), elements


def _outcome(name: str, subject: Subject, evidence: Evidence, limits: Mapping[str, int]) -> Outcome:
    by_layout: dict[str, list[Suspect]] = {}
    for suspect in evidence.suspects:
        if suspect.obligation == name:
            by_layout.setdefault(suspect.instance.strides, []).append(suspect)
    confirmed = []
    for strides, suspects in by_layout.items():
        smallest = sorted(suspects, key=_tokens)[:_MOST_REPLAYS]
        if found := next(filter(None, map(subject.confirm, smallest)), None):
            confirmed.append(Counterexample(*found, _safe(evidence, strides, limits)))
            if name not in ("overflow", "grid"):  # whose sizes depend on the layout
                break
    if confirmed:
        return Outcome(name, "refuted", "", tuple(confirmed))
    if by_layout:
        suspect = min(next(iter(by_layout.values())), key=_tokens)
        place = f" ({suspect.line})" if suspect.line else ""
        return Outcome(name, "unknown", f"no replay confirms that {suspect.what}{place}")
    if name in evidence.doubts:
        return Outcome(name, "unknown", evidence.doubts[name])
    return Outcome(name, "proved")


def _safe(evidence: Evidence, strides: str, limits: Mapping[str, int]) -> dict[str, int] | None:
    """Every goal for this layout was shown within these limits."""
    unbounded = any(
        (s.obligation, s.instance.strides) not in evidence.safe for s in evidence.suspects
    )
    if evidence.doubts or unbounded or not limits:
        return None
    lowered = [safe for (_, layout), safe in evidence.safe.items() if layout == strides]
    safe = {name: min(each.get(name, most) for each in lowered) for name, most in limits.items()}
    return safe if all(safe.values()) else None
