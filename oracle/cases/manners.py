"""Probes whose mistake lies in how the call is made: strides, autocast, gradients and the like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ropespec.oracle.cases import probes
from ropespec.oracle.cases.call import Call, Claims
from ropespec.oracle.cases.probes import Manner, Probe
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.precision import FORMATS

_STRIDES = {
    "fused": "data taken for contiguous, when it is a view of a fused QKV projection",
    "transposed": "axes taken to lie in memory in the layout's order",
    "sliced": "a stride or storage offset that is ignored, as when MLA slices its heads",
}

_SPREAD = {
    "spread": "an int32 offset, which wraps in a batch of more than 2^31 elements",
    "spread-heads": "an int32 offset, which wraps in one head-major sequence of 2^31 elements",
    "spread-far": "an unsigned offset, which wraps in a batch of more than 2^32 elements",
}


def probes_for(call: Call, claims: Claims, depth: str) -> Iterator[Probe]:
    """A full setting gets them all, and a broad one those that may interact with its scaling."""
    if depth == "brief":
        return
    full = depth == "full"
    plain = probes.GAPS if call.scope == "attention" else replace(probes.SMALL, heads=4, kv_heads=2)
    long = replace(plain, reach=70_001)

    def probe(template: Probe, name: str, purpose: str, manner: Manner) -> Probe:
        return replace(template, name=name, purpose=purpose, manner=manner)

    if call.data and not claims.contiguous:
        for memory, purpose in _STRIDES.items():
            if full or memory == "fused":
                yield probe(plain, memory, purpose, Manner(memory=memory))
        if full:
            one_token = replace(plain, batch=3, tokens=1, one_dtype=True)
            yield probe(one_token, "fused-decode", _STRIDES["fused"], Manner(memory="fused"))
    if claims.backward and call.scope != "attention":
        yield probe(long, "gradient", "a missing or wrong gradient", Manner(gradient="random"))
        if full:
            purpose = "a broadcast upstream gradient that is taken for contiguous, or written to"
            yield probe(plain, "gradient-of-sum", purpose, Manner(gradient="broadcast"))
            purpose = "a backward pass that assumes a table of unit norm"
            integers = replace(plain, data="integers")
            yield probe(integers, "gradient-integers", purpose, Manner(gradient="random"))
        if full and not claims.contiguous:
            strided = Manner(memory="transposed", gradient="random")
            yield probe(plain, "gradient-transposed", "strides in the backward pass", strided)
    yield probe(long, "autocast", "angles that autocast narrows", Manner(mode="autocast"))
    if claims.module and call.scope == "table":  # the other scopes cast the module in every case
        yield probe(long, "cast", "frequencies that a model's cast narrows", Manner(mode="cast"))
    if not full:
        return

    plain, long = replace(plain, one_dtype=True), replace(long, one_dtype=True)
    if claims.empty and call.scope != "attention":
        yield probes.EMPTY
    if claims.int32_positions and not call.real_positions:
        yield probe(long, "int32", "int32 positions read as int64", Manner(index_dtype="int32"))
    if claims.meta_init:
        yield probe(
            plain, "meta", "buffers left empty after meta construction", Manner(mode="meta")
        )
    if call.scope in ("rotate", "table", "shift"):
        yield probe(long, "tf32", "angles from a matrix product in TF32", Manner(mode="tf32"))
    if call.whole_cache and not call.consecutive:
        for side in ("before", "after"):
            yield probe(plain, f"stray-{side}", "a position outside the table", Manner(stray=side))


def thorough_probes(call: Call, claims: Claims) -> Iterator[Probe]:
    """Those that are slow, or that hunt a mistake which only extreme use meets."""
    yield compiled(call)
    if not call.data or call.scope == "attention":
        return
    plain = replace(probes.SMALL, batch=5, heads=6, kv_heads=3, one_dtype=True)
    # The Triton backend follows these two with a call of the same kind, past 2^31 elements.
    whole = replace(plain, manner=Manner(gradient="random" if claims.backward else None))
    yield replace(whole, name="many-sequences", purpose="offsets across a batch")
    yield replace(whole, name="one-sequence", purpose="offsets within one sequence", batch=1)
    if claims.contiguous:
        return
    for memory, purpose in _SPREAD.items():
        yield replace(plain, name=memory, purpose=purpose, manner=Manner(memory=memory))
    if call.layout != "thd":
        purpose = "the stride of an axis of size 1, which `contiguous()` leaves as it is"
        one_token = replace(plain, name="transposed-decode", tokens=1)
        yield replace(one_token, purpose=purpose, manner=Manner(memory="transposed"))


def compiled(call: Call) -> Probe:
    template = probes.GAPS if call.scope == "attention" else probes.EDGES
    purpose = "a result that torch.compile changes"
    return replace(template, name="compiled", purpose=purpose, manner=Manner(mode="compiled"))


def dtypes_for(probe: Probe, call: Call, claims: Claims, dtypes: Sequence[str]) -> Sequence[str]:
    if probe.manner.mode == "cast":
        return [dtype for dtype in claims.dtypes if dtype in ("float16", "bfloat16")]
    if probe.manner.mode == "autocast":
        # Other mixes crash correct code, and autocast rightly narrows attention's float32.
        allowed = ("bfloat16",) if call.scope == "attention" else ("float32", "bfloat16")
        tables = call.table_dtype is None or call.table_dtype in allowed
        return [dtype for dtype in dtypes if dtype in allowed and tables]
    if probe.manner.memory.startswith("spread"):  # on a GPU the gaps take real memory
        return [min(dtypes, key=lambda dtype: numpy_dtype(FORMATS[dtype]).itemsize)]
    return dtypes[:1] if probe.one_dtype else dtypes
