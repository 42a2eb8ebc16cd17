"""Crosses settings, probes and dtypes into the cases that fit one kernel."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import cycle, product

from ropespec.oracle.cases import manners, probes, sequences, weights
from ropespec.oracle.cases.call import Call, Claims
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.cases.settings import SETTINGS, XPOS, XPOS_REACH, Setting, axes_for
from ropespec.spec.axes import MRope
from ropespec.spec.config import Layer, Model
from ropespec.spec.rope import Rope

# A whole cache has a row for every position, so its size limits how far a case can reach.
_CACHE_ENTRIES = 2**18
_FAR_CACHE_ENTRIES = 2**22 + 2**10
# Past 2^16 a float32 has too few bits left for the fraction of a real-valued position.
_REAL_REACH = 2**16
_SHORTEST_CONTEXT = 2048

_PROBES = {"brief": probes.BRIEF, "broad": probes.BROAD, "full": probes.FULL}


def cases_for(
    call: Call, claims: Claims, model: Model | None = None, thorough: bool = False
) -> list[Case]:
    """The standard settings that the kernel claims, or else every layer type of one model."""
    settings, dtypes = settings_for(call, claims, model), dtypes_of(call, claims)
    if call.scope == "permute":
        return [_case(call, *each) for each in product(settings, weights.PROBES, dtypes)]
    singles: list[Case] = []
    several: list[Case] = []
    for setting in settings:
        depth = "full" if thorough else setting.depth
        if depth == "none":
            continue
        wanted = [*_ordinary_probes(setting, call, depth), *manners.probes_for(call, claims, depth)]
        if setting.large and call.scope != "attention":
            wanted += probes.LARGE
        if thorough and setting.depth == "full":
            wanted += manners.thorough_probes(call, claims)
        for probe in _fitted(wanted, setting, call):
            for dtype in manners.dtypes_for(probe, call, claims, dtypes):
                singles.append(_case(call, setting, probe, dtype))
        if depth != "brief":
            for probe in _fitted([sequences.probe_for(call)], setting, call):
                base = _case(call, setting, probe, dtypes[0])
                several += sequences.ending_in(base, claims, bool(model), thorough)
    return singles + several


def settings_for(call: Call, claims: Claims, model: Model | None) -> list[Setting]:
    if model:
        return [_model_setting(layer, call, claims) for layer in model.layers]
    return list(_claimed_settings(claims))


def dtypes_of(call: Call, claims: Claims) -> tuple[str, ...]:
    return (call.table_dtype or "float32",) if call.scope == "table" else claims.dtypes


def custom_case(call: Call, rope: Rope, probe: Probe, dtype: str) -> Case | None:
    """A case outside the suite, named by its content, if this kernel can take it."""
    setting = Setting("custom", "parameters outside the suite", rope)
    for fitted in _fitted([probe], setting, call):
        shape = f"b{fitted.batch}s{fitted.tokens}h{fitted.heads}k{fitted.kv_heads}"
        name = f"{shape}c{fitted.cached}n{fitted.reach}-{fitted.positions}-{fitted.data}"
        case = _case(call, setting, replace(fitted, name=name), dtype)
        return replace(case, setting=f"custom-{_digest(case.rope)}")
    return None


def _digest(rope: Rope) -> str:
    return sha256(json.dumps(rope.to_config(), sort_keys=True).encode()).hexdigest()[:8]


def _case(call: Call, setting: Setting, probe: Probe, dtype: str) -> Case:
    rope = setting.rope
    if not rope.max_position_embeddings:
        # A kernel may build a cache of this many rows, so make it no longer than the call needs.
        rope = replace(rope, max_position_embeddings=max(probe.reach, _SHORTEST_CONTEXT))
    return Case(call, setting.name, rope, probe, dtype, f"{probe.purpose}; {setting.purpose}")


def _claimed_settings(claims: Claims) -> Iterator[Setting]:
    for setting, xpos in zip(SETTINGS, cycle(XPOS)):
        rope = setting.rope
        axes = axes_for(claims.axes, rope.rotary_dim) if claims.axes else None
        if (
            rope.scaling.rope_type in claims.scalings
            and (claims.partial or rope.rotary_dim == rope.head_dim)
            and (not setting.dialects or claims.dialect in setting.dialects)
            and (axes or not claims.axes)
        ):
            variants = {"axes": axes, "xpos": xpos if claims.xpos else None, "alibi": claims.alibi}
            yield replace(setting, rope=replace(rope, **claims.conventions, **variants))  # type: ignore[arg-type]


def _model_setting(layer: Layer, call: Call, claims: Claims) -> Setting:
    """The model gives the widths, frequencies and axes, and the kernel its own conventions."""
    rope = layer.rope
    if layer.mla and claims.window != "trailing":  # engines hand MLA's window over on its own
        rope = replace(rope, head_dim=rope.rotary_dim)
    if isinstance(rope.axes, MRope) and (call.consecutive or call.scope == "attention"):
        rope = replace(rope, axes=None)  # as for text, whose axes are all equal
    rope = replace(rope, **claims.conventions)  # type: ignore[arg-type]
    replace(claims, axes="mrope" if rope.axes else None, xpos=bool(rope.xpos)).check_against(call)
    label = re.sub(r"\W", "_", layer.layer_type or "model", flags=re.ASCII)
    return Setting(f"{label}-{_digest(rope)}", "the model's own parameters", rope, "full")


def _ordinary_probes(setting: Setting, call: Call, depth: str) -> tuple[Probe, ...]:
    chosen = _PROBES[depth]
    if call.scope == "attention":
        chosen = probes.ATTENTION_BRIEF if depth == "brief" else probes.ATTENTION_FULL
    rope = setting.rope
    switch = rope.scaling.switch_length(rope)
    if not switch or call.scope in ("apply", "shift"):
        return chosen
    near = probes.around(switch, chosen[1])
    return (*chosen, *(probe for probe in near if probe.reach <= _limit(rope, call, probe)))


def _fitted(wanted: Iterable[Probe], setting: Setting, call: Call) -> Iterator[Probe]:
    """The probes that this kernel can take, each reaching as far as it may."""
    rope = setting.rope
    for probe in wanted:
        reach = probe.tokens if probe.positions == "prefill" or call.from_zero else probe.reach
        reach = min(max(reach, 1), _limit(rope, call, probe))
        # A call with no tokens has no length to choose frequencies by.
        undefined = not probe.tokens and rope.scaling.switch_length(rope)
        if _fits(probe, call) and reach >= probe.tokens + probe.cached and not undefined:
            yield replace(probe, reach=reach)


def _fits(probe: Probe, call: Call) -> bool:
    if call.from_zero and probe.name.startswith(("edges", "far", "length-")):
        return False  # nothing but their positions tells these from the others
    if probe.positions in ("runs", "tree"):
        return call.takes("positions") and not call.consecutive
    if probe.data == "integers":
        return call.scope == "apply" and not call.takes("angles")
    if probe.cached:
        return call.takes("k_positions") and not call.takes("cu_seqlens")
    return probe.data == "random" or call.scope != "table"


def _limit(rope: Rope, call: Call, probe: Probe) -> int:
    """The longest call that can be asked of this kernel for this rope."""
    limits = [2**24, rope.scaling.served_length(rope)]
    if call.whole_cache:
        far = probe.large or probe.name == probes.FAR_EDGES.name
        entries = _FAR_CACHE_ENTRIES if far else _CACHE_ENTRIES
        limits.append(entries // (rope.rotary_dim // 2))
    if call.scope == "shift":  # beyond the switch, cached keys are not valid at all
        limits.append(rope.scaling.switch_length(rope))
    if call.real_positions:
        limits.append(_REAL_REACH)
    if rope.xpos:  # and huge data must not overflow when it is scaled up
        limits.append(probe.tokens if probe.data == "huge" else XPOS_REACH)
    return min(limit for limit in limits if limit)
