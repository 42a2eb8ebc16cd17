"""Proves one invocation of a kernel that launches CUDA code, on each card that it tells apart."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ropespec.proofs.kernels.cuda.device import DeviceMemory, OnDevice
from ropespec.proofs.kernels.cuda.host import CudaHost, Launches
from ropespec.proofs.kernels.cuda.tracing import LauncherTracer
from ropespec.proofs.kernels.cuda.words import Positions
from ropespec.proofs.kernels.eager.memory import Symbolic
from ropespec.proofs.kernels.eager.prove import positions_below, prove_elements
from ropespec.proofs.kernels.eager.tracing import Tracer
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Evidence, Suspect
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import Isolation, TracedCall
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.spec.call.invocation import Invocation

# Integers wrap as they do on a card, and an element that is left unwritten has the wrong value.
NOT_APPLICABLE = ("hints", "overflow", "covered")
_OF_LAUNCHES = {"grid", "bounds", "disjoint"}
# What it takes to pass arguments to a library, and what torch looks up for an operation in C++.
_PLUMBING = (
    "torch._library.simple_registry.",
    *("ctypes.CDLL.__getattr__", "ctypes.CDLL.__getitem__", "ctypes.cast"),
    *(f"_ctypes.{name}" for name in ("byref", "POINTER", "pointer", "sizeof", "addressof")),
)


class _Stopped(Exception):
    """A launch broke a rule, so what it left in memory means nothing."""


def prove_cuda(
    harness: Harness,
    host: CudaHost,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
) -> set[str]:
    """What it discharges. Raises `NotUnderstood` or `Declined`."""
    discharged = set(OBLIGATIONS)
    for card in host.cards:
        known = len(evidence.suspects)
        shown, asked = _on_a_card(harness, host, card, invocation, evidence, answers)
        discharged &= shown
        if not asked:
            break
        evidence.asked.setdefault("the card", {})[card] = None
        found = evidence.suspects[known:]
        evidence.suspects[known:] = [replace(s, what=f"on {card}, {s.what}") for s in found]
    return discharged


def _on_a_card(
    harness: Harness,
    host: CudaHost,
    card: str,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
) -> tuple[set[str], bool]:
    """What it discharges, and whether the launcher asked which card it is."""
    signature, rows = invocation.signature, positions_below(harness, invocation)
    by_offsets = signature.takes("offsets") and not signature.takes("positions")
    device = DeviceMemory(Positions(rows - (invocation.sizes.tokens if by_offsets else 1)))

    def from_inputs(value: object) -> bool:
        return isinstance(value, OnDevice) and device.depends(value)

    isolation = Isolation(evidence, answers, OnDevice, from_inputs)
    isolation.followed = (*_PLUMBING, *(f"{name}." for name in host.modules))
    tracer, launches = Tracer(isolation, rows), Launches(card, device, isolation)

    def call(tensors: Mapping[str, Symbolic]) -> TracedCall:
        bound = harness.bind(invocation)
        try:
            handed = {name: device.handed(tensor) for name, tensor in tensors.items()}
            with (
                host.following(invocation, handed, launches),
                LauncherTracer(tracer, device, host.operators),
            ):
                made = isolation.call(bound, invocation, handed, harness.declines)
        finally:
            device.release()
            evidence.launched |= bool(launches.count)
            evidence.sources |= launches.sources
            if launches.faults:
                raise _Stopped
        results = list(made.results), dict(made.gradients)
        return TracedCall(*tree_map_only(torch.Tensor, device.traced, results))

    try:
        shown = prove_elements(invocation, evidence, tracer, call)
    except _Stopped:
        obligation, what = launches.faults[0]
        evidence.suspects.append(Suspect(obligation, invocation, fixed_sizes(invocation), what))
        evidence.doubt(f"a launch is not followed once it breaks `{obligation}`")
        shown = set()
    return shown and shown | _OF_LAUNCHES, launches.asked_of_card
