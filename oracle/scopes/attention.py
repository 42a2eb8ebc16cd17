"""The attention scope: the kernel rotates queries and keys, and returns attention's output."""

from collections.abc import Sequence
from dataclasses import replace

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.probes import PREFILL, Depth, Probe
from ropespec.oracle.cases.tokens import tokens_of
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.references import Output
from ropespec.oracle.references.attention import Attended
from ropespec.oracle.scopes.attention_data import draw_attention, draw_sent_back
from ropespec.oracle.scopes.base import Fuzzing, ScopeRules
from ropespec.oracle.scopes.steps import Result, Steps
from ropespec.spec.call.scopes import ATTENTION
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import Strides

# An attention kernel may mask by row where it has one set of positions, so those always ascend.
_GAPS = Probe(
    "gaps",
    "rows taken for positions, or wrong frequencies at long distances",
    tokens=7,
    heads=6,
    kv_heads=2,
    positions="ascending",
    reach=4099,
)
_CACHED = replace(
    _GAPS, name="decode", purpose="a query put at its row, not its position", tokens=1, cached=12
)
_BRIEF = (replace(PREFILL, tokens=7), _GAPS, _CACHED)
_BROAD: tuple[Probe, ...] = (
    *_BRIEF,
    replace(_GAPS, name="near", purpose="a small error, where budgets are tight", reach=60),
    replace(
        _GAPS,
        name="far",
        purpose="angles rounded at long positions",
        reach=2**17 + 2,
        for_positions=True,
    ),
    replace(_CACHED, name="chunk", purpose="a mask aligned by row", tokens=3, reach=300),
    replace(
        _CACHED,
        name="ring",
        purpose="cached keys assumed to be in order",
        tokens=3,
        positions="scattered",
        reach=300,
    ),
    replace(_CACHED, name="long-cache", purpose="keys past the first block", batch=1, cached=130),
    replace(
        _GAPS,
        name="long",
        purpose="queries past the first block",
        batch=1,
        tokens=67,
        heads=1,
        kv_heads=1,
        reach=300,
        one_dtype=True,
    ),
    replace(_GAPS, name="single", purpose="axes of size 1", batch=1, tokens=1, heads=1, kv_heads=1),
    replace(_GAPS, name="square", purpose="confused axes", batch=4, tokens=4, heads=4, kv_heads=4),
)
_SHARP = replace(
    _GAPS,
    name="sharp",
    purpose="a wrong softmax scale, or an exp that overflows",
    heads=4,
    reach=24,
    data="sharp",
)
_SPIKE = replace(
    _SHARP,
    name="spike",
    purpose="a softmax scale that is a little too high, in 16 bits",
    batch=1,
    tokens=60,
    heads=1,
    kv_heads=1,
    positions="prefill",
    reach=60,
    data="spike",
)
_BROAD += (_SHARP, replace(_SHARP, name="sharp-decode", tokens=1, heads=8, cached=7), _SPIKE)
_FULL = (
    *_BROAD,
    replace(
        _CACHED,
        name="later-keys",
        purpose="one query taken to see the whole cache, though some keys lie after it",
        positions="early",
        data="mild",
    ),
    replace(
        _CACHED,
        name="longest-cache",
        purpose="keys past the first 1,024",
        batch=1,
        heads=1,
        kv_heads=1,
        cached=1030,
        reach=1100,
        data="mild",
        one_dtype=True,
    ),
)
_LARGE = replace(_CACHED, batch=1, heads=1, kv_heads=1, one_dtype=True, many_heads=True)
_LARGE_CACHES = (
    replace(
        _LARGE,
        name="split-cache",
        purpose="splits of a cache that are merged with no common maximum",
        cached=24_600,
        reach=24_700,
        data="rising",
    ),
    replace(
        _LARGE,
        name="wrapped-ring",
        purpose="a query that sees no key of the first block",
        tokens=270,
        cached=30,
        reach=400,
        positions="reversed",
    ),
)
_BACK = replace(_SHARP, conditions=Conditions(gradient=Strides.CONTIGUOUS))


class AttentionRules(ScopeRules):
    scope = ATTENTION
    small = grouped = sweep = _GAPS
    autocast_dtypes = ("bfloat16",)  # autocast rightly narrows attention's float32
    gradient_probes = (
        replace(_BACK, name="gradient-mild", purpose="a wrong gradient, in 16 bits", data="mild"),
        replace(_BACK, name="gradient-sharp", purpose="an exp that overflows on the way back"),
    )
    large_probes = _LARGE_CACHES
    extreme_sizes = False
    fuzzing = Fuzzing(12, 3, ("ascending", "prefill"), ("random",))

    def probes(self, depth: Depth) -> Sequence[Probe]:
        return {"brief": _BRIEF, "broad": _BROAD, "full": _FULL}[depth]

    def admits(self, probe: Probe, signature: Signature) -> bool:
        if probe.cached and signature.takes("cu_seqlens"):  # the keys would need their own
            return False
        return super().admits(probe, signature)

    def draw(self, case: Case) -> Inputs:
        tokens = tokens_of(case)
        inputs = Inputs(
            case.signature, case.rope, case.format, {}, tokens.positions, tokens.lengths
        )
        return replace(inputs, data=draw_attention(case, inputs))

    def result(self, name: str, steps: Steps[Result]) -> Result:
        return steps.attend()

    def backward(
        self, case: Case, inputs: Inputs, outputs: Sequence[Output]
    ) -> tuple[dict[str, Floats], list[Output]]:
        from ropespec.oracle.references.attention_gradient import gradients_of  # slow to load

        [output] = outputs
        assert isinstance(output.reference, Attended)
        sent = draw_sent_back(case, output.reference)
        gradients = gradients_of(output.reference, sent)
        return {output.name: sent}, [
            Output(f"{name}.grad", output.axes, gradient, inputs.positions_of(name))
            for name, gradient in zip(case.signature.data, gradients, strict=True)
        ]
