"""Probes whose mistake lies in how the call is made: strides, autocast, gradients and the like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ropespec.oracle.cases import probes
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.conditions import Conditions, Mode
from ropespec.oracle.cases.probes import Depth, Probe
from ropespec.oracle.rounding import numpy_dtype
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stages_for
from ropespec.spec.call.parameters import POSITIONS, TABLES
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import SPREAD, Strides

# The mistake that each kind of strides hunts.
_HUNTS = {
    Strides.FUSED: "data taken for contiguous, when it is a view of a fused QKV projection",
    Strides.TRANSPOSED: "axes taken to lie in memory in the layout's order",
    Strides.HEAD_MAJOR: "the head stride taken to be less than the token stride",
    Strides.SLICED: "a stride or storage offset that is ignored, as when MLA slices its heads",
    Strides.EXPANDED: "a result that is given the data's strides, though one is 0",
    Strides.SPREAD: "an int32 offset, which wraps in a batch of more than 2^31 elements",
    Strides.SPREAD_HEADS: "an int32 offset, which wraps in a head-major sequence of 2^31 elements",
    Strides.SPREAD_FAR: "an unsigned offset, which wraps in a batch of more than 2^32 elements",
}
_DENSE = Strides.CONTIGUOUS
_HALVES = ("float16", "bfloat16")


def _under(template: Probe, name: str, purpose: str, **conditions: Any) -> Probe:
    return replace(template, name=name, purpose=purpose, conditions=Conditions(**conditions))


def _strided(template: Probe, strides: Strides) -> Probe:
    return _under(template, strides.value, _HUNTS[strides], strides=strides)


def probes_for(signature: Signature, capabilities: Capabilities, depth: Depth) -> Iterator[Probe]:
    """A full setting gets them all, and a broad one those that may interact with its scaling."""
    if depth == "brief":
        return
    full, rules = depth == "full", rules_for(signature)
    plain, long = rules.grouped, replace(rules.grouped, reach=70_001)

    if signature.data:
        wanted = signature.views if full else [Strides.FUSED]
        yield from (_strided(plain, strides) for strides in _HUNTS if strides in wanted)
        if full:
            one_token = replace(plain, batch=3, tokens=1, one_dtype=True)
            yield replace(_strided(one_token, Strides.FUSED), name="fused-decode")
    if capabilities.backward and rules.checks_gradients:
        yield _under(long, "gradient", "a missing or wrong gradient", gradient=_DENSE)
        yield from rules.gradient_probes
        if full:
            yield from _more_gradients(plain, signature)
    yield _under(long, "autocast", "angles that autocast narrows", mode=Mode.AUTOCAST)
    if capabilities.module and Mode.CAST in rules.modes:
        yield _under(long, "cast", "frequencies that a model's cast narrows", mode=Mode.CAST)
    if capabilities.usually_compiled:
        yield _compiled(signature)
    if not full:
        return

    yield probes.NEAREST
    plain, long = replace(plain, one_dtype=True), replace(long, one_dtype=True)
    if not signature.packed:
        yield from _expanded(plain, signature)
    if signature.takes("cu_seqlens") and not signature.shared_table:
        padded = replace(plain, batch=6, tokens=4, lengths=(0, 4, 0, 0, 3, 0))
        yield _under(padded, "padded", "empty sequences at the ends, and side by side")
    if capabilities.empty and rules.extreme_sizes:
        yield probes.EMPTY
    if capabilities.int32_positions and not signature.real_positions:
        yield _under(long, "int32", "int32 positions read as int64", index_dtype="int32")
    if capabilities.meta_init:
        yield _under(plain, "meta", "buffers left empty after meta construction", mode=Mode.META)
    if Mode.TF32 in rules.modes:
        yield _under(long, "tf32", "angles from a matrix product in TF32", mode=Mode.TF32)
    if signature.whole_cache and not signature.consecutive:
        for side in ("before", "after"):
            yield _under(plain, f"stray-{side}", "a position outside the table", stray=side)


def _more_gradients(plain: Probe, signature: Signature) -> Iterator[Probe]:
    purpose = "a broadcast upstream gradient that is taken for contiguous, or written to"
    yield _under(plain, "gradient-of-sum", purpose, gradient=Strides.BROADCAST)
    purpose = "a backward pass that assumes a table of unit norm"
    yield _under(replace(plain, data="integers"), "gradient-integers", purpose, gradient=_DENSE)
    purpose, strides = "strides in the backward pass", Strides.TRANSPOSED
    yield _under(plain, "gradient-transposed", purpose, strides=strides, gradient=_DENSE)
    yield _under(probes.NEAREST, "gradient-nearest", probes.NEAREST.purpose, gradient=_DENSE)
    plain, purpose = replace(plain, one_dtype=True), "a backward pass that spoils what it saved"
    yield _under(plain, "gradient-retained", purpose, gradient=_DENSE, retained=True)
    for name in signature.data if len(signature.data) > 1 else ():
        purpose = "one tensor's requires_grad taken for another's"
        yield _under(plain, f"gradient-frozen-{name}", purpose, gradient=_DENSE, frozen=(name,))


def _expanded(plain: Probe, signature: Signature) -> Iterator[Probe]:
    """A stride of 0, as `expand` gives. Data that is overwritten cannot have one."""
    if signature.scope.returns_rotated and not signature.inplace:
        yield _strided(plain, Strides.EXPANDED)
    names = signature.among((*POSITIONS, *(() if signature.whole_cache else TABLES)))
    if names and not signature.shared_table:
        others = tuple((name, Strides.EXPANDED) for name in names)
        yield _under(plain, "expanded-rows", "one row of positions read as several", others=others)


def _compiled(signature: Signature) -> Probe:
    sweep = replace(rules_for(signature).sweep, for_positions=False)
    return _under(sweep, "compiled", "a result that compiling changes", mode=Mode.COMPILED)


def thorough_probes(signature: Signature) -> Iterator[Probe]:
    """Those that are slow, or that take gigabytes of address space."""
    yield _compiled(signature)
    if not signature.data or not rules_for(signature).extreme_sizes:
        return
    plain = replace(probes.SMALL, batch=5, heads=6, kv_heads=3, one_dtype=True)
    yield from (_strided(plain, strides) for strides in SPREAD)
    if not signature.packed:
        purpose = "the stride of an axis of size 1, which `contiguous()` leaves as it is"
        one_token = replace(plain, tokens=1)
        yield _under(one_token, "transposed-decode", purpose, strides=Strides.TRANSPOSED)


def autocast_dtypes(signature: Signature, capabilities: Capabilities) -> list[str]:
    rules = rules_for(signature)
    if not all(stage.under_autocast for stage in stages_for(signature)):
        return []
    allowed = (
        rules.autocast_dtypes if signature.table_dtype in (None, *rules.autocast_dtypes) else ()
    )
    return [dtype for dtype in rules.dtypes(signature, capabilities) if dtype in allowed]


def dtypes_for(probe: Probe, signature: Signature, capabilities: Capabilities) -> Sequence[str]:
    rules, conditions = rules_for(signature), probe.conditions
    dtypes = rules.dtypes(signature, capabilities)
    if conditions.mode == Mode.CAST:
        return [dtype for dtype in capabilities.dtypes if dtype in _HALVES]
    if probe.data in ("lopsided", "top-heavy"):  # which hunt mistakes of 16 bits
        return [dtype for dtype in dtypes if dtype in _HALVES]
    if conditions.mode == Mode.AUTOCAST:
        return autocast_dtypes(signature, capabilities)
    if {conditions.strides, *dict(conditions.others).values()} & set(
        SPREAD
    ):  # on a GPU the gaps take real memory
        return [min(dtypes, key=lambda dtype: numpy_dtype(dtype).itemsize)]
    return dtypes[:1] if probe.one_dtype else dtypes
