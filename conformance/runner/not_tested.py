"""What a run leaves untested. It follows from the cases that were judged, and not from the plan."""

from collections.abc import Iterator, Sequence

from ropespec.conformance.finding import Finding, Traits
from ropespec.conformance.runner.session import KernelSummary
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stages_for
from ropespec.spec.call.parameters import SCALES
from ropespec.spec.precision import FORMATS
from ropespec.spec.scalings import SCALINGS

# With no more widths than this, all are named.
_FEW_WIDTHS = 3


def not_tested(summary: KernelSummary, findings: Sequence[Finding]) -> Iterator[str]:
    signature = summary.signature
    yield from rules_for(signature).untested()
    for stage in stages_for(signature):
        yield from stage.untested()
    judged = [finding.traits for finding in findings if finding.traits and finding.judged]
    if not judged or not signature.scope.has_tokens:
        return
    yield from _parameters(summary, judged)
    if others := [name for name in FORMATS if all(each.dtype != name for each in judged)]:
        yield ", ".join(others)
    if signature.data and not any(each.gradient for each in judged):
        yield "gradients"
    strided = {name for each in judged for name in each.strided}
    dense = [
        name for name in signature.tensors if name not in (*strided, "cu_seqlens", "grid", *SCALES)
    ]
    if dense and summary.capabilities.has_strides:
        yield f"strides in {', '.join(dense)}"
    if not any(f.traits and not f.traits.tokens and f.status != "unsupported" for f in findings):
        yield "calls with no tokens"
    if signature.scope.computes_table or signature.whole_cache:
        yield f"positions past {max(each.reach for each in judged) - 1:,}"
    yield f"values in calls of more than {max(each.tokens for each in judged):,} tokens"
    yield from _conditions(summary, judged, findings)


def _parameters(summary: KernelSummary, judged: Sequence[Traits]) -> Iterator[str]:
    if summary.model:
        yield f"any parameters but those of {summary.model.name}"
        return
    scalings = {each.scaling for each in judged}
    if summary.signature.scope.computes_table and (others := SCALINGS.keys() - scalings):
        yield f"scalings {', '.join(name for name in SCALINGS if name in others)}"
    widths = sorted({each.head_dim for each in judged})
    if len(widths) > _FEW_WIDTHS:
        yield f"heads wider than {widths[-1]}"
    else:
        yield f"head widths other than {', '.join(map(str, widths))}"
    if not any(each.partial for each in judged):
        yield "partial rotary"


def _conditions(
    summary: KernelSummary, judged: Sequence[Traits], findings: Sequence[Finding]
) -> Iterator[str]:
    signature, has = summary.signature, summary.capabilities.modes
    modes = {each.mode for each in judged}
    if Mode.COMPILED in has and Mode.COMPILED not in modes:
        usual = summary.capabilities.usually_compiled
        yield summary.capabilities.compiler + " (--thorough)" * (not usual)
    if signature.data and summary.capabilities.has_strides and not any(e.vast for e in judged):
        # Eager code is followed only into a vast cache.
        sampled = any(finding.dry_run and finding.ran_on != "cpu" for finding in findings)
        yield f"{'values' if sampled else 'offsets'} in tensors past 2^31 elements (--thorough)"
    if signature.caches and not any(_reached_far_slots(f, summary.on_gpu) for f in findings):
        yield "offsets in caches past 2^31 elements"
    if summary.on_gpu and signature.whole_cache:
        yield "positions outside the table"
    if reason := next(filter(None, (finding.uncompiled for finding in findings)), None):
        yield f"what Triton compiles ({reason})"
    if not summary.on_gpu and Mode.TF32 in has:
        yield "TF32, and all else that needs a GPU"


def _reached_far_slots(finding: Finding, on_gpu: bool) -> bool:
    """Wide strides show nothing of eager code, which may work on a dense copy of the cache."""
    if not (finding.traits and finding.judged) or finding.doubt:
        return False
    launched = finding.interpretable if on_gpu else finding.ran_on != "cpu"
    by_strides = finding.traits.vast_cache and launched
    return by_strides or (finding.traits.far_slots and finding.dry_run)
