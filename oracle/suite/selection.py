"""Crosses settings, probes and dtypes into the cases that fit one kernel."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import cycle, product

from ropespec.oracle.cases import probes
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Depth, Probe
from ropespec.oracle.cases.settings import SETTINGS, XPOS, XPOS_REACH, Setting, axes_for
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.suite import condition_probes, sequences
from ropespec.spec.axes import MRope
from ropespec.spec.call.signature import Signature
from ropespec.spec.config import Layer, Model
from ropespec.spec.rope import Rope

# Past 2^16 a float32 has too few bits left for the fraction of a real-valued position.
_REAL_REACH = 2**16
_SHORTEST_CONTEXT = 2048


def cases_for(
    signature: Signature,
    capabilities: Capabilities,
    model: Model | None = None,
    thorough: bool = False,
) -> list[Case]:
    """The standard settings that the kernel claims, or else every layer type of one model."""
    settings, rules = settings_for(signature, capabilities, model), rules_for(signature)
    dtypes = rules.dtypes(signature, capabilities)
    if not signature.scope.has_tokens:  # such cases are cheap, and have no conditions to vary
        return [_case(signature, *each) for each in product(settings, rules.probes("full"), dtypes)]
    singles: list[Case] = []
    several: list[Case] = []
    for setting in settings:
        depth: Depth | None = "full" if thorough else setting.depth
        if depth is None:
            continue
        wanted = _ordinary_probes(setting.rope, signature, depth)
        wanted += condition_probes.probes_for(signature, capabilities, depth)
        if setting.large and rules.extreme_sizes:
            wanted += probes.LARGE
        if thorough and setting.depth == "full":
            wanted += condition_probes.thorough_probes(signature, capabilities)
        for probe in _fitted(wanted, setting, signature):
            for dtype in condition_probes.dtypes_for(probe, signature, capabilities):
                singles.append(_case(signature, setting, probe, dtype))
        if depth != "brief":
            for probe in _fitted([sequences.probe_for(signature)], setting, signature):
                base = _case(signature, setting, probe, dtypes[0])
                several += sequences.ending_in(base, capabilities, bool(model), thorough)
    return singles + several


def settings_for(
    signature: Signature, capabilities: Capabilities, model: Model | None
) -> list[Setting]:
    if model:
        return [_model_setting(layer, signature, capabilities) for layer in model.layers]
    return list(_claimed_settings(capabilities))


def custom_case(signature: Signature, rope: Rope, probe: Probe, dtype: str) -> Case | None:
    """A case outside the suite, named by its content, if this kernel can take it."""
    setting = Setting("custom", "parameters outside the suite", rope)
    for fitted in _fitted([probe], setting, signature):
        shape = f"b{fitted.batch}s{fitted.tokens}h{fitted.heads}k{fitted.kv_heads}"
        name = f"{shape}c{fitted.cached}n{fitted.reach}-{fitted.positions}-{fitted.data}"
        case = _case(signature, setting, replace(fitted, name=name), dtype)
        return replace(case, setting=f"custom-{_digest(case.rope)}")
    return None


def _digest(rope: Rope) -> str:
    return sha256(json.dumps(rope.to_config(), sort_keys=True).encode()).hexdigest()[:8]


def _case(signature: Signature, setting: Setting, probe: Probe, dtype: str) -> Case:
    rope = setting.rope
    if not rope.max_position_embeddings:
        # A kernel may build a cache of this many rows, so make it no longer than the call needs.
        rope = replace(rope, max_position_embeddings=max(probe.reach, _SHORTEST_CONTEXT))
    return Case(signature, setting.name, rope, probe, dtype, f"{probe.purpose}; {setting.purpose}")


def _claimed_settings(capabilities: Capabilities) -> Iterator[Setting]:
    for setting, xpos in zip(SETTINGS, cycle(XPOS)):
        rope = setting.rope
        axes = axes_for(capabilities.axes, rope.rotary_dim) if capabilities.axes else None
        if (
            rope.scaling.rope_type in capabilities.scalings
            and (capabilities.partial or rope.rotary_dim == rope.head_dim)
            and (not setting.dialects or capabilities.dialect in setting.dialects)
            and (axes or not capabilities.axes)
        ):
            variants = {
                "axes": axes,
                "xpos": xpos if capabilities.xpos else None,
                "alibi": capabilities.alibi,
                "causal": capabilities.causal,
            }
            yield replace(setting, rope=replace(rope, **capabilities.conventions, **variants))  # type: ignore[arg-type]


def _model_setting(layer: Layer, signature: Signature, capabilities: Capabilities) -> Setting:
    """The model gives the widths, frequencies and axes, and the kernel its own conventions."""
    rope = layer.rope
    if layer.mla and capabilities.window != "trailing":  # engines hand MLA's window over on its own
        rope = replace(rope, head_dim=rope.rotary_dim)
    takes_axes = "axes" in signature.scope.options and not signature.consecutive
    if isinstance(rope.axes, MRope) and not takes_axes:
        rope = replace(rope, axes=None)  # as for text, whose axes are all equal
    rope = replace(rope, **capabilities.conventions)  # type: ignore[arg-type]
    replace(capabilities, axes="mrope" if rope.axes else None, xpos=bool(rope.xpos)).check_against(
        signature
    )
    label = re.sub(r"\W", "_", layer.layer_type or "model", flags=re.ASCII)
    return Setting(f"{label}-{_digest(rope)}", "the model's own parameters", rope, "full")


def _ordinary_probes(rope: Rope, signature: Signature, depth: Depth) -> list[Probe]:
    rules = rules_for(signature)
    near = [p for p in rules.switch_probes(rope) if p.reach <= _limit(rope, signature, p)]
    return [*rules.probes(depth), *near]


def _fitted(wanted: Iterable[Probe], setting: Setting, signature: Signature) -> Iterator[Probe]:
    """The probes that this kernel can take, each reaching as far as it may."""
    rope = setting.rope
    for probe in wanted:
        reach = probe.tokens if probe.positions == "prefill" or signature.from_zero else probe.reach
        reach = min(max(reach, 1), _limit(rope, signature, probe))
        # A call with no tokens has no length to choose frequencies by.
        undefined = not probe.tokens and rope.scaling.switch_length(rope)
        if _fits(probe, signature) and reach >= probe.tokens + probe.cached and not undefined:
            yield replace(probe, reach=reach)


def _fits(probe: Probe, signature: Signature) -> bool:
    if probe.for_positions and signature.from_zero:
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
