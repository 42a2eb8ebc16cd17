"""Looks for the mistakes that, made together, reproduce a kernel's results.

A mistake is taken on when it reproduces a failing case and spoils no other. It is named when it
also reproduces most of the cases that it bears on, and no rival does as well.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ropespec.conformance.diagnosis.catalogue import FAMILIES, LAST_RESORTS, MISTAKES
from ropespec.conformance.diagnosis.fitting import members
from ropespec.conformance.diagnosis.mistake import ROLES, Clues, Mistake, only_backward, only_in
from ropespec.conformance.diagnosis.observation import Explanation, Observation, Observed, data_of
from ropespec.conformance.diagnosis.paths import UNDER, only_on, path_of
from ropespec.conformance.diagnosis.sampling import facets, is_gentle
from ropespec.conformance.diagnosis.simulation import Crash, as_a_kernel

# Limits on the work, in counts so that a diagnosis is the same on every machine.
_WITNESSES = 14  # failing cases that the whole catalogue is tried on
_FRUITLESS = 4  # of those, the most in a row that lead nowhere, once each scaling has had one
_FITS = 4  # of those, the ones that parameters are fitted to


@dataclass(frozen=True)
class Cause:
    mistake: Mistake
    readings: tuple[Mistake, ...] = ()  # conventions that give the very same results


@dataclass
class CauseSearch:
    failing: list[Observation]
    passing: list[Observation]
    # Gives further cases on which two models differ.
    separating: Callable[[Explanation, Explanation], Iterator[Observation]]
    # Whether the cases vary enough to tell which kind of call a mistake is confined to.
    by_path: bool = False
    explanation: Explanation = ()
    # For each case that the catalogue was tried on, what reproduced it, whether named or not.
    matches: dict[Observation, list[Mistake]] = field(default_factory=dict)
    _suspects: list[Mistake] = field(default_factory=list)  # each reproduces some case
    _rivals: dict[Mistake, list[Mistake]] = field(default_factory=dict)
    _witnesses: int = _WITNESSES
    _fits: int = _FITS

    def causes(self) -> list[Cause]:
        """Leaves in `explanation` all that is reproduced, named or not."""
        self.failing = [seen for seen in self.failing if seen.first_miss(())]
        self._grow()
        doubtful = not self.explanation or not all(map(self._is_supported, self.explanation))
        self._drop_unsupported()
        if not (self._add_on_a_path() or self._add_last_resort()) and doubtful and self._add_two():
            self._grow()
        self._drop_unsupported()
        return [cause for mistake in self.explanation if (cause := self._unrivalled(mistake))]

    def explained(self, explanation: Explanation) -> set[Observation]:
        return {seen for seen in self.failing if seen.reproduced_by(explanation)}

    def without(self, mistake: Mistake) -> Explanation:
        return tuple(other for other in self.explanation if other is not mistake)

    def _grow(self) -> None:
        tried: list[Observation] = []
        while self._witnesses and (witness := self._next_witness(tried)):
            self._witnesses -= 1
            tried.append(witness)
            if self._adopt([(found,) for found in self._reproducing(self.explanation, witness)]):
                tried.clear()
                self._drop_covered()

    def _drop_covered(self) -> None:
        """The latest mistake may explain all that an earlier one does."""
        for mistake in self.explanation[:-1]:
            if self.explained(self.without(mistake)) >= self.explained(self.explanation):
                self.explanation = self.without(mistake)

    def _add_on_a_path(self) -> bool:
        """A mistake that passing cases contradict, if one kind of call holds all that is left."""
        known, calls = self.explanation, _calls(self.failing)
        left = [call for call in calls if not call.reproduced_by(known)]
        if not self.by_path or not left:
            return False
        suspects: list[Mistake] = []
        for mistake in sorted(dict.fromkeys(self._suspects), key=lambda m: m.general):
            made = (*known, mistake)
            if _may_have_own_path(mistake) and all(call.reproduced_by(made) for call in left):
                # Two of a kind may be one and the same there, as with one token they often are.
                alike = (other for other in suspects if _kind(other) == _kind(mistake))
                if all(any(c.differs(made, (*known, other)) for c in left) for other in alike):
                    suspects.append(mistake)
        if not suspects:
            return False
        calls += _calls([*self.passing, *self.separating((*known, suspects[0]), known)])
        paths = {mistake: path_of(mistake, known, calls) for mistake in suspects}
        return self._adopt([(only_on(path, mistake),) for mistake, path in paths.items() if path])

    def _add_last_resort(self) -> bool:
        """A mistake that says which step is wrong, and leaves open by what rule."""
        witness = self._next_witness(())
        call = witness and witness.first_miss(self.explanation)
        if not witness or not call or not (clues := call.clues(self.explanation)):
            return False
        found: list[Mistake] = []
        for family in LAST_RESORTS:
            if family.member(family.example).occurs_in(call.context):
                with suppress(Crash), as_a_kernel():
                    found += members(family, clues, by_distance=False)
        if not self._adopt([(m,) for m in found if witness.reproduced_by((*self.explanation, m))]):
            return False
        self._drop_covered()
        return True

    def _next_witness(self, tried: Sequence[Observation]) -> Observation | None:
        """The unexplained case that is least like those that led nowhere."""
        known = {facet for seen in tried for facet in facets(seen.case)[:2]}
        scalings = {seen.case.rope.scaling.rope_type for seen in tried}

        def rank(seen: Observation) -> tuple[object, ...]:
            case = seen.case
            fits = is_gentle(case) and self._fits > 0 and len(tried) < 2
            news = len(set(facets(case)[:2]) - known)
            return case.rope.scaling.rope_type in scalings, -news, not fits, -case.format.digits

        waiting = [
            s for s in self.failing if s not in tried and not s.reproduced_by(self.explanation)
        ]
        if len(tried) >= _FRUITLESS:
            waiting = [s for s in waiting if s.case.rope.scaling.rope_type not in scalings]
        best = min(waiting, key=rank, default=None)
        return best if best and set(facets(best.case)[:2]) - known else None

    def _candidates(
        self, explanation: Explanation, call: Observed, fit: bool, large: bool
    ) -> Iterator[Mistake]:
        clues = call.clues(explanation)
        if not large:
            occurring = [m for m in MISTAKES if m not in explanation and m.occurs_in(call.context)]
            yield from occurring
            if clues:
                yield from _confined(occurring, clues)
        if clues:
            # A family is listed once for each id that its members can have.
            for family in {family.member: family for family in FAMILIES}.values():
                yield from members(family, clues, fit)

    def _reproducing(self, explanation: Explanation, witness: Observation) -> list[Mistake]:
        call = witness.first_miss(explanation)
        assert call is not None
        held = call.held(explanation)
        wrong = held and [~mask for mask in held]
        before = call.distance(explanation, wrong)
        large = witness.case.bulky

        def those_of(candidates: Iterator[Mistake]) -> list[Mistake]:
            return [
                mistake
                for mistake in candidates
                if self._may_be_marked(mistake)
                and (not large or self._spoils_nothing((*explanation, mistake)))
                # Budgets take longest, so most candidates are turned away without one.
                and (
                    _only_rounds(mistake)
                    or call.distance((*explanation, mistake), wrong) < before / 2
                )
                and witness.reproduced_by((*explanation, mistake))
            ]

        found = those_of(self._candidates(explanation, call, False, large))
        settled = any(self._settles((*explanation, mistake)) for mistake in found)
        if not settled and self._fits and is_gentle(witness.case):
            self._fits -= 1
            found += those_of(self._candidates(explanation, call, True, True))
        self._suspects += found
        if explanation == self.explanation:
            self.matches[witness] = [m for m in found if _is_plain(m)]
        if call.context.signature.scope.computes_table and not any(
            self._spoils_nothing((*explanation, mistake)) for mistake in found
        ):
            path = UNDER[witness.case.rope.scaling.rope_type]
            # A scaling may only reveal a rounding that is made everywhere.
            found += [only_on(path, m) for m in found if _may_have_own_path(m) and not m.coarse]
        return found

    def _may_be_marked(self, mistake: Mistake) -> bool:
        """Spares the budgets of a mistake that `_is_shown` is sure to turn away."""
        calls = (call for seen in self.failing for call in seen.calls)
        return not mistake.mark or any(_bears_mark(call, mistake) for call in calls)

    def _settles(self, explanation: Explanation) -> bool:
        return (
            self._reaches(explanation, len(self.failing))
            and self._spoils_nothing(explanation)
            and self._is_shown(explanation[len(self.explanation) :])
        )

    def _spoils_nothing(self, explanation: Explanation) -> bool:
        kept = self.explained(self.explanation)
        return all(seen.reproduced_by(explanation) for seen in kept) and not any(
            seen.differs(explanation, ())
            and not seen.reproduced_by(explanation)
            and seen.reproduced_by(())
            for seen in self.passing
        )

    def _adopt(self, additions: Sequence[Explanation]) -> bool:
        """Takes on the addition that explains the most, and notes those that do as well."""
        best: list[Explanation] = []
        most = len(self.explained(self.explanation)) + 1
        for addition in sorted(additions, key=lambda added: any(m.general for m in added)):
            if most == len(self.failing) and _ids(addition) in map(_ids, best):
                continue
            explanation = (*self.explanation, *addition)
            if (
                self._reaches(explanation, most)
                and self._spoils_nothing(explanation)
                and self._is_shown(addition)
            ):
                count = len(self.explained(explanation))
                best, most = [*best, addition] if count == most else [addition], count
        if best:
            self.explanation = (*self.explanation, *best[0])
            for mistake in best[0]:
                self._rivals[mistake] = [m for other in best[1:] for m in other if m not in best[0]]
        return bool(best)

    def _reaches(self, explanation: Explanation, count: int) -> bool:
        """Whether it explains this many. Gives up as soon as it cannot."""
        spare = len(self.failing) - count
        for seen in self.failing:
            spare -= not seen.reproduced_by(explanation)
            if spare < 0:
                return False
        return True

    def _is_shown(self, addition: Explanation) -> bool:
        """Whether each has more for it than a budget that is wide enough to fit."""
        explanation = (*self.explanation, *addition)
        gained = [
            s
            for s in self.failing
            if s.reproduced_by(explanation) and not s.reproduced_by(self.explanation)
        ]
        for mistake in addition:
            rest = tuple(other for other in explanation if other is not mistake)
            if mistake.mark:
                calls = filter(None, (seen.first_miss(rest) for seen in gained))
                if not any(_bears_mark(call, mistake) for call in calls):
                    return False
            elif not _only_rounds(mistake) and not any(
                s.tells_apart(explanation, rest) for s in gained
            ):
                return False
            if not _is_confirmed(mistake, explanation, gained):
                return False
        return True

    def _add_two(self) -> bool:
        """For a kernel in whose every failing case two mistakes show."""
        witness = self._next_witness(())
        call = witness and witness.first_miss(self.explanation)
        if not witness or not call or witness.case.bulky:
            return False
        occurring = (m for m in MISTAKES if m.occurs_in(call.context) and not m.refitted)
        others = [m for m in occurring if m not in self.explanation]
        nearest = min(others, key=lambda mistake: call.distance((*self.explanation, mistake)))
        # The wrong pairing or direction hides any other mistake, and comes no nearer on its own.
        partners = [m for m in others if m.id.startswith(("convention.pairing", "convention.dir"))]
        for partner in dict.fromkeys([nearest, *partners]):
            explanation = (*self.explanation, partner)
            if not self._spoils_nothing(explanation):
                continue
            self._fits = 1
            found = (
                []
                if witness.reproduced_by(explanation)
                else self._reproducing(explanation, witness)
            )
            if self._adopt([(partner, mistake) for mistake in found]):
                return True
        return False

    def _is_supported(self, mistake: Mistake) -> bool:
        """Whether it reproduces most of the failures that it bears on: else it fits by chance."""
        rest = self.without(mistake)
        reproduced: dict[tuple[str, ...], bool] = {}
        for seen in self.failing:
            if seen.reproduced_by(rest):
                continue
            held = seen.reproduced_by(self.explanation)
            if held or _only_rounds(mistake) or seen.differs(self.explanation, rest):
                for facet in (*facets(seen.case)[:2], ("case", seen.case.id)):
                    reproduced[facet] = reproduced.get(facet, False) or held
        for kind in ("setting", "probe", "case"):
            votes = [held for facet, held in reproduced.items() if facet[0] == kind]
            if 2 * sum(votes) <= len(votes):
                return False
        return True

    def _drop_unsupported(self) -> None:
        while weak := [mistake for mistake in self.explanation if not self._is_supported(mistake)]:
            self.explanation = self.without(weak[-1])

    def _unrivalled(self, mistake: Mistake) -> Cause | None:
        rest, count = self.without(mistake), len(self.explained(self.explanation))
        tied = {mistake.id: mistake}
        for rival in self._rivals[mistake]:
            yields = rival.general and not mistake.general
            if rival.id not in tied and not yields and self._reaches((*rest, rival), count):
                tied[rival.id] = rival
        standing = list(tied.values())
        for rival in standing[1:]:
            for seen in self.separating((*rest, standing[0]), (*rest, rival)):
                standing = [m for m in standing if seen.reproduced_by((*rest, m))] or standing
                if rival not in standing or len(standing) == 1:
                    break
        faults = [m for m in standing if not m.is_convention]
        if len(faults) > 1:
            return None
        named = (faults or standing)[0]
        if named is not mistake:
            self.explanation = (*rest, named)
        return Cause(named, tuple(m for m in standing if m is not named))


def _is_confirmed(mistake: Mistake, explanation: Explanation, shown: list[Observation]) -> bool:
    """One config cannot tell a constant from a multiple of its value, so a second is made."""
    if not mistake.varied:
        return True
    alone = (_alone(seen) for seen in sorted(shown, key=lambda seen: bool(seen.case.before)))
    first = next((s for s in alone if s.calls and mistake.occurs_in(s.calls[0].context)), None)
    if first is None:
        return False
    return first.under(mistake.varied(first.case.rope)).reproduced_by(explanation)


def _alone(seen: Observation) -> Observation:
    """Of a sequence, the first call that went wrong."""
    if not seen.case.before:
        return seen
    steps = zip((*seen.case.before, seen.case), seen.calls, strict=True)
    wrong = next(step for step, call in steps if not call.reproduced_by(()))
    return replace(seen, case=replace(wrong, before=()))


def _is_plain(mistake: Mistake) -> bool:
    """Whether it has neither a fitted number nor a wider budget, which match too easily."""
    return not (mistake.general or mistake.precision or mistake.coarse)


def _may_have_own_path(mistake: Mistake) -> bool:
    """Not a dialect, which covers every scaling; nor what only widens a budget."""
    return not _only_rounds(mistake) and not mistake.id.startswith("dialect.")


def _confined(mistakes: Sequence[Mistake], clues: Clues) -> Iterator[Mistake]:
    """Made in the queries, the keys or the backward pass alone, if all else is right."""
    wrong = [name for name, mask in clues.wrong.items() if mask.any()]
    free = [m for m in mistakes if not (m.only or m.is_convention or m.refitted)]
    for role in ROLES:
        if set(map(data_of, wrong)) == {role}:
            yield from (only_in(role, mistake) for mistake in free)
    if all(name.endswith(".grad") for name in wrong):
        of_table = (m for m in free if not (m.changes_the_map or m.backward or m.backward_only))
        yield from (only_backward(mistake) for mistake in of_table if not _only_rounds(mistake))


def _calls(observations: Sequence[Observation]) -> list[Observed]:
    return [call for seen in observations for call in seen.calls]


def _kind(mistake: Mistake) -> str:
    return mistake.id.partition(".")[0]


def _bears_mark(call: Observed, mistake: Mistake) -> bool:
    """V is only copied, and codes and their scales have formats of their own."""
    computed = [
        call.by_name[output.name]
        for output in call.outputs
        if output.reference.format == call.context.format
        and not output.name.endswith("scale")
        and data_of(output.name) != "v"
    ]
    return bool(computed) and all(mistake.mark and mistake.mark(call.context, g) for g in computed)


def _only_rounds(mistake: Mistake) -> bool:
    return mistake.noise is not None


def _ids(explanation: Explanation) -> list[str]:
    return [mistake.id for mistake in explanation]
