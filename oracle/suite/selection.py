"""Crosses settings, probes and dtypes into the cases that fit one kernel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from ropespec.oracle.cases.axes import axes_for
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Depth, Probe
from ropespec.oracle.cases.settings import SETTINGS, XPOS_REACH, Setting, at_width, xpos_for
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stages_for
from ropespec.oracle.suite import condition_probes, sequences, size_probes
from ropespec.oracle.suite.coverage import mixed_probes
from ropespec.oracle.suite.limiting import served_settings, within
from ropespec.oracle.suite.models import digest, model_setting
from ropespec.spec.call.signature import Signature
from ropespec.spec.config import Model
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Unscaled
from ropespec.spec.validation import InputError

# Past 2^16 a float32 has too few bits left for the fraction of a real-valued position.
_REAL_REACH = 2**16
_SHORTEST_CONTEXT = 2048
# The widths at which features are mixed: the two that have fast paths, and one that needs a mask.
_MIXED_WIDTHS = (128, 80, 64)


def cases_for(
    signature: Signature,
    capabilities: Capabilities,
    model: Model | None = None,
    thorough: bool = False,
    limits: Limits | None = None,
) -> list[Case]:
    """The standard settings that the kernel claims, or else every layer type of one model.

    `limits` replaces those that the kernel declares.
    """
    limits = limits or capabilities.limits(signature)
    settings = settings_for(signature, capabilities, model, limits)
    singles: list[Case | None] = []
    several: list[Case | None] = []
    # One call of a model's size is enough, unless each setting is a layer type of its own.
    sized = [setting for setting in settings if setting.depth == "full"][: None if model else 1]

    def limits_at(setting: Setting) -> Limits:
        return replace(limits, heads=setting.heads or limits.heads)

    for setting in settings:
        own = limits_at(setting)
        wanted = _named_probes(signature, capabilities, setting, own, thorough)
        if setting in sized and signature.scope.has_tokens:
            wanted.append(size_probes.model_size(signature, capabilities))
        for case in _crossed(signature, capabilities, setting, wanted):
            singles.append(within(case, own))
        if signature.scope.has_tokens and (thorough or setting.depth in ("broad", "full")):
            for base in _crossed(
                signature, capabilities, setting, [sequences.probe_for(signature)]
            ):
                chains = sequences.ending_in(base, capabilities, bool(model))
                several += [within(case, own) for case in chains]
    if signature.scope.has_tokens and settings and not model:
        singles += (within(c, limits) for c in _other_widths(signature, capabilities, limits))
    if signature.scope.has_tokens and settings:
        table = _mixed_settings(settings, capabilities, limits, bool(model))
        mixes = mixed_probes(signature, capabilities, limits_at(settings[0]), table)
        for setting, probe, dtype in mixes:
            for fitted in _fitted([probe], setting, signature):
                several.append(within(_case(signature, setting, fitted, dtype), limits_at(setting)))
    return list({case.id: case for case in (*singles, *several) if case}.values())


def _other_widths(
    signature: Signature, capabilities: Capabilities, limits: Limits
) -> Iterator[Case]:
    """One call at each, under the first scaling that the kernel claims."""
    first = next(s for s in SETTINGS if s.rope.scaling.rope_type in capabilities.scalings)
    wanted = dict.fromkeys(size_probes.OTHER_WIDTHS, size_probes.other_width(signature))
    if signature.scope.computes_table and first.rope.scaling == Unscaled():
        wanted[size_probes.FARTHEST_WIDTH] = size_probes.FARTHEST
    for width, probe in wanted.items():
        if limits.serves(width) and (setting := _varied(at_width(first, width), capabilities)):
            yield from _crossed(signature, capabilities, setting, [probe])


def _named_probes(
    signature: Signature,
    capabilities: Capabilities,
    setting: Setting,
    limits: Limits,
    thorough: bool,
) -> list[Probe]:
    rules = rules_for(signature)
    depth: Depth | None = "full" if thorough else setting.depth
    if not signature.scope.has_tokens:  # such cases are cheap, and have no conditions to vary
        return [*rules.probes("full"), *rules.large_probes * setting.large]
    if depth is None:
        return []
    wanted = _ordinary_probes(setting.rope, signature, depth)
    wanted += condition_probes.probes_for(signature, capabilities, depth)
    if setting.large:
        wanted += rules.large_probes
        wanted += size_probes.past_the_grid(signature, capabilities) if rules.extreme_sizes else ()
    if setting.depth == "full":
        grid = signature.takes("grid")
        wanted += (_long_axes if grid else _agreeing_axes)(setting.rope, rules.small)
        for stage in stages_for(signature):
            wanted += stage.probes(rules.grouped, limits, capabilities.backward)
        wanted += () if grid else size_probes.dry_runs(signature, capabilities, setting, limits)
        wanted += condition_probes.thorough_probes(signature) if thorough else ()
    if capabilities.usually_compiled and not thorough:
        return [_sparing_compiles(probe, depth) for probe in wanted]
    return wanted


def _sparing_compiles(probe: Probe, depth: Depth) -> Probe:
    """Where each shape is compiled for each dtype, a probe that is about shapes gets one dtype.
    The mixed cases still pair every dtype with every kind of shape."""
    about_values = probe.for_positions or probe.data != "random" or probe.conditions != Conditions()
    return probe if about_values and depth != "brief" else replace(probe, one_dtype=True)


def _agreeing_axes(rope: Rope, plain: Probe) -> Iterator[Probe]:
    """All agree in text, and some in an image of one row or one frame."""
    count = len(rope.axes.pairs(rope.rotary_dim)) if rope.axes else 0
    for size in range(2, count + 1) if count <= 4 else (count - 1, count):
        for axes in combinations(range(count), size):
            name, purpose = f"equal-axes-{''.join(map(str, axes))}", "a shortcut for text"
            yield replace(plain, name=name, purpose=purpose, equal_axes=axes, one_dtype=True)


def _long_axes(rope: Rope, plain: Probe) -> Iterator[Probe]:
    """Only so does a grid reach past 2,048, from where float16 rounds a position."""
    long = replace(plain, batch=1, tokens=4200, heads=1, one_dtype=True, many_heads=True)
    for axis in range(len(rope.axes.pairs(rope.rotary_dim)) if rope.axes else 0):
        purpose = "a coordinate that is rounded, or that outgrows a table"
        yield replace(long, name=f"long-axis-{axis}", purpose=purpose, long_axis=axis)


def _crossed(
    signature: Signature, capabilities: Capabilities, setting: Setting, wanted: Iterable[Probe]
) -> Iterator[Case]:
    for probe in _fitted(wanted, setting, signature) if signature.scope.has_tokens else wanted:
        for dtype in condition_probes.dtypes_for(probe, signature, capabilities):
            yield _case(signature, setting, probe, dtype)


def settings_for(
    signature: Signature,
    capabilities: Capabilities,
    model: Model | None,
    limits: Limits | None = None,
) -> list[Setting]:
    limits = limits or capabilities.limits(signature)
    if model:
        settings = [model_setting(layer, signature, capabilities) for layer in model.layers]
        for width in (setting.rope.head_dim for setting in settings):
            if width not in (capabilities.head_dims or [width]):
                raise InputError(f"{model.name} has heads of {width}, which head_dims leaves out")
            if width % (step := signature.width_step):
                raise InputError(
                    f"{model.name} has heads of {width}, and it needs multiples of {step}"
                )
        return [*settings, *_for_keys(settings)] if signature.data == ("x",) else settings
    claimed = [
        setting
        for setting in SETTINGS
        if setting.rope.scaling.rope_type in capabilities.scalings
        and (capabilities.partial or setting.rope.rotary_dim == setting.rope.head_dim)
        and (not setting.dialects or capabilities.dialect in setting.dialects)
    ]
    if claimed and all(setting.depth != "full" for setting in claimed):
        # The probes that plain RoPE would have had go to the kernel's first scaling.
        narrow = at_width(replace(claimed[0], depth="brief", large=True), 8)
        claimed = [replace(claimed[0], depth="full"), *claimed[1:], *filter(None, [narrow])]
    varied = (_varied(setting, capabilities) for setting in served_settings(claimed, limits))
    return list(filter(None, varied))


def _for_keys(settings: Sequence[Setting]) -> Iterator[Setting]:
    """A model calls a kernel of one tensor on its keys too, which may have fewer heads."""
    for setting in settings:
        heads, kv_heads = setting.heads or (0, 0)
        if kv_heads != heads:
            yield replace(setting, depth="broad", heads=(kv_heads, kv_heads))


def _varied(setting: Setting | None, capabilities: Capabilities) -> Setting | None:
    """With the kernel's conventions and variants, unless it is too narrow for its axes."""
    if setting is None:
        return None
    axes = axes_for(capabilities.axes, setting.rope.rotary_dim) if capabilities.axes else None
    variants: dict[str, Any] = {
        **capabilities.conventions,
        "axes": axes,
        "xpos": xpos_for(setting) if capabilities.xpos else None,
        "alibi": capabilities.alibi,
        "causal": capabilities.causal,
    }
    fits = axes or not capabilities.axes
    return replace(setting, rope=replace(setting.rope, **variants)) if fits else None


def _mixed_settings(
    settings: Sequence[Setting], capabilities: Capabilities, limits: Limits, own_parameters: bool
) -> dict[tuple[Any, Any], Setting]:
    """By scaling, and by the head's width and whether only part of it rotates."""
    if own_parameters:
        return {(s.name, (s.rope.head_dim, False)): s for s in settings if s.depth == "full"}
    widths = [width for width in _MIXED_WIDTHS if limits.serves(width)]
    for is_power in (True, False):  # a width of each kind, if the kernel serves one
        alike = [w for w in limits.head_dims or () if (w.bit_count() == 1) == is_power]
        if alike and not set(alike) & set(widths):
            widths.append(min(alike, key=lambda width: abs(width - 96)))
    table = {}
    for scaling in capabilities.scalings:
        own = [setting for setting in SETTINGS if setting.rope.scaling.rope_type == scaling]
        wanted = {(width, False): own[0] for width in widths}
        partial = next((s for s in own if s.rope.rotary_dim < s.rope.head_dim), None)
        if capabilities.partial and partial:
            wanted[widths[-1], True] = partial
        for width, setting in wanted.items():
            if fitted := _varied(at_width(setting, width[0]), capabilities):
                table[scaling, width] = fitted
    return table


def custom_case(signature: Signature, rope: Rope, probe: Probe, dtype: str) -> Case | None:
    """A case outside the suite, named by its content, if this kernel can take it."""
    setting = Setting("custom", "parameters outside the suite", rope)
    for fitted in _fitted([probe], setting, signature):
        shape = f"b{fitted.batch}s{fitted.tokens}h{fitted.heads}k{fitted.kv_heads}"
        name = f"{shape}c{fitted.cached}n{fitted.reach}-{fitted.positions}-{fitted.data}"
        name += "".join(f"-{feature}.{value}" for feature, value in fitted.choices)
        case = _case(signature, setting, replace(fitted, name=name), dtype)
        return replace(case, setting=f"custom-{digest(case.rope)}")
    return None


def _case(signature: Signature, setting: Setting, probe: Probe, dtype: str) -> Case:
    rope = setting.rope
    if not rope.max_position_embeddings:
        # A kernel may build a cache of this many rows, so make it no longer than the call needs.
        rope = replace(rope, max_position_embeddings=max(probe.reach, _SHORTEST_CONTEXT))
    purpose = f"{probe.purpose}; {setting.purpose}"
    return Case(signature, setting.name, rope, probe, dtype, purpose, layer_type=setting.layer_type)


def _ordinary_probes(rope: Rope, signature: Signature, depth: Depth) -> list[Probe]:
    rules = rules_for(signature)
    near = [p for p in rules.switch_probes(rope) if p.reach <= _limit(rope, signature, p)]
    return [*rules.probes(depth), *near]


def _fitted(wanted: Iterable[Probe], setting: Setting, signature: Signature) -> Iterator[Probe]:
    """The probes that this kernel can take, each reaching as far as it may."""
    rope = setting.rope
    for stage in stages_for(signature):
        wanted = filter(None, map(stage.fitted, wanted))
    for probe in wanted:
        if probe.many_heads:  # a short context, as some models have, shortens such a call
            probe = replace(probe, tokens=min(probe.tokens, _limit(rope, signature, probe)))
        reach = probe.tokens if probe.positions == "prefill" or signature.from_zero else probe.reach
        reach = min(max(reach, 1), _limit(rope, signature, probe))
        # A call with no tokens has no length to choose frequencies by.
        undefined = not probe.tokens and rope.scaling.switch_length(rope)
        if _fits(probe, signature) and reach >= probe.tokens + probe.cached and not undefined:
            yield replace(probe, reach=reach)


def _fits(probe: Probe, signature: Signature) -> bool:
    if signature.takes("grid"):  # whose larger probes are those that have room for every axis
        if probe.at_switch or not probe.tokens:
            return False
    elif probe.for_positions and signature.from_zero:
        return False
    if probe.positions in ("runs", "tree"):
        return signature.takes("positions") and not signature.consecutive
    if probe.cached and not signature.takes("k_positions"):
        return False
    return rules_for(signature).admits(probe, signature)


def _limit(rope: Rope, signature: Signature, probe: Probe) -> int:
    """The longest call that can be asked of this kernel for this rope."""
    own = rules_for(signature).reach(rope, signature, probe)
    limits = [2**24, rope.scaling.served_length(rope), own]
    if signature.real_positions:
        limits.append(_REAL_REACH)
    if rope.xpos:  # and huge data must not overflow when it is scaled up
        limits.append(probe.tokens if probe.data == "huge" else XPOS_REACH)
    return min(limit for limit in limits if limit)
