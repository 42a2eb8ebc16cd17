"""`--fuzz`: searches for a failing call with Hypothesis, and shrinks it."""

import pprint
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, assume, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from ropespec.conformance.finding import Finding
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import KernelSummary, ProcessLostError
from ropespec.oracle.cases.axes import axes_for
from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import FAR, Probe
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stage_features
from ropespec.oracle.suite.limiting import within
from ropespec.oracle.suite.selection import custom_case, settings_for
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.longrope import LongRope

# Shrinking stops calling the kernel after this many tries, so that a slow one stays bearable.
_SHRINK_CALLS = 400


def fuzz(
    summary: KernelSummary, options: RunOptions, run: Callable[[Case], Finding]
) -> list[Finding]:
    """The calls that were tried before one failed, and then the smallest failure found."""
    model = summary.model
    starts = settings_for(summary.signature, summary.capabilities, model)
    findings: dict[str, Finding] = {}
    tried: dict[str, bool] = {}
    failures: list[tuple[Case, Finding]] = []
    calls_left = options.fuzz

    def fails(case: Case) -> bool:
        nonlocal calls_left
        if case.id in tried or not calls_left:
            return tried.get(case.id, False)
        calls_left -= 1
        try:
            finding = run(case)
        except ProcessLostError as loss:  # every try would cost a new worker
            finding, calls_left = Finding(case.id, "crash", str(loss)), 0
        else:
            calls_left = _SHRINK_CALLS if finding.failed and not failures else calls_left
        if finding.failed:
            failures.append((case, finding))
        elif not failures:
            findings[case.id] = finding
        return tried.setdefault(case.id, finding.failed)

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        start = starts[draw(st.integers(0, len(starts) - 1))]
        limits = replace(summary.capabilities.limits(summary.signature), heads=start.heads)
        served = replace(summary.capabilities, head_dims=limits.head_dims)
        rope = start.rope if model else _varied(draw, start.rope, served)
        return _case(draw, summary, rope, limits)

    search = settings(
        max_examples=options.fuzz,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    smallest = None
    with suppress(NoSuchExample, Flaky):
        smallest = find(cases(), fails, settings=search, random=Random())
    if not failures:
        return list(findings.values())
    case, finding = next((each for each in failures if each[0] == smallest), failures[-1])
    return [*findings.values(), replace(finding, reproducer=_reproducer(summary, options, case))]


def _case(draw: st.DrawFn, summary: KernelSummary, rope: Rope, limits: Limits) -> Case:
    """Simple values come first in each strategy, since that is the way Hypothesis shrinks."""
    signature = summary.signature
    rules = rules_for(signature)
    kv_heads = draw(st.integers(1, rules.fuzzing.kv_heads))
    probe = Probe(
        "",
        "",
        batch=draw(st.integers(1, 4)),
        tokens=draw(st.integers(1, rules.fuzzing.tokens)),
        heads=kv_heads * draw(st.integers(1, 4)),
        kv_heads=kv_heads,
        positions=draw(st.sampled_from(rules.fuzzing.positions)),
        reach=draw(st.integers(1, 2 ** draw(st.integers(0, FAR.bit_length())))),
        data=draw(st.sampled_from(rules.fuzzing.data)),
        cached=draw(st.integers(0, 40)) if signature.takes("k_positions") else 0,
        choices=tuple(
            (feature.name, draw(st.sampled_from((*feature.values, *feature.rare))))
            for feature in stage_features(signature)
        ),
    )
    if probe.positions == "prefill":
        probe = replace(probe, cached=0)
    dtypes = rules.dtypes(signature, summary.capabilities)
    case = custom_case(signature, rope, probe, draw(st.sampled_from(dtypes)))
    if case and (served := within(case, limits)) is not case:
        # It is named by its content again, so that the reproducer draws the same inputs.
        assume(served is not None)
        assert served is not None
        plain = replace(served.probe, many_heads=False)
        case = custom_case(signature, served.rope, plain, served.dtype)
    assume(case is not None)
    assert case is not None
    return case


def _varied(draw: st.DrawFn, rope: Rope, capabilities: Capabilities) -> Rope:
    """One of the suite's ropes, with other widths, another base and another factor."""
    scaling = rope.scaling
    fewest = 2 if scaling.rope_type in ("ntk", "dynamic") else 1
    spare = capabilities.partial and scaling.rope_type != "proportional"
    if capabilities.head_dims:
        head_dim = draw(st.sampled_from(capabilities.head_dims))
        assume(head_dim >= 2 * fewest)
        pairs = draw(st.integers(fewest, head_dim // 2)) if spare else head_dim // 2
    else:
        pairs = draw(st.integers(fewest, 128))
        head_dim = 2 * (pairs + (draw(st.integers(0, 64)) if spare else 0))
    changes: dict[str, Any] = {
        name: 1 + draw(st.integers(0, 252)) / 4
        for name in ("factor", "alpha")
        if hasattr(scaling, name)
    }
    if isinstance(scaling, LongRope):
        for name in ("short_factor", "long_factor"):
            changes[name] = (getattr(scaling, name) * pairs)[:pairs]
    axes = axes_for(capabilities.axes, 2 * pairs) if capabilities.axes else None
    assume(axes or not capabilities.axes)
    scaled = replace(
        rope,
        head_dim=head_dim,
        rotary_dim=2 * pairs,
        base=draw(st.just(10_000) | st.integers(10, 10**7)),
        scaling=replace(scaling, **changes),
        axes=axes,
    )
    if original := getattr(scaling, "original_max_position_embeddings", None):
        # An engine's cache holds the original context times the factor.
        return replace(scaled, max_position_embeddings=int(original * changes["factor"]))
    return scaled


def _reproducer(summary: KernelSummary, options: RunOptions, case: Case) -> str:
    target, *like = shlex.split(summary.target)
    probe = case.probe
    keywords = {
        **({"like": like[-1]} if like else {}),
        **({"device": str(options.device)} if options.device else {}),
        "dtype": case.dtype,
        **{name: getattr(probe, name) for name in ("batch", "tokens", "heads", "kv_heads")},
        **({"cached": probe.cached} if probe.cached else {}),
        "positions": probe.positions,
        "last_position": probe.reach - 1,
        "data": probe.data,
        **({"features": dict(probe.choices)} if probe.choices else {}),
    }
    config = pprint.pformat(case.rope.to_config(), width=88, sort_dicts=False, compact=True)
    arguments = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
    return (
        f"import ropespec\nconfig = {config}\n"
        f"ropespec.reproduce({target!r}, ropespec.Rope.from_config(config),\n    {arguments})\n"
    )
