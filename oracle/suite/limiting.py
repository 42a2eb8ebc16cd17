"""Brings settings and cases within a kernel's limits, so that a limit spares no probe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import DEPTHS, Probe
from ropespec.oracle.cases.settings import Setting, at_width
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import SPREAD, Strides
from ropespec.spec.scalings.base import Unscaled

# The data of one call, where a model's head counts would make it larger.
_MOST_ELEMENTS = 12_000_000
_MOST_PADDED = 2**17
# Spread data stands for a call of at least this many tokens, at 4,096 channels each.
_SPREAD_TOKENS = {Strides.SPREAD: 2**19, Strides.SPREAD_HEADS: 2**19, Strides.SPREAD_FAR: 2**20}


def served_settings(settings: Sequence[Setting], limits: Limits) -> list[Setting]:
    """A setting of another width hands its probes to one of a width that is served."""
    if limits.head_dims is None:
        return list(settings)
    served: dict[tuple[str, str], Setting] = {}

    def add(setting: Setting | None) -> None:
        if setting:
            known = served.setdefault(
                key := (setting.rope.scaling.rope_type, setting.name), setting
            )
            depth = max(known.depth, setting.depth, key=[None, *DEPTHS].index)
            served[key] = replace(known, depth=depth, large=known.large or setting.large)

    for setting in settings:
        own = setting.rope.head_dim
        only_its_width = setting.rope.scaling == Unscaled() and setting.depth in ("brief", None)
        if limits.serves(own):
            add(setting)
        elif not only_its_width:
            nearest = sorted(limits.head_dims, key=lambda width: abs(width - own))
            add(next(filter(None, (at_width(setting, width) for width in nearest)), None))
    for width in limits.head_dims:
        if not any(s.rope.head_dim == width and s.depth for s in served.values()):
            add(at_width(replace(settings[0], depth="brief", large=False), width))
    return list(served.values())


def within(case: Case, limits: Limits) -> Case | None:
    """The nearest case that the kernel serves, if one is worth running.

    An id never stands for other inputs, so it gains a word for each limit that changed the case.
    """
    words: dict[str, None] = {}
    steps = []
    for step in (*case.before, *filter(None, [case.between]), case):
        if not limits.serves(step.rope.head_dim) or _has_no_point(step, limits):
            return None
        for word, change in _CHANGES:
            if (changed := change(step, limits)) != step:
                step, words[word(limits)] = changed, None
        if step.probe.reach < step.probe.tokens + step.probe.cached:
            return None
        steps.append(step)
    if not words:
        return case
    *earlier, last = (replace(step, limited_by=tuple(sorted(words))) for step in steps)
    between = earlier.pop() if case.between else None
    return replace(last, before=tuple(earlier), between=between)


def made_contiguous(case: Case, names: Sequence[str]) -> Case:
    """The same case, with these tensors no longer strided."""
    word = ".".join(["dense", *sorted(names)])
    changed = _strides(case, Limits(contiguous=frozenset(names)))
    return replace(changed, limited_by=(*case.limited_by, word))


def with_usual_choices(case: Case) -> Case:
    """The same case, with each feature of its stages as most cases have it."""
    return replace(_with(case, choices=()), limited_by=(*case.limited_by, "usual"))


def _has_no_point(case: Case, limits: Limits) -> bool:
    probe, conditions = case.probe, case.probe.conditions
    if probe.at_switch and probe.reach > (limits.max_position or probe.reach):
        return True
    if probe.lengths and _size(case, limits) != case:
        return True
    if conditions.strides in SPREAD:
        batch = 1 if conditions.strides == Strides.SPREAD_HEADS else probe.batch
        rows, length = limits.largest_call(limits.max_tokens if batch > 1 else 1, limits.max_tokens)
        if rows * length <= _SPREAD_TOKENS[conditions.strides]:
            return True
    wanted = [name for name in case.signature.tensors if conditions.is_strided(name)]
    return bool(wanted) and limits.contiguous.issuperset(wanted)


def _with(case: Case, **changes: object) -> Case:
    if all(getattr(case.probe, name) == value for name, value in changes.items()):
        return case  # as most are, and copying them all would double the time of planning
    return replace(case, probe=replace(case.probe, **changes))  # type: ignore[arg-type]


def _heads(case: Case, limits: Limits) -> Case:
    probe = case.probe
    if limits.heads is None:
        return _with(case, kv_heads=probe.heads) if limits.ungrouped else case
    if case.signature.scope.returns_table or limits.heads == (probe.heads, probe.kv_heads):
        return case
    heads, kv_heads = limits.heads
    tokens = max(1, _MOST_ELEMENTS // (probe.batch * (heads + kv_heads) * case.rope.head_dim))
    counted = _with(case, heads=heads, kv_heads=kv_heads, many_heads=True)
    return _resized(counted, probe.batch, min(probe.tokens, tokens))


def _size(case: Case, limits: Limits) -> Case:
    probe, signature = case.probe, case.signature
    if not signature.scope.has_tokens:
        return case
    if signature.packed:
        limits = replace(limits, max_batch=_most_sequences(signature, limits))
    batch, length = limits.largest_call(probe.batch, probe.cached + probe.tokens)
    if length > probe.cached + probe.tokens:  # rounded up to whole tiles, which many rows make dear
        batch = min(batch, max(_MOST_PADDED // length, 3))
    tokens = min(probe.tokens, length - 1) if probe.cached else length
    if probe.tokens and not tokens:  # there is no room for a cached key
        return _with(case, reach=0)
    return _resized(_with(case, cached=length - tokens), batch, tokens)


def _most_sequences(signature: Signature, limits: Limits) -> int | None:
    """A kernel sees packed sequences only in cu_seqlens, where one more is empty."""
    if limits.max_batch is None or not signature.takes("cu_seqlens"):
        return None
    return max(limits.max_batch - 1, 1)


def _resized(case: Case, batch: int, tokens: int) -> Case:
    probe: Probe = case.probe
    counts_up = probe.positions == "prefill" or case.signature.from_zero
    reach = max(tokens, 1) if counts_up else max(probe.reach, tokens + probe.cached)
    return (
        case
        if (batch, tokens) == (probe.batch, probe.tokens)
        else _with(case, batch=batch, tokens=tokens, reach=reach)
    )


def _positions(case: Case, limits: Limits) -> Case:
    """A kernel may build a table for the whole context, so that is cut too where it can be."""
    most, rope = limits.max_position, case.rope
    if most is None or not case.signature.scope.has_tokens:
        return case
    if not rope.scaling.reads_context and (rope.max_position_embeddings or 0) > most:
        case = replace(case, rope=replace(rope, max_position_embeddings=most))
    return _with(case, reach=min(case.probe.reach, most))


def _strides(case: Case, limits: Limits) -> Case:
    conditions = case.probe.conditions
    names = [name for name in sorted(limits.contiguous) if conditions.is_strided(name)]
    if not names:
        return case
    others = dict(conditions.others) | dict.fromkeys(names, Strides.CONTIGUOUS)
    return _with(case, conditions=replace(conditions, others=tuple(others.items())))


def _size_words(limits: Limits) -> Iterator[str]:
    for name in ("max_tokens", "max_batch", "max_length", "length_step", "max_position"):
        if (value := getattr(limits, name)) != getattr(Limits, name):
            yield f"{name.partition('_')[2]}{value}"


# Each way in which limits change a case, and the word that then joins its id.
_CHANGES: tuple[tuple[Callable[[Limits], str], Callable[[Case, Limits], Case]], ...] = (
    (lambda limits: "heads{}+{}".format(*limits.heads) if limits.heads else "ungrouped", _heads),
    (lambda limits: ".".join(_size_words(limits)), _size),
    (lambda limits: f"position{limits.max_position}", _positions),
    (lambda limits: ".".join(["dense", *sorted(limits.contiguous)]), _strides),
)
