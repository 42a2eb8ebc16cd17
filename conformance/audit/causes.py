"""Names the causes of an audit's failures, from the catalogue that `check` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ropespec.conformance.audit.judging import Sample
from ropespec.conformance.audit.series import SHRINKING, context_of_all
from ropespec.conformance.diagnosis import pattern
from ropespec.conformance.diagnosis.catalogue import MISTAKES
from ropespec.conformance.diagnosis.context import context_of
from ropespec.conformance.diagnosis.mistake import ROLES, Mistake, only_in
from ropespec.conformance.diagnosis.observation import Explanation, Observation, Observed
from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.diagnosis.search import CauseSearch
from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.vector import Vector, outputs_of
from ropespec.spec.call.signature import Signature
from ropespec.spec.config.model import Layer
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import A

# Limits on the work: the layers that the whole catalogue is tried on, and the heads looked at.
_SEARCHES, _HEADS = 3, 2

ROTATES = Diagnosis(
    "layer-schedule.rotated",
    "the layer rotates, and the config says that it has no RoPE",
    "follow layer_types and no_rope_layers, in which 1 means that a layer rotates",
    (),
)
WRONG_SCALE = Diagnosis(
    "softmax.scale",
    "the softmax scale is not the config's",
    "use the scale that `ropespec explain` shows, or else 1 / sqrt(head_dim)",
    (),
)
OWN_COUNT = Diagnosis(
    "layer-schedule.own-count",
    "the layer rotates by a count of the tokens, and not by position_ids alone",
    "take the positions from position_ids, and rotate only in the layers that have RoPE",
    (),
)
OFF_ORIGIN = Diagnosis(
    "layer-schedule.offset",
    "the layer rotates q or k although its position is 0",
    "add nothing to position_ids",
    (),
)
ROTATED_VALUES = Diagnosis(
    "layer-schedule.values",
    "the values are rotated",
    "rotate only q and k; where a key doubles as a value, take the value before the rotation",
    (),
)
_UNROTATED = Mistake(
    "layer-schedule.unrotated",
    "nothing is rotated, although the config says that the layer has RoPE",
    "rotate q and k by position_ids, and check that inv_freq was not left at zero",
    angles=lambda context, positions, ladder: 0 * positions * ladder,
)
# What a type of model may settle in its code, for any one layer.
CHOICES = (_UNROTATED.id, WRONG_SCALE.id, ROTATED_VALUES.id)
_UNROTATED_KINDS = (_UNROTATED, replace(_UNROTATED, formulas={A: 1}))
_UNROTATED_CACHE = replace(
    _UNROTATED,
    id="kv-shift-or-double-rotation.unrotated-cache",
    summary="the keys that come from the cache are not rotated",
    fix="update the cache after the rotation",
    formulas={A: 1},
)

_OMISSIONS = ("scaling-dropped-or-hardcoded.dropped", "yarn-magnitude.dropped")

_AFTER_A_CHANGE = (
    "a model reads its config when it is built, so load it again with the changed config; if the "
    "config is as it was, "
)
# What to do, where a model's owner has another remedy than a kernel's author.
_FIXES = {
    "frequency-buffer-downcast": "load the model with dtype=..., and do not cast it afterwards: "
    ".to(dtype), .half() and .bfloat16() also round the buffer inv_freq",
    "convention.": "rotate as this type of model does, unless its weights were permuted to suit",
    "dialect.": "read the scaling as transformers does",
}


class _Recorded(Observation):
    """An observation that is not run again."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        signature = Signature(frozenset({*sample.data, "positions", "rope"}))
        heads = [min(_HEADS, data.shape[1]) for data in sample.data.values()]
        batch, tokens = sample.positions.shape[-2:]
        reach = int(sample.positions.max()) + 1
        probe = Probe(sample.case, "", batch, tokens, heads[0], heads[-1], reach=reach)
        self.case = Case(signature, "model", sample.angles.rope, probe, sample.format.name, "")

    def under(self, rope: Rope) -> Observation:
        """A loaded model has only its own config, so a number that fits it is the model's."""
        return self

    @cached_property
    def calls(self) -> tuple[Observed, ...]:
        sample, case = self.sample, self.case
        data, results = {}, []
        for output, result in zip(sample.outputs(), sample.results.values(), strict=True):
            got = result.astype(float)
            errors = np.abs(got - output.reference.value).max((0, 2, 3))
            worst = np.sort(np.argsort(errors)[-_HEADS:])
            data[output.name] = sample.data[output.name][:, worst].astype(float)
            results.append(got[:, worst])
        positions = {"positions": sample.positions}
        inputs = Inputs(case.signature, case.rope, case.format, data, positions)
        vector = Vector(case, inputs, outputs_of(inputs))
        return (Observed(context_of(vector), sample.precision, vector.outputs, results, []),)


@dataclass
class LayerInquiry:
    """A cause that is found in one layer is tried first in the next."""

    stated: Sequence[Layer]
    _searches: int = _SEARCHES
    _found: list[Explanation] = field(default_factory=list)

    def diagnoses(self, failing: Sequence[Sample], passing: Sequence[Sample]) -> list[Diagnosis]:
        """Of one layer that should rotate."""
        late = [sample for sample in failing if sample.case.endswith(SHRINKING)]
        others = [sample for sample in failing if not sample.case.endswith(SHRINKING)]
        memory = _memory_of(context_of_all([layer.rope for layer in self.stated]))
        if late and _explains((memory,), [*map(_Recorded, late)]):
            own = Diagnosis(memory.id, memory.summary, memory.fix, tuple(s.case for s in late))
            return [*(self._diagnoses(others, passing) if others else ()), own]
        # That call may show this mistake on top of another, which the other calls show alone.
        cases = tuple(sample.case for sample in failing)
        return [replace(each, cases=cases) for each in self._diagnoses(others or late, passing)]

    def _diagnoses(self, failing: Sequence[Sample], passing: Sequence[Sample]) -> list[Diagnosis]:
        fresh = [sample for sample in failing if "q" in sample.data]
        # Keys that were wrong when they went into the cache say nothing new.
        seen = [_Recorded(sample) for sample in fresh or failing]
        cases = tuple(sample.case for sample in failing)
        simple = self._simple(seen[0], in_cache=not fresh)
        known = (e for e in (*simple, *self._found) if _explains(e, seen))
        explanation = next(known, None) or self._search(seen, [*map(_Recorded, passing)])
        if not explanation:
            where = pattern.wrong_elements(seen, ()) or "no known mistake gives these values"
            return [Diagnosis(None, where.partition("run again, ")[2] or where, "", cases)]
        first, *others = explanation
        summary = "; and ".join(mistake.summary for mistake in explanation)
        summary = summary.replace("the declared", "the model's").replace("as declared", "so")
        return [
            Diagnosis(first.id, summary, "; ".join(map(_fix, explanation)), cases),
            *(Diagnosis(other.id, other.summary, _fix(other), cases) for other in others),
        ]

    def _simple(self, seen: _Recorded, in_cache: bool) -> Iterator[Explanation]:
        """Omissions, and mistakes that only a whole model can make."""
        if in_cache:
            yield (_UNROTATED_CACHE,)
        for mistake in _UNROTATED_KINDS:
            yield from ((m,) for m in (mistake, *(only_in(role, mistake) for role in ROLES)))
        yield from ((m,) for m in MISTAKES if m.id in _OMISSIONS)
        own = seen.case.rope
        for layer in self.stated:
            other = replace(layer.rope, output="same")
            if other != own and other.head_dim == own.head_dim:
                summary = f"the layer has the RoPE of the {layer.layer_type} layers"
                fix = "give each layer the table of its own entry in layer_types"
                id = "layer-schedule.other-type"
                yield (Mistake(id, summary, fix, rope=lambda context, rope, other=other: other),)  # type: ignore[misc]

    def _search(self, failing: list[_Recorded], passing: list[_Recorded]) -> Explanation:
        if not self._searches:
            return ()
        self._searches -= 1
        # A model may make a mistake in some calls only, such as those that decode.
        for others in (passing, []) if passing else ([],):
            search = CauseSearch([*failing], [*others], lambda one, other: iter(()))
            named = [cause.mistake for cause in search.causes()]
            # One config cannot always tell two mistakes apart, and there are no more cases to try.
            tied = (m for m in search.explanation if m not in named)
            hedged = (
                replace(m, summary=f"{m.summary}, or something that gives the same values")
                for m in tied
            )
            if explanation := (*named, *hedged):
                self._found.append(explanation)
                return explanation
        return ()


def _memory_of(longest: int) -> Mistake:
    return Mistake(
        "stale-cache.length",
        "the model keeps the frequencies of an earlier, longer call",
        "compute them from each call's length alone; transformers' dynamic NTK forgets only in a "
        "call shorter than the trained length, so give the rotary module one before each call",
        length=lambda context, name, length: longest,
    )


def _explains(explanation: Explanation, failing: Sequence[Observation]) -> bool:
    return all(seen.reproduced_by(explanation) for seen in failing)


def _fix(mistake: Mistake) -> str:
    if mistake.id.startswith(("config-parsing.base", "scaling-dropped")):
        return _AFTER_A_CHANGE + mistake.fix
    return next((fix for id, fix in _FIXES.items() if mistake.id.startswith(id)), mistake.fix)


def merged(diagnoses: Sequence[Diagnosis]) -> tuple[Diagnosis, ...]:
    """Those that read the same become one, and the named ones come first."""
    cases: dict[Diagnosis, tuple[str, ...]] = {}
    for diagnosis in sorted(diagnoses, key=lambda diagnosis: not diagnosis.id):
        text = replace(diagnosis, cases=())
        cases[text] = cases.get(text, ()) + diagnosis.cases
    return tuple(replace(text, cases=each) for text, each in cases.items())
