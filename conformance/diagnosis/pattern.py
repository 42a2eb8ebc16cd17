"""Describes failures that nothing reproduces: where they lie, with no guess at why."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import Mistake
from ropespec.conformance.diagnosis.observation import Explanation, Observation
from ropespec.conformance.diagnosis.phrases import LISTED, joined, span
from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Integers
from ropespec.oracle.references import Output
from ropespec.oracle.stages import stage_features

Matches = Mapping[Observation, Sequence[Mistake]]

_FACETS: dict[str, Callable[[Case], str]] = {
    "dtype": lambda case: case.dtype,
    "scaling": lambda case: case.rope.scaling.rope_type,
    "setting": lambda case: case.setting,
    "probe": lambda case: case.probe.name,
}


def describe(
    failed: Sequence[tuple[Case, Finding]], judged: Sequence[Case], where: str | None
) -> str:
    cases = [case for case, _ in failed]
    verb = "crash" if failed[0][1].status == "crash" else "fail"
    counted = (
        f"1 case {verb}{'es' if verb == 'crash' else 's'}"
        if len(cases) == 1
        else f"{len(cases)} cases {verb}"
    )
    limits = [
        *_partial_limit(cases, judged),
        *_limits(cases, judged),
        *_stage_limits(cases, judged),
    ]
    extent = ", ".join(limits) if limits else "across dtypes, settings and probes"
    parts = [f"{counted}, {extent}" if len(judged) > 1 else counted]
    parts.append(where or _smallest(failed))
    return "; ".join(parts)


def _smallest(failed: Sequence[tuple[Case, Finding]]) -> str:
    elements = (finding.violation and finding.violation.element for _, finding in failed)
    if outputs := list(dict.fromkeys(element.output for element in elements if element)):
        return f"the worst element of each is in {joined(outputs, 'or')}"
    return f"the smallest: {failed[0][1].message}"


def _partial_limit(cases: Sequence[Case], judged: Sequence[Case]) -> Iterator[str]:
    """If most settings with partial rotary fail, and others were tried and do not."""
    failing, tried = ({case.rope for case in each} for each in (cases, judged))
    partial = {rope for rope in tried if rope.rotary_dim < rope.head_dim}
    if failing <= partial < tried and 2 * len(failing) > len(partial):
        yield "only when part of the head rotates"


def _limits(cases: Sequence[Case], judged: Sequence[Case]) -> Iterator[str]:
    for noun, facet in _FACETS.items():
        failing = list(dict.fromkeys(map(facet, cases)))
        spared = [value for value in dict.fromkeys(map(facet, judged)) if value not in failing]
        if spared and len(failing) <= LISTED:
            yield f"only with {_named(noun, failing)}"
        elif spared and len(spared) <= LISTED:
            yield f"never with {_named(noun, spared)}"


def _named(noun: str, values: Sequence[str]) -> str:
    return f"{noun}{'s' * (len(values) > 1)} {joined(values, 'or')}"


def _stage_limits(cases: Sequence[Case], judged: Sequence[Case]) -> Iterator[str]:
    """A feature of a fused call, if the failures are most of the cases with some of its values."""
    for feature in stage_features(cases[0].signature):
        failing = list(dict.fromkeys(map(feature.of, cases)))
        alike = sum(feature.of(case) in failing for case in judged)
        if alike < len(judged) and alike < 2 * len(cases):
            yield f"only with {feature.name} {joined(list(map(str, failing)), 'or')}"


def likeness(observations: Sequence[Observation], matches: Matches) -> str | None:
    """The few mistakes that reproduce one of these cases, though none could be named for it."""
    for seen in observations:
        found = {mistake.id: f'"{mistake.summary}"' for mistake in matches.get(seen, ())}
        if 0 < len(found) < LISTED:
            mistakes = joined(list(found.values()), "or")
            return f"{seen.case.id} matches {mistakes}, which the other cases do not confirm"
    return None


def wrong_elements(observations: Sequence[Observation], explanation: Explanation) -> str | None:
    """Which results, rows, heads, pairs and positions are wrong, in the cases run again."""
    wrong: dict[str, set[int]] = {}
    present: dict[str, set[int]] = {}
    outputs: dict[str, bool] = {}
    for seen in observations:
        call = seen.first_miss(explanation)
        masks = call and call.held(explanation)
        if not call or not masks:
            continue
        for output, mask in zip(call.outputs, masks, strict=False):
            outputs[output.name] = outputs.get(output.name, False) or not mask.all()
            if mask.all():  # its heads or pairs may be more than those of the results that fail
                continue
            for noun, labels in _labels(call.context, output, mask.shape).items():
                spread = np.broadcast_to(labels, mask.shape)
                wrong.setdefault(noun, set()).update(np.unique(spread[~mask]).tolist())
                present.setdefault(noun, set()).update(np.unique(labels).tolist())
    if not any(outputs.values()):
        return None
    places = [joined([name for name, failed in outputs.items() if failed])]
    for noun, values in wrong.items():
        if noun == "pairs" and -1 in values:
            places.append("outside the rotated window" + " too" * (len(values) > 1))
            values.discard(-1)
        present[noun].discard(-1)
        if values and (noun == "positions" or values != present[noun]):
            places.append(f"{noun if len(values) > 1 else noun[:-1]} {span(values)}")
    return f"in the {len(observations)} run again, the wrong elements are in {', '.join(places)}"


def _labels(context: CallContext, output: Output, shape: tuple[int, ...]) -> dict[str, Integers]:
    """What each element of a result belongs to."""
    scope, rope = context.signature.scope, context.rope
    if not scope.has_tokens:  # the rows of a weight
        return {"heads": (np.arange(shape[2]) // rope.head_dim)[:, None]}
    labels: dict[str, Integers] = {"rows": np.arange(shape[0]).reshape(-1, 1, 1, 1)}
    if scope.has_data:
        labels["heads"] = np.arange(shape[1]).reshape(-1, 1, 1)
    if (pairs := output.reference.pair_of_channel).max() >= 0:
        labels["pairs"] = pairs
    if context.has_positions and not rope.axes:
        labels["positions"] = context.held_positions.astype(np.int64)[:, None, :, None]
    else:
        labels["tokens"] = np.arange(shape[2])[:, None]
    return labels
