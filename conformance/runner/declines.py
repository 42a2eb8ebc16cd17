"""Finds the limits of a kernel that declines cases, by asking it with small calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from ropespec.conformance.finding import DECLINES
from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import FAR, Probe
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.suite.limiting import within
from ropespec.oracle.suite.selection import custom_case, settings_for
from ropespec.oracle.vector import vector_of
from ropespec.spec.config import Model
from ropespec.spec.rope import Rope

# These are asked about only if the kernel declines every width of its plan.
_RARE_WIDTHS = (16, 24, 144, 224, 512)
# The first of each stands for no limit.
_SIZES = (4096, 2048, 1024, 512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
_POSITIONS = (FAR, *(2**k for k in range(20, 5, -1)))
# Tokens, heads and key heads: one of each, whole tiles, and a real model's heads.
_SEEDS = ((1, 1, 1), (64, 1, 1), (1, 32, 8), (64, 32, 8))


@dataclass(frozen=True)
class _Asker:
    """Varies one call that the kernel accepts."""

    kernel: Kernel
    rope: Rope
    dtype: str
    probe: Probe

    def accepts(self, **changes: int) -> bool:
        probe = replace(self.probe, **changes)  # type: ignore[arg-type]
        probe = replace(probe, reach=max(probe.reach, probe.tokens))
        case = custom_case(self.kernel.signature, self.rope, probe, self.dtype)
        if case is None:  # the suite would make no such call either
            return True
        try:
            Caller(self.kernel, judged=False)(vector_of(case))
        except DECLINES:
            return False
        except (Exception, SystemExit):
            pass  # which the cases will report
        return True

    def most(self, name: str, ladder: Sequence[int]) -> int | None:
        rungs = (size for size in ladder if self.accepts(**{name: size}))
        found = next(rungs, getattr(self.probe, name))
        return None if found == ladder[0] else int(found)


def shown_limits(kernel: Kernel, model: Model | None, planned: Iterable[Case]) -> Limits:
    """The declared limits, narrowed to what the kernel accepts."""
    signature, declared = kernel.signature, kernel.capabilities.limits(kernel.signature)
    usual = sorted({case.rope.head_dim for case in planned})
    dtypes = rules_for(signature).dtypes(signature, kernel.capabilities)
    groups = [usual] if model or declared.head_dims else [usual, _RARE_WIDTHS]
    for widths, seed, dtype in product(groups, _SEEDS, dtypes):
        askers = [a for w in widths if (a := _asker(kernel, model, w, dtype, seed)) and a.accepts()]
        if askers:
            served = tuple(asker.rope.head_dim for asker in askers)
            limits = declared if list(served) == usual else replace(declared, head_dims=served)
            return _with_sizes(limits, askers[0]) if signature.scope.has_tokens else limits
    return declared


def _asker(
    kernel: Kernel, model: Model | None, width: int, dtype: str, seed: tuple[int, int, int]
) -> _Asker | None:
    signature, tokens = kernel.signature, seed[0]
    settings = settings_for(signature, kernel.capabilities, model, Limits(head_dims=(width,)))
    for setting in settings:
        if setting.rope.head_dim == width:
            pattern = rules_for(signature).small.positions
            heads, kv_heads = setting.heads or seed[1:]
            probe = Probe("", "", 1, tokens, heads, kv_heads, pattern, 64, many_heads=True)
            return _Asker(kernel, setting.rope, dtype, probe)
    return None


def _with_sizes(limits: Limits, asker: _Asker) -> Limits:
    seed = asker.probe
    length = asker.most("tokens", [size for size in _SIZES if size >= seed.tokens])
    batch = asker.most("batch", [size for size in _SIZES if size * seed.tokens <= _SIZES[0]])
    limits = replace(
        limits,
        length_step=seed.tokens,
        max_length=length,
        max_batch=_least(batch, limits.max_batch),
        max_position=_least(asker.most("reach", _POSITIONS), limits.max_position),
    )
    if length and batch != 1 and not asker.accepts(batch=2, tokens=length):
        limits = replace(limits, max_tokens=min(length, limits.max_tokens))
    if asker.accepts(heads=3, kv_heads=1):
        return limits
    if asker.accepts(heads=3, kv_heads=3):
        return replace(limits, ungrouped=True)
    return replace(limits, heads=(seed.heads, seed.kv_heads))


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def stand_ins(
    planned: Sequence[Case], served: Sequence[Case], limits: Limits
) -> dict[str, list[Case]]:
    """For planned cases outside the limits, the cases that are run if they are declined.

    `served` is the plan that the kernel would have had if it had declared the limits.
    """
    outside = [case for case in planned if within(case, limits) is not case]
    known = {case.id for case in planned}
    found: dict[str, list[Case]] = {case.id: [] for case in outside}

    def kind(case: Case) -> tuple[str, ...]:
        return case.rope.scaling.rope_type, case.dtype, case.probe.name

    def likeness(one: Case, other: Case) -> tuple[object, ...]:
        same = (a == b for a, b in zip(kind(one), kind(other), strict=True))
        return (*same, -len(found[one.id]))

    for case in served:
        if outside and case.id not in known:
            found[max(outside, key=lambda each: likeness(each, case)).id].append(case)
    return found
