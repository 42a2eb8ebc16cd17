"""Proves one invocation of a kernel that launches CUDA code, on each card that it tells apart."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.cuda.device import DeviceMemory, OnDevice
from ropespec.proofs.kernels.cuda.footprints import entanglement
from ropespec.proofs.kernels.cuda.host import CudaHost, Launches
from ropespec.proofs.kernels.cuda.tracing import LauncherTracer
from ropespec.proofs.kernels.cuda.words import Positions
from ropespec.proofs.kernels.eager.memory import Memory, Symbolic, places
from ropespec.proofs.kernels.eager.prove import positions_below, prove_elements
from ropespec.proofs.kernels.eager.tracing import Tracer
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Evidence, Suspect
from ropespec.proofs.kernels.harness import Harness
from ropespec.proofs.kernels.isolation import Isolation, TracedCall, uncollected
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.proofs.kernels.slots import Mappings, over_mappings
from ropespec.proofs.kernels.stages import as_bshd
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


@uncollected()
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
        known, runs = len(evidence.suspects), dict[Mappings, Launches]()
        prove = partial(_on_a_card, harness, host, card, invocation, evidence, answers, runs)
        discharged &= over_mappings(invocation, evidence, prove, partial(_entangled, runs))
        if not any(each.asked_of_card for each in runs.values()):
            break
        evidence.asked.setdefault("the card", {})[card] = None
        found = evidence.suspects[known:]
        evidence.suspects[known:] = [replace(s, what=f"on {card}, {s.what}") for s in found]
    return discharged


def _entangled(runs: Mapping[Mappings, Launches], live: Mappings, padded: Mappings) -> str:
    if live.padding_is_known or padded.padding_is_known:
        return "the wrapper learns which tokens are padding"
    return entanglement(runs[live].device.footprint, runs[padded].device.footprint)


def _on_a_card(
    harness: Harness,
    host: CudaHost,
    card: str,
    invocation: Invocation[Any],
    evidence: Evidence,
    answers: Answers,
    runs: dict[Mappings, Launches],
    mappings: Mappings,
) -> set[str]:
    """What it discharges. It adds itself to `runs`."""
    signature, rows = invocation.signature, positions_below(harness, invocation)
    by_offsets = signature.takes("offsets") and not signature.takes("positions")
    positions = Positions(rows - (invocation.sizes.tokens if by_offsets else 1))
    device, results = DeviceMemory(positions, mappings), list[Any]()
    is_listed = bool(mappings.slots) and not mappings.vary

    def from_inputs(value: object) -> bool:
        return isinstance(value, OnDevice) and device.depends(value)

    isolation = Isolation(evidence, answers, OnDevice, from_inputs)
    isolation.followed = (*_PLUMBING, *(f"{name}." for name in host.modules))
    tracer = Tracer(isolation, rows, mappings)
    launches = runs[mappings] = Launches(card, device, isolation)

    def call(tensors: Mapping[str, Symbolic]) -> TracedCall:
        bound, tensors = harness.bind(invocation), dict(tensors)
        if is_listed:  # and so the same for all inputs
            listed = tensors["slots"]
            tensors["slots"] = Symbolic.of(listed, Memory(isolation))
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
        if is_listed and (
            device.depends(handed["slots"]) or not torch.equal(handed["slots"], listed)
        ):
            raise NotUnderstood("the kernel writes to slots")
        results[:] = tree_map_only(torch.Tensor, device.traced, list(made.results))
        return TracedCall(results, tree_map_only(torch.Tensor, device.traced, dict(made.gradients)))

    try:
        shown = prove_elements(invocation, evidence, tracer, call)
    except _Stopped:
        obligation, what = launches.faults[0]
        indices: Any = {("slots", (token,)): slot for token, slot in enumerate(mappings.slots)}
        sizes = fixed_sizes(invocation)
        evidence.suspects.append(Suspect(obligation, invocation, sizes, what, indices=indices))
        evidence.doubt(f"a launch is not followed once it breaks `{obligation}`")
        shown = set()
    for name, result in zip(signature.results, results, strict=False) if shown else ():
        if mappings.vary and name in signature.returned and isinstance(result, Symbolic):
            cells = as_bshd(places(result), signature.layout).reshape(len(mappings.slots), -1)
            storage = device.number_of(result.memory)
            device.footprint.results |= {(storage, at): t for (t, _), at in np.ndenumerate(cells)}
    return shown and shown | _OF_LAUNCHES
