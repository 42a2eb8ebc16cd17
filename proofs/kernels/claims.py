"""What a proof about a kernel claims, for which calls, and on what assumptions."""

import math
from collections.abc import Mapping

from ropespec.proofs.kernels import wording
from ropespec.proofs.kernels.evidence import OBLIGATIONS
from ropespec.proofs.kernels.results import Proof
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.quantisation import Quantisation

_PRECONDITIONS = {
    "positions": "Every position is a row of the cache.",
    "offsets": "Every sequence ends within the cache, which has at least S rows.",
    "cu_seqlens": "cu_seqlens starts at 0, never falls, and ends at the number of tokens.",
}
_FAITHFUL = {
    "eager": "The function does with a real tensor what it does with a traced one on the CPU.",
    "triton": "The wrapper does with a real tensor what it does with a symbolic one on the CPU, "
    "and Triton's later stages keep the meaning of its IR. Nothing ran on a GPU.",
    "triton-ptx": "The wrapper does on a GPU what it does with a stand-in for an H100, whose "
    "allocations start at a page. Only Triton's PTX for that card is proved. Each launch starts "
    "when the work before it has ended. A barrier and a shuffle order the accesses of their "
    "threads. The assembler keeps the meaning of the PTX. Nothing ran on a GPU.",
    "cuda": "The wrapper and the launcher do on a GPU what they do with its stand-in, which is an "
    "H100 unless another card is listed, and whose allocations start at a page. What C++ keeps "
    "between calls, or asks of its surroundings, is not seen. Each launch starts when the work "
    "before it has ended. A barrier, a __syncwarp, a shuffle and a vote order the accesses of "
    "their threads. The assembler keeps the meaning of the PTX. Nothing ran on a GPU.",
}
# In CUDA, threads may use one place by turns, and tensors may be bounded by their storage.
_CUDA_STATEMENTS = {
    "bounds": "every access is within its tensor, or its shared or local memory",
    "disjoint": "no two threads race, unless both store the same value",
}
_CACHE_STATEMENTS = {
    "inputs": "no argument is changed but the caches, and q or k if `inplace` is declared",
    "values": "results and slots hold the specification's values, and other slots keep theirs",
}
_OF_STAGES = {
    Norm: "A norm's root is an opaque function of its radicand, whose constants (eps and "
    "1 / width) are compared as float32. Other values of eps than those listed are not covered.",
    CacheWrite: "What is returned for a token whose slot is -1 is not judged.",
    Quantisation: "Each scale is any real number above 0. A code is the value over its scale, "
    "clamped to the largest code. Its rounding to fp8 is the identity.",
}
# Integers are taken as exact, and each element as having one writer.
_RELIED_ON = ("grid", "hints", "overflow", "bounds", "disjoint")


def statement_of(proof: Proof, obligation: str) -> str:
    statements = OBLIGATIONS | (_CUDA_STATEMENTS if proof.method in ("cuda", "triton-ptx") else {})
    if signature := fused_signature(proof):
        statements |= {"result": "each result has its data's shape, and its declared dtype"}
        statements |= _CACHE_STATEMENTS if signature.cached else {}
    return statements[obligation]


def fused_signature(proof: Proof) -> Signature | None:
    """The kernel's, if it has stages."""
    return next((one.signature for one in proof.evidence.covered if one.signature.stages), None)


def _slots(proof: Proof) -> str:
    signature = fused_signature(proof)
    write = signature.stage(CacheWrite) if signature else None
    return wording.slots(write.padding, proof.evidence) if write else ""


def not_for_all_slots(proof: Proof) -> str:
    return proof.evidence.only_listed_slots or proof.evidence.only_listed_padding


def computes_table(proof: Proof) -> bool:
    return any(one.signature.scope.computes_table for one in proof.evidence.covered)


def _nearness(proof: Proof) -> str:
    """The deviation, rounded up to a power of two. The specification's constants are float64."""
    return f"within a relative 2^{math.ceil(math.log2(proof.evidence.deviation + 2**-52))}"


def _table(proof: Proof, signature: Signature) -> list[str]:
    if signature.scope.computes_table:
        return [
            "Sine and cosine are opaque functions, so their accuracy is not judged.",
            "Each angle is its pair's own position times a constant. That constant, and any "
            f"amplitude, is {_nearness(proof)} of the specification's, and is taken for it. "
            "Other bases and scalings than those listed are not covered.",
            *(_PRECONDITIONS[name] for name in signature.among(["cu_seqlens"])),
        ]
    return [
        f"The table is any real numbers in {signature.table} form, so its angles are not judged.",
        *(_PRECONDITIONS[name] for name in sorted(signature.among(_PRECONDITIONS))),
    ]


def in_words(limits: Mapping[str, int]) -> str:
    return " and ".join(f"{n:,} {name[:-1] if n == 1 else name}" for name, n in limits.items())


def coverage(proof: Proof) -> list[str]:
    """Exactly the calls that the verdict speaks for."""
    covered = proof.evidence.covered
    if not covered:
        return []
    strides: dict[tuple[str, str, str], list[str]] = {}
    for one in covered:
        shape = "; ".join(
            filter(None, [wording.sizes(fixed_sizes(one), one), wording.geometry(one)])
        )
        extras = "int32 positions; " * (one.index_dtype == "int32") + wording.passes(one)
        strides.setdefault((shape, extras, one.dtype), []).append(wording.strides(one))
    dtypes: dict[tuple[str, str, str], list[str]] = {}
    for (shape, extras, dtype), each in strides.items():
        dtypes.setdefault((shape, extras, ", ".join(dict.fromkeys(each))), []).append(dtype)
    sizes = "only these shapes"
    if proof.limits:
        sizes = f"every batch size and length from 1, up to {in_words(proof.limits)} in a call"
    but = ", but for what is declined" * bool(proof.evidence.declined)
    return [
        f"layout {next(iter(covered)).signature.layout}; {sizes}{but}",
        *(
            f"{shape}; {', '.join(of)}; {extras}; {how}"
            for (shape, extras, how), of in dtypes.items()
        ),
        *filter(None, [proof.evidence.positions, _slots(proof)]),
        *(
            f"as the kernel asks, {question} = {', '.join(answers)}"
            for question, answers in proof.evidence.asked.items()
        ),
    ]


def assumptions(proof: Proof) -> list[str]:
    if not proof.evidence.covered:
        return []
    invocation = next(iter(proof.evidence.covered))
    open_ones = [
        o.name for o in proof.obligations if o.name in _RELIED_ON and o.verdict != "proved"
    ]
    provisos = [f"The rest is shown only for calls that meet `{name}`." for name in open_ones]
    signature = invocation.signature
    return [
        *provisos,
        "Arithmetic is over the reals, and a change of precision is the identity. Rounding is "
        "left to `ropespec check`.",
        *_table(proof, signature),
        *(text for kind, text in _OF_STAGES.items() if signature.stage(kind)),
        "Arguments do not overlap in memory, and tables and positions are contiguous.",
        *["A result's gradient has the strides of its data."] * bool(invocation.gradient),
        "All tensors are on one device. Globals, and whatever was settled at import or in a "
        "constructor, are as in this run.",
        _FAITHFUL[proof.method],
        *proof.evidence.assumptions,
    ]


def reach_of(proof: Proof) -> str:
    """What a proof covers, in one line."""
    covered = proof.evidence.covered
    if proof.limits:
        kinds = dict.fromkeys(map(wording.geometry, covered))
        geometries = "; ".join(kinds) if len(kinds) <= 3 else "the heads and widths listed"
        where = f"at every size up to {in_words(proof.limits)}, but only with {geometries}"
    else:
        shapes = {(*fixed_sizes(one).values(), wording.geometry(one)) for one in covered}
        longest = max(one.sizes.tokens for one in covered)
        where = f"but only at the {len(shapes)} shapes listed, of length {longest} at most"
        provisos = ["the eps listed"] * any(one.numbers for one in covered)
        if proof.evidence.only_listed_slots:
            provisos.append("two slot mappings each")
        elif proof.evidence.only_listed_padding:
            provisos.append(f"the padding listed past {wording.MOST_PADDED} tokens")
        where += f", with {' and '.join(provisos)}" * bool(provisos)
    own = f" and positions, with frequencies {_nearness(proof)}" * computes_table(proof)
    if _slots(proof) and not proof.evidence.only_listed_slots:
        own += " and every slot mapping without repeats"
    declined = ", and not in the calls declined" * bool(proof.evidence.declined)
    return f" for all data{own}, {where}{declined}"
