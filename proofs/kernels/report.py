"""A proof about a kernel as terminal lines, JSON, SMT-LIB files and a citation."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from ropespec.proofs.citation import Citation
from ropespec.proofs.kernels import wording
from ropespec.proofs.kernels.evidence import OBLIGATIONS, Suspect
from ropespec.proofs.kernels.expected import clauses_of
from ropespec.proofs.kernels.results import Counterexample, KernelLabel, Proof, Tested
from ropespec.proofs.kernels.sizes import fixed_sizes
from ropespec.proofs.kernels.stages import stage_clauses
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.norm import Norm
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.clause import Clause

_METHODS = {
    "eager": "eager PyTorch",
    "triton": "Triton",
    "triton-ptx": "Triton, from its PTX",
    "cuda": "CUDA",
    "none": "no proof",
}
# What a default check's verdict makes of a proof, and the word for it.
_AFTER_CHECK = {"pass": "proved", "fail": "refuted", "undecided": "unknown"}
_CHECK_WORDS = {"pass": "tested", "fail": "failed", "undecided": "unknown"}
_DECLINED = "Declined, and so not covered"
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
_MOST_FILES = 8  # that are named beside a hash
# Integers are taken as exact, and each element as having one writer.
_RELIED_ON = ("grid", "hints", "overflow", "bounds", "disjoint")
# Of a Rope's clauses, those that say where a table's entries go and what is done with them.
_APPLIED = ("rotation", "window", "pairing", "output", "table.", "axes", "positions", "angle.")
_COMPUTED = (*_APPLIED, "ladder", "angle", "table", "scaling.")


@dataclass(frozen=True)
class Verification:
    kernel: KernelLabel
    version: str
    proof: Proof
    tested: Tested | None  # a kernel is checked once its obligations are proved

    @property
    def verdict(self) -> str:
        """A proof counts only if a default check passes too."""
        if self.proof.verdict != "proved":
            return self.proof.verdict
        return _AFTER_CHECK[self.tested.verdict] if self.tested else "unknown"

    @property
    def clauses(self) -> list[Clause]:
        every = (clause for one in self.proof.evidence.covered for clause in clauses_of(one))
        used = _COMPUTED if _computes_table(self.proof) else _APPLIED
        rotation = [clause for clause in dict.fromkeys(every) if clause.id.startswith(used)]
        signature = _fused(self.proof)
        return [*rotation, *(stage_clauses(signature) if signature else ())]

    @property
    def digest(self) -> str:
        """Changes with the kernel's source, the clauses, or what the proof covers."""
        parts = [*sorted(self.proof.sources.values()), *(c.digest for c in self.clauses)]
        return sha256("\n".join([*parts, *coverage(self.proof)]).encode()).hexdigest()[:16]

    @property
    def versions(self) -> str:
        return ", ".join(filter(None, [f"ropespec {self.version}", self.proof.tools]))


def _statement(proof: Proof, obligation: str) -> str:
    statements = OBLIGATIONS | (_CUDA_STATEMENTS if proof.method in ("cuda", "triton-ptx") else {})
    if signature := _fused(proof):
        statements |= {"result": "each result has its data's shape, and its declared dtype"}
        statements |= _CACHE_STATEMENTS if signature.cached else {}
    return statements[obligation]


def _fused(proof: Proof) -> Signature | None:
    """The kernel's, if it has stages."""
    return next((one.signature for one in proof.evidence.covered if one.signature.stages), None)


def _slots(proof: Proof) -> str:
    signature = _fused(proof)
    write = signature.stage(CacheWrite) if signature else None
    return wording.slots(write.padding, proof.evidence) if write else ""


def _not_for_all_slots(proof: Proof) -> str:
    return proof.evidence.only_listed_slots or proof.evidence.only_listed_padding


def _computes_table(proof: Proof) -> bool:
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


def _limits(limits: Mapping[str, int]) -> str:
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
        sizes = f"every batch size and length from 1, up to {_limits(proof.limits)} in a call"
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


def _call(suspect: Suspect) -> str:
    invocation = suspect.invocation
    tuned = f", the autotuner's configs[{suspect.tuning}]" * (suspect.tuning is not None)
    call = wording.call(invocation, "; ") + tuned + wording.answered(suspect.answers)
    return f"{wording.sizes(suspect.sizes, invocation)}; {call}"


def _counterexample_lines(found: Counterexample) -> Iterator[tuple[str, str]]:
    suspect = found.suspect
    yield "at", _call(suspect)
    yield "what", suspect.what + (f" ({suspect.line})" if suspect.line else "")
    yield "replay", found.replay
    if found.safe:
        yield "safe", f"with these strides, everything is proved up to {_limits(found.safe)}"


def _reach(proof: Proof) -> str:
    """What a proof covers, in one line."""
    covered = proof.evidence.covered
    if proof.limits:
        kinds = dict.fromkeys(map(wording.geometry, covered))
        geometries = "; ".join(kinds) if len(kinds) <= 3 else "the heads and widths listed"
        where = f"at every size up to {_limits(proof.limits)}, but only with {geometries}"
    else:
        shapes = {(*fixed_sizes(one).values(), wording.geometry(one)) for one in covered}
        longest = max(one.sizes.tokens for one in covered)
        where = f"but only at the {len(shapes)} shapes listed, of length {longest} at most"
        if proof.evidence.only_listed_slots:
            where += ", with two slot mappings each"
        elif proof.evidence.only_listed_padding:
            where += f", with the padding listed past {wording.MOST_PADDED} tokens"
        where += ", and the eps listed" * any(one.numbers for one in covered)
    own = f" and positions, with frequencies {_nearness(proof)}" * _computes_table(proof)
    if _slots(proof) and not proof.evidence.only_listed_slots:
        own += " and every slot mapping without repeats"
    declined = ", and not in the calls declined" * bool(proof.evidence.declined)
    return f" for all data{own}, {where}{declined}"


def _heading(verification: Verification) -> Iterator[str]:
    proof, tested = verification.proof, verification.tested
    reach = _reach(proof) if verification.verdict == "proved" else ""
    if tested and tested.verdict != "pass":
        reach = f", since a default check {'fails' if tested.verdict == 'fail' else 'is undecided'}"
    yield f"{verification.kernel.name}: {verification.verdict}{reach} ({_METHODS[proof.method]})"
    if limits := ", ".join(f"{name}={value}" for name, value in verification.kernel.limits.items()):
        yield f"  within {limits}".replace("'", '"')


def lines(verification: Verification) -> list[str]:
    proof, shown = verification.proof, list(_heading(verification))
    first, *others = proof.obligations
    if first.reason and all(result.reason == first.reason for result in others):
        return shown + _wrapped(first.reason, "  ") + _listed(_DECLINED, proof.evidence.declined)
    told = set()
    for result in proof.obligations:
        shown.append(f"  {result.verdict:8} {result.name:9} {_statement(proof, result.name)}")
        if reason := result.reason:
            shown += _wrapped("for the same reason" if reason in told else reason, "      ")
            told.add(reason)
        for found in result.counterexamples:
            for label, text in _counterexample_lines(found):
                shown += _wrapped(text, f"      {label:7}")
    if tested := verification.tested:
        shown += _wrapped(tested.summary, f"  {_CHECK_WORDS[tested.verdict]:8} {'check':9} ")
        shown += [f"      rerun  {tested.command}"] * (tested.verdict != "pass")
    shown += _listed(_DECLINED, proof.evidence.declined)
    if any(result.verdict == "proved" for result in proof.obligations):
        shown += _listed("Covers", coverage(proof)) + _listed("Assumes", assumptions(proof))
    if proof.verdict == "proved" and proof.evidence.only_at_shapes:
        shown += _listed("Not proved for all sizes", [proof.evidence.only_at_shapes])
    if proof.verdict == "proved" and (reason := _not_for_all_slots(proof)):
        shown += _listed("Not proved for all slot mappings", [reason])
    if verification.verdict == "proved":
        shown.append(f"  Hash {verification.digest}, over {_files(proof)}")
    return shown


def _listed(heading: str, items: Iterable[str]) -> list[str]:
    shown = [line for item in items for line in _wrapped(item, "    - ")]
    return [f"  {heading}:", *shown] if shown else []


def _wrapped(text: str, lead: str) -> list[str]:
    """An element's index stays on one line."""
    glued = re.sub(r"\[.*?\]", lambda index: index[0].replace(" ", "\N{NBSP}"), text)
    wrapper = textwrap.TextWrapper(
        100, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\N{NBSP}", " ") for line in wrapper.wrap(glued)]


def _files(proof: Proof) -> str:
    named = [f"{Path(file).name} (SHA-256 {sha[:16]})" for file, sha in proof.sources.items()]
    if (more := len(named) - _MOST_FILES) > 1:
        named[_MOST_FILES:] = [f"and {more} more, which --json lists"]
    return ", ".join(named) or "no source file"


def document(verifications: Iterable[Verification]) -> dict[str, Any]:
    return {"format": 1, "kernels": list(map(_entry, verifications))}


def _entry(verification: Verification) -> dict[str, Any]:
    proof = verification.proof
    return {
        "name": verification.kernel.name,
        "verdict": verification.verdict,
        "method": proof.method,
        "obligations": [
            {
                "name": result.name,
                "verdict": result.verdict,
                "statement": _statement(proof, result.name),
                "reason": result.reason or None,
                "counterexample": next(map(_example, result.counterexamples), None),
                "other_counterexamples": list(map(_example, result.counterexamples[1:])),
            }
            for result in proof.obligations
        ],
        "check": verification.tested and asdict(verification.tested),
        "limits": dict(verification.kernel.limits),
        "covers": coverage(proof),
        "not_for_all_sizes": proof.evidence.only_at_shapes or None,
        "not_for_all_slots": _not_for_all_slots(proof) or None,
        "declined": list(proof.evidence.declined),
        "assumptions": assumptions(proof),
        "clauses": [clause.id for clause in verification.clauses],
        "sources": dict(proof.sources),
        "hash": verification.digest if verification.verdict == "proved" else None,
        "versions": verification.versions,
        "command": verification.kernel.command,
    }


def _example(found: Counterexample) -> dict[str, Any]:
    suspect, invocation = found.suspect, found.suspect.invocation
    return {
        "sizes": dict(suspect.sizes),
        "heads": {name: invocation.heads_of(name) for name in invocation.signature.data},
        "head_dim": invocation.rope.head_dim,
        "rotary_dim": invocation.rope.rotary_dim,
        "strides": wording.strides(invocation),
        "dtype": invocation.dtype,
        "backward": bool(invocation.gradient),
        "autotuner_config": suspect.tuning,
        "surroundings": dict(suspect.answers),
        "what": suspect.what,
        "line": suspect.line or None,
        "replay": found.replay,
        "safe_up_to": found.safe and dict(found.safe),
    }


def certificates(verification: Verification) -> dict[str, str]:
    """A file for each query that a proved obligation may rest on, by file name."""
    files, counts = {}, Counter[str]()
    stem = re.sub(r"[^\w.-]", "_", verification.kernel.name, flags=re.ASCII)
    for query, obligation in verification.proof.evidence.queries.items():
        counts[obligation] += 1
        purpose = OBLIGATIONS.get(obligation, "the runs of the wrapper cover every size")
        name = f"{stem}.{obligation}.{counts[obligation]:04}.smt2"
        files[name] = query.as_file(
            [
                f"ropespec verify {stem}: one step towards showing that",
                f"{purpose}.",
                "Asserted: its hypotheses, the definitions of its unknowns, and its negated goal.",
            ]
        )
    return files


def citation(verification: Verification) -> Citation:
    proof = verification.proof
    claims = "; ".join(_statement(proof, result.name) for result in proof.obligations)
    labelled = {
        "Covered": coverage(proof),
        "Declined": proof.evidence.declined,
        "": [text.replace("`", "").removesuffix(".") for text in assumptions(proof)],
    }
    given = "positions" if _computes_table(proof) else "tables"
    return Citation(
        f"kernel.{verification.kernel.name}",
        f"For all real data and {given}, in the calls that are covered: {claims}.",
        tuple((label, text) for label, texts in labelled.items() for text in texts),
        (
            ("Method", _METHODS[proof.method]),
            ("Clauses", ", ".join(clause.id for clause in verification.clauses)),
            ("Source", _files(proof)),
        ),
        verification.versions,
        verification.digest,
        verification.kernel.command,
    )
