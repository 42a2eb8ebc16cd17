"""Probes whose mistake shows only in a large call."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ropespec.oracle.cases import probes
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.limits import DryRun, Limits, Shape
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.cases.settings import Setting
from ropespec.oracle.scopes import rules_for
from ropespec.spec.call.parameters import RANKS
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import Strides

# Heads times their width, as in Llama 3.1 405B. 2^31 elements are then 131,072 tokens.
_HIDDEN = 16_384
_MOST_HEADS = 128
_DENSE = Strides.CONTIGUOUS
# The rows of a large batch, unless they are too short to fill it.
_ROWS = 17
# Attention's work grows with the square of the length, so its dry runs are no longer than this.
_ATTENTION_LENGTH = 32_768


def _passes(signature: Signature, capabilities: Capabilities) -> Conditions:
    trains = capabilities.backward and rules_for(signature).checks_gradients
    return Conditions(gradient=_DENSE if trains else None)


def past_the_grid(signature: Signature, capabilities: Capabilities) -> Iterator[Probe]:
    """More tokens, and more rows, than the second and third axes of a grid can have."""
    yield from probes.LARGE
    if (conditions := _passes(signature, capabilities)).gradient:
        for probe in probes.LARGE:
            yield replace(probe, name=f"{probe.name}-gradient", conditions=conditions)


def model_size(signature: Signature, capabilities: Capabilities) -> Probe:
    """A prefill of Llama 3 8B, with over 65,535 heads of tokens."""
    tokens, heads = (1100, 4) if signature.scope.mixes_tokens else (2085, 32)
    return Probe(
        "model-size",
        "a capped grid that does not loop, or a path that only a large call takes",
        *(1, tokens, heads, heads // 4, "prefill"),
        conditions=_passes(signature, capabilities),
        one_dtype=True,
        many_heads=True,
    )


# The widths of real models that no setting has.
OTHER_WIDTHS = (32, 40, 48, 72, 88, 100, 112, 120, 160)
# Llama 4's context. A kernel may build a cache of that many rows, so its heads are narrow.
FARTHEST_WIDTH = 4
FARTHEST = replace(
    probes.FAR_EDGES,
    name="farthest",
    purpose="a position that wraps past a million",
    reach=10 * 2**20,
    one_dtype=True,
    many_heads=True,
)


def other_width(signature: Signature) -> Probe:
    purpose = "tiles that do not cover this width"
    plain = rules_for(signature).small
    return replace(plain, name="width", purpose=purpose, one_dtype=True, many_heads=True)


def dry_runs(
    signature: Signature, capabilities: Capabilities, setting: Setting, limits: Limits
) -> Iterator[Probe]:
    """Small calls. A backend follows each with the largest such call that the limits allow."""
    if not signature.data:
        return
    rules, conditions = rules_for(signature), _passes(signature, capabilities)
    plain = replace(
        rules.small, batch=5, heads=6, kv_heads=3, one_dtype=True, conditions=conditions
    )
    heads = limits.heads or (min(-(-_HIDDEN // setting.rope.head_dim), _MOST_HEADS),) * 2
    batches: tuple[Shape, ...] = ((_ROWS, _DENSE), (None, _DENSE))
    alone: tuple[Shape, ...] = ((1, _DENSE),)
    if limits.contiguous.isdisjoint(signature.data):
        alone += ((1, signature.views[0]),)
    if not rules.extreme_sizes:
        limits = replace(limits, max_tokens=min(limits.max_tokens, _ROWS * _ATTENTION_LENGTH))
        batches, alone = batches[:1], ()
    if signature.takes(*RANKS):  # a sequence is two chunks
        limits = replace(limits, length_step=math.lcm(2, limits.length_step))
    many = DryRun(limits, *heads, batches, alone)
    yield replace(plain, name="many-sequences", purpose="offsets across a batch", dry_run=many)
    if alone:
        one, purpose = DryRun(limits, *heads, alone, batches), "offsets within one sequence"
        yield replace(plain, name="one-sequence", purpose=purpose, batch=1, dry_run=one)
