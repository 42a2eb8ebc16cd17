"""Runs chosen attention cases through a kernel, without the rest of a check."""

from dataclasses import replace

from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import declaration_of
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.suite.selection import cases_for


def findings(kernel, *patterns, seed="", **changes):
    """Of the suite's cases that match. A `seed` draws other data, and `changes` are the rope's."""
    declared = declaration_of(kernel)
    chosen = [
        replace(case, setting=case.setting + seed, rope=replace(case.rope, **changes))
        for case in cases_for(declared.signature, declared.capabilities)
        if any(map(case.matches, patterns))
    ]
    assert chosen
    return [run_case(declared, case, "storage") for case in chosen]


def failures(found):
    return [(each.case, each.message, each.ratio) for each in found if each.status != "pass"]


def sized(kernel, rope, dtype, batch, heads, kv_heads, tokens, gradient=None, cached=0):
    """A case of any size."""
    sizes = batch, tokens, heads, kv_heads
    conditions = Conditions(gradient=gradient)
    probe = Probe("large", "", *sizes, "prefill", tokens + cached, "random", cached)
    probe = replace(probe, conditions=conditions, many_heads=True)
    return Case(declaration_of(kernel).signature, "any", rope, probe, dtype, "")


def finding_of(kernel, case):
    return run_case(declaration_of(kernel), case, "storage")
