"""Matches two models' layer types and parts, compares each, and then their weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ropespec.oracle.diff.projections import weights_of
from ropespec.oracle.diff.result import Difference, ModelDiff, spans
from ropespec.oracle.diff.rotations import compare_rotations, compare_softmax_scales
from ropespec.oracle.diff.weights import IN_PLACE, UNRELATED, Channels, compare_weights, described
from ropespec.spec.config import Layer, Model
from ropespec.spec.config.model import GGUF, PARAMS
from ropespec.spec.config.reader import read_model
from ropespec.spec.config.sources import Source
from ropespec.spec.validation import InputError, printable

# Formats that have one pairing for a model, whatever its source had. Converters permute for them.
_FIXED_PAIRING = {GGUF, PARAMS}


def diff(a: Source | Model, b: Source | Model) -> ModelDiff:
    """Whether two models, in any formats, have the same RoPE. Where both have weights, whether
    those of q and k suit each one's pairing."""
    ours, theirs = (side if isinstance(side, Model) else read_model(side) for side in (a, b))
    findings = _Findings()
    findings.compare(ours, theirs, "")
    for name in sorted(ours.parts.keys() | theirs.parts.keys()):
        if name in ours.parts and name in theirs.parts:
            findings.compare(ours.parts[name], theirs.parts[name], f"the {name} part")
        else:
            only = "A" if name in ours.parts else "B"
            findings.notes.append(f"Only {only} has the {name} part, so it was not compared.")
    assumed = [f"{n}: {text}" for n, m in (("A", ours), ("B", theirs)) for text in m.assumptions]
    return ModelDiff(
        ours.name,
        theirs.name,
        tuple(findings.differences),
        tuple(findings.doubts),
        tuple(findings.checked),
        tuple(dict.fromkeys([*findings.notes, *assumed])),
    )


def _matched(a: Model, b: Model) -> Iterator[tuple[Layer, Layer, list[Difference]]]:
    """Each layer type with its namesake, or else with the one that is most like it."""
    found: dict[tuple[int, int], list[Difference]] = {}

    def between(pair: tuple[int, int]) -> list[Difference]:
        if pair not in found:
            found[pair] = compare_rotations(a.layers[pair[0]], b.layers[pair[1]])
        return found[pair]

    def best(pairs: list[tuple[int, int]]) -> tuple[int, int]:
        named = [(i, j) for i, j in pairs if a.layers[i].layer_type == b.layers[j].layer_type]
        return min(named or pairs, key=lambda pair: sum(len(each.pairs) for each in between(pair)))

    ours, theirs = range(len(a.layers)), range(len(b.layers))
    chosen = [best([(i, j) for j in theirs]) for i in ours]
    chosen += [best([(i, j) for i in ours]) for j in theirs if j not in {j for _, j in chosen}]
    return ((a.layers[i], b.layers[j], between((i, j))) for i, j in chosen)


def _layer_by_layer(a: Model, b: Model) -> Iterator[Difference]:
    """From the lists that go by layer number, where both models have them."""
    switched = [ours != theirs for ours, theirs in zip(a.rotating, b.rotating, strict=False)]
    # Another type matters if it has another RoPE in this model, or none.
    ropes = {layer.layer_type: layer.rope for layer in a.layers}
    types = zip(a.layer_types, b.layer_types, strict=False)
    retyped = [ropes.get(ours) != ropes.get(theirs) for ours, theirs in types]
    for changed, what in ((switched, "rotate in one model alone"), (retyped, "have another type")):
        if numbers := [number for number, differs in enumerate(changed) if differs]:
            cause = "the pattern of layers was changed"
            yield Difference("wrong-layers", cause, f"layers {spans(numbers)} {what}", position=1)


@dataclass
class _Findings:
    differences: list[Difference] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def compare(self, a: Model, b: Model, part: str) -> None:
        options = []
        for ours, theirs, found in _matched(a, b):
            # Engines disagree on the softmax scale of a params.json.
            if not found and ours.mla and theirs.mla and PARAMS not in (a.format, b.format):
                found = list(compare_softmax_scales(ours, theirs))
            several = len(a.layers) > 1 or len(b.layers) > 1
            named = ours.layer_type or theirs.layer_type
            where = ", ".join(filter(None, [part, f"the layers of type {named}" * several]))
            self.differences += [replace(difference, where=where) for difference in found]
            if not found:
                self._agree(ours, theirs, where)
            self._remark(ours, theirs)
            if (channels := Channels.between(ours, theirs)).comparable:
                options.append(channels)
        self.differences += [replace(each, where=part) for each in _layer_by_layer(a, b)]
        if options:
            self._weights(a, b, options, part)

    def _agree(self, a: Layer, b: Layer, where: str) -> None:
        rows = [layer.table[0].rows for layer in (a, b) if layer.table]
        what = f"{min(rows):,} rows of the table" if rows else "The frequencies and the amplitude"
        place = f", in {where}" if where else ""
        self.checked.append(f"{what} agree, for {a.rope.rotary_dim // 2} pairs{place}.")

    def _remark(self, a: Layer, b: Layer) -> None:
        """On what differs, and leaves the scores as they are."""
        contexts = a.rope.max_position_embeddings, b.rope.max_position_embeddings
        if all(contexts) and contexts[0] != contexts[1]:
            self.notes.append(f"The context is {contexts[0]:,} in A and {contexts[1]:,} in B.")
        if a.rope.output != b.rope.output:
            self.notes.append(
                "One writes its pairs out in another order. Scores are the same, but cached keys "
                "cannot be moved from one to the other."
            )

    def _weights(self, a: Model, b: Model, options: list[Channels], part: str) -> None:
        changes = {name: text for each in options for name, text in each.changes.items()}
        change = ", and ".join(changes.values())
        try:
            sides = {"A": weights_of(a), "B": weights_of(b)}
            found = compare_weights(sides["A"], sides["B"], options)
        except InputError as error:
            raise InputError(printable(str(error))) from None
        mistakes = list(found.differences(change))
        self.differences += mistakes
        if good := found.slots.get(IN_PLACE):
            how = f"permuted to suit, as {change}" if change else "in the same order"
            self.checked.append(f"The rows are {how}: {described(good)}.")
        if mistakes or found.covers_q_and_k:
            return
        if not change and not any(side.exist for side in sides.values()):
            return
        reasons = [f"{name} {side.reason}" for name, side in sides.items() if not side.projections]
        if unrelated := found.slots.get(UNRELATED):
            reasons.append(f"these cannot be read, or are not the same: {described(unrelated)}")
        why = ", and ".join(reasons) or "no q and k were found in both"
        unchecked = f"The order of the weights was not checked: {why}."
        if not change:
            self.notes.append(unchecked)
        elif all(side.exist for side in sides.values()):
            self.doubts.append(f"{change[0].upper()}{change[1:]}. {unchecked}")
        elif (
            {*changes} == {"pairing"}
            and a.format != b.format
            and {a.format, b.format} & _FIXED_PAIRING
        ):
            self.notes.append(f"q and k must have been permuted, as {change}. {unchecked}")
        else:
            pairs = tuple(range(options[0].a.rotary_dim // 2))
            what = f"only permuted weights could make up for it, but {why}"
            self.differences.append(
                Difference(f"wrong-{next(iter(changes))}", change, what, pairs, 1, part)
            )
