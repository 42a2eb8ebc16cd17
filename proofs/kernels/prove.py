"""From a kernel's invocations to a verdict on each obligation."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ropespec.proofs.kernels import NotUnderstood, wording
from ropespec.proofs.kernels.cuda import prove as cuda
from ropespec.proofs.kernels.cuda.host import CudaHost
from ropespec.proofs.kernels.eager import prove as eager
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Declined, Evidence, Suspect
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import LaunchesTriton
from ropespec.proofs.kernels.polynomial import unknown
from ropespec.proofs.kernels.questions import Answers, explore
from ropespec.proofs.kernels.results import Counterexample, ObligationResult, Proof
from ropespec.proofs.kernels.sizes import resized, size_names
from ropespec.proofs.kernels.surroundings import DEVICES, possible_answers
from ropespec.proofs.solving.solver import solver_version
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Strides

_MOST_REPLAYS = 3
# Each takes a proof for all sizes of its own, and more would come near the time limit.
_MOST_ANSWERS = 12


_Method = Callable[[Invocation[Any], Evidence, Answers], set[str]]


def prove_kernel(
    harness: Harness,
    at_shapes: Sequence[Invocation[Any]],
    for_all_sizes: Sequence[Invocation[Any]],
    limits: Mapping[str, int],
    host: CudaHost,
) -> Proof:
    """The first invocations are for an eager function, and the second for one that uses Triton.

    `limits` has the most tokens in a call, and perhaps sequences and cache rows.
    """
    if evidence := _eagerly(harness, at_shapes):
        method = "eager"
        names = tuple(name for name in OBLIGATIONS if name not in eager.NOT_APPLICABLE)
        if evidence.doubts and (launched := _through_cuda(harness, host)):
            method, evidence, limits = "cuda", launched, {}
            names = tuple(name for name in OBLIGATIONS if name not in cuda.NOT_APPLICABLE)
        else:
            evidence = _at_all_sizes(harness, at_shapes, limits, evidence)
            limits = {} if evidence.only_at_shapes else limits
    else:
        method, names = "triton", tuple(OBLIGATIONS)
        evidence = _through_triton(harness, for_all_sizes, limits)
    if at_shapes[0].signature.scope.computes_table:
        evidence.positions = wording.positions(at_shapes[0], harness.max_position)
    sources = _digests(evidence)
    backward = any(invocation.gradient for invocation in evidence.covered or at_shapes)
    if not backward and any(invocation.gradient for invocation in at_shapes):
        evidence.doubt("the kernel declines every call with gradients", "values")
    if not evidence.suspects and not evidence.doubts:
        _cross_check(harness, evidence)
    obligations = [
        _result(n, harness, evidence, limits) for n in names if backward or n != "gradient"
    ]
    used = ["torch", "triton"] if method == "triton" else ["torch"]
    tools = [solver_version(), *(f"{name} {sys.modules[name].__version__}" for name in used)]
    tools += [host.compiler] if method == "cuda" else []
    return Proof(method, tuple(obligations), evidence, limits, sources, ", ".join(tools))


def _eagerly(harness: Harness, invocations: Sequence[Invocation[Any]]) -> Evidence | None:
    """None for a kernel that uses Triton."""
    with suppress(LaunchesTriton), _noticing_launches():
        devices = [harness.device] if harness.device else DEVICES
        stand_ins = partial(harness.stand_ins, for_all_sizes=False)
        return _gather(invocations, stand_ins, devices, partial(eager.prove_eager, harness))
    return None


def _at_all_sizes(
    harness: Harness,
    invocations: Sequence[Invocation[Any]],
    limits: Mapping[str, int],
    at_shapes: Evidence,
) -> Evidence:
    """A second attempt on eager code, with the same heads. The first stands if this fails."""
    if at_shapes.suspects or at_shapes.keeps_state:
        return replace(at_shapes, only_at_shapes="it was not tried")
    if prod(map(len, at_shapes.asked.values())) > _MOST_ANSWERS:
        reason = f"what it asks of its surroundings has over {_MOST_ANSWERS} answers"
        return replace(at_shapes, only_at_shapes=reason)
    from ropespec.proofs.kernels.symbolic.prove import prove_for_all_sizes  # which takes seconds

    sizes = {name: unknown(name) for name in size_names(invocations[0].signature)}
    unsized = dict.fromkeys(resized(one, sizes) for one in (*invocations, *at_shapes.covered))
    devices = [harness.device] if harness.device else DEVICES
    evidence = Evidence(doubts={"values": "it launches a Triton kernel at other sizes"})
    with suppress(LaunchesTriton), _noticing_launches():
        prove = partial(prove_for_all_sizes, harness, limits=limits)
        evidence = _gather(list(unsized), list, devices, prove)
    # Much code raises on a symbolic size, and on no real one.
    raising = sorted(
        (each for each in evidence.suspects if each.obligation == "result"), key=_tokens
    )
    if not any(map(harness.confirm, raising[:_MOST_REPLAYS])):
        evidence.suspects = [each for each in evidence.suspects if each.obligation != "result"]
    if evidence.doubts and not evidence.suspects:
        return replace(at_shapes, only_at_shapes=next(iter(evidence.doubts.values())))
    # What would be the fault of a launch shows here as a wrong value.
    evidence.suspects = [
        replace(each, obligation="values") if each.obligation in eager.NOT_APPLICABLE else each
        for each in evidence.suspects
    ]
    return evidence


def _through_cuda(harness: Harness, host: CudaHost) -> Evidence | None:
    """None for a kernel that launches nothing."""
    if (launches := host.launches()) is False:
        return None
    devices = list(dict.fromkeys(["cuda", *([harness.device] if harness.device else DEVICES)]))
    stand_ins, prove = partial(host.invocations, True), partial(cuda.prove_cuda, harness, host)
    evidence = _gather(host.invocations(False), stand_ins, devices, prove)
    return evidence if launches or evidence.launched else None


def _through_triton(
    harness: Harness, invocations: Sequence[Invocation[Any]], limits: Mapping[str, int]
) -> Evidence:
    try:
        from ropespec.proofs.kernels.symbolic.prove import prove_for_all_sizes
        from ropespec.proofs.kernels.triton.compiling import Compiler
        from ropespec.proofs.kernels.triton.launching import Launcher
    except ImportError as error:  # the prover leans on parts of Triton that old releases lack
        evidence = Evidence()
        evidence.doubt(f"the prover cannot use triton {sys.modules['triton'].__version__}: {error}")
        return evidence

    launching = partial(Launcher, Compiler())
    prove = partial(prove_for_all_sizes, harness, limits=limits, launching=launching)
    # A launch is always for a GPU, even where the CPU is declared for the interpreter's sake.
    devices = list(dict.fromkeys(["cuda", *([harness.device] if harness.device else DEVICES)]))
    evidence = _gather(invocations, partial(harness.stand_ins, for_all_sizes=True), devices, prove)
    if not evidence.launched:
        evidence.doubt(
            "the kernel can reach a Triton kernel, but never launches one: "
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
    invocations: Sequence[Invocation[Any]],
    stand_ins: Callable[[], Sequence[Invocation[Any]]],
    devices: Sequence[str],
    prove: _Method,
) -> Evidence:
    evidence, tried = Evidence(), dict.fromkeys(invocations)
    declines: dict[tuple[str, str], list[Invocation[Any]]] = {}  # by the answers and the reason
    try:
        usual = [_for_each_answer(one, devices, prove, evidence, declines) for one in invocations]
        for one in () if all(usual) else stand_ins():
            if one not in tried:
                tried[one] = None
                _for_each_answer(one, devices, prove, evidence, declines)
    except NotUnderstood as error:
        evidence.doubt(str(error))
    except Exception as error:  # a traceback's exit status would read as refuted
        evidence.doubt(f"the prover itself fails, with {error!r:.200}")
    for (answers, reason), declined in declines.items():
        calls = ["every call"] if len(declined) == len(tried) else map(wording.sized_call, declined)
        evidence.declined |= dict.fromkeys(f"{call}{answers}: {reason}" for call in calls)
    if not evidence.covered:
        evidence.doubt("the kernel declines every call")
    return evidence


def _for_each_answer(
    invocation: Invocation[Any],
    devices: Sequence[str],
    prove: _Method,
    evidence: Evidence,
    declines: dict[tuple[str, str], list[Invocation[Any]]],
) -> bool:
    """Whether the kernel serves the invocation when it is given the usual answers."""
    served: list[set[str]] = []
    usual = True
    for answers in explore(possible_answers(invocation, devices)):
        known = len(evidence.suspects)
        try:
            served.append(prove(invocation, evidence, answers))
        except Declined as reason:
            key = wording.answered(answers.given), str(reason)
            declines.setdefault(key, []).append(invocation)
            usual &= bool(answers.unusual)
            continue
        except NotUnderstood as error:
            raise NotUnderstood(f"{error}{wording.answered(answers.unusual)}") from None
        for question, answer in answers.given.items():
            evidence.asked.setdefault(question, {})[answer] = None
        found = evidence.suspects[known:]
        evidence.suspects[known:] = [replace(each, answers=answers.given) for each in found]
    if served:
        evidence.covered[invocation] = set.intersection(*served)
    return usual


def _digests(evidence: Evidence) -> dict[str, str]:
    """What was called or compiled comes before the headers that it includes."""
    existing = (file for file in evidence.sources if Path(file).is_file())
    files = sorted(existing, key=lambda file: (not file.endswith((".py", ".cu", ".cpp")), file))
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
        what = suspect.what + place + wording.answered(suspect.answers)
        return ObligationResult(name, "unknown", f"no replay confirms that {what}")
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
