"""Looks for the mistakes that, made together, reproduce a kernel's results.

A mistake is taken on when it reproduces a failing case and spoils no other. It is named when it
also reproduces most of the cases that it bears on, and no rival does as well.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ropespec.conformance.diagnosis.fitting import members
from ropespec.conformance.diagnosis.observation import Model, Observation, Observed
from ropespec.conformance.diagnosis.sampling import facets, is_gentle
from ropespec.conformance.mistakes import FAMILIES, MISTAKES
from ropespec.conformance.mistakes.mistake import ROLES, Clues, Mistake, only_in

# Limits on the work, in counts so that a diagnosis is the same on every machine.
_WITNESSES = 14  # failing cases that the whole catalogue is tried on
_FRUITLESS = 4  # of those, the most in a row that lead nowhere, once each scaling has had one
_FITS = 4  # of those, the ones that parameters are fitted to


@dataclass(frozen=True)
class Cause:
    mistake: Mistake
    readings: tuple[Mistake, ...] = ()  # conventions that give the very same results


@dataclass
class Search:
    failing: list[Observation]
    passing: list[Observation]
    # Gives further cases on which two models differ.
    separating: Callable[[Model, Model], Iterator[Observation]]
    model: Model = ()
    _rivals: dict[Mistake, list[Mistake]] = field(default_factory=dict)
    _witnesses: int = _WITNESSES
    _fits: int = _FITS

    def causes(self) -> list[Cause]:
        """Leaves in `model` all that is reproduced, named or not."""
        self.failing = [seen for seen in self.failing if seen.first_miss(())]
        self._grow()
        if not self.model or not all(map(self._is_supported, self.model)):
            self._drop_unsupported()
            if self._add_two():
                self._grow()
            self._drop_unsupported()
        return [cause for mistake in self.model if (cause := self._unrivalled(mistake))]

    def explained(self, model: Model) -> set[Observation]:
        return {seen for seen in self.failing if seen.reproduced_by(model)}

    def without(self, mistake: Mistake) -> Model:
        return tuple(other for other in self.model if other is not mistake)

    def _grow(self) -> None:
        tried: list[Observation] = []
        while self._witnesses and (witness := self._next_witness(tried)):
            self._witnesses -= 1
            tried.append(witness)
            if self._adopt([(found,) for found in self._reproducing(self.model, witness)]):
                tried.clear()
                for mistake in self.model[:-1]:  # a later one may cover an earlier one
                    if self.explained(self.without(mistake)) >= self.explained(self.model):
                        self.model = self.without(mistake)

    def _next_witness(self, tried: Sequence[Observation]) -> Observation | None:
        """The unexplained case that is least like those that led nowhere."""
        known = {facet for seen in tried for facet in facets(seen.case)[:2]}
        scalings = {seen.case.rope.scaling.rope_type for seen in tried}

        def rank(seen: Observation) -> tuple[object, ...]:
            case = seen.case
            fits = is_gentle(case) and self._fits > 0 and len(tried) < 2
            news = len(set(facets(case)[:2]) - known)
            return case.rope.scaling.rope_type in scalings, -news, not fits, -case.format.digits

        waiting = [s for s in self.failing if s not in tried and not s.reproduced_by(self.model)]
        if len(tried) >= _FRUITLESS:
            waiting = [s for s in waiting if s.case.rope.scaling.rope_type not in scalings]
        best = min(waiting, key=rank, default=None)
        return best if best and set(facets(best.case)[:2]) - known else None

    def _candidates(
        self, model: Model, call: Observed, fit: bool, large: bool
    ) -> Iterator[Mistake]:
        clues = call.clues(model)
        if not large:
            occurring = [m for m in MISTAKES if m not in model and m.occurs_in(call.scene)]
            yield from occurring
            if clues and (role := _only_wrong_one(clues)):
                yield from (only_in(role, m) for m in occurring if not (m.only or m.is_convention))
        if clues:
            # A family is listed once for each id that its members can have.
            for family in {family.member: family for family in FAMILIES}.values():
                yield from members(family, clues, fit)

    def _reproducing(self, model: Model, witness: Observation) -> list[Mistake]:
        call = witness.first_miss(model)
        assert call is not None
        held = call.held(model)
        wrong = held and [~mask for mask in held]
        before = call.distance(model, wrong)
        large = witness.case.probe.large

        def those_of(candidates: Iterator[Mistake]) -> list[Mistake]:
            return [
                mistake
                for mistake in candidates
                if self._may_be_marked(mistake)
                and (not large or self._spoils_nothing((*model, mistake)))
                # Budgets take longest, so most candidates are turned away without one.
                and (_only_rounds(mistake) or call.distance((*model, mistake), wrong) < before / 2)
                and witness.reproduced_by((*model, mistake))
            ]

        found = those_of(self._candidates(model, call, False, large))
        settled = any(self._settles((*model, mistake)) for mistake in found)
        if not settled and self._fits and is_gentle(witness.case):
            self._fits -= 1
            found += those_of(self._candidates(model, call, True, True))
        return found

    def _may_be_marked(self, mistake: Mistake) -> bool:
        """Spares the budgets of a mistake that `_is_shown` is sure to turn away."""
        calls = (call for seen in self.failing for call in seen.calls)
        return not mistake.mark or any(_bears_mark(call, mistake) for call in calls)

    def _settles(self, model: Model) -> bool:
        return (
            self._reaches(model, len(self.failing))
            and self._spoils_nothing(model)
            and self._is_shown(model[len(self.model) :])
        )

    def _spoils_nothing(self, model: Model) -> bool:
        kept = self.explained(self.model)
        return all(seen.reproduced_by(model) for seen in kept) and not any(
            seen.differs(model, ()) and not seen.reproduced_by(model) and seen.reproduced_by(())
            for seen in self.passing
        )

    def _adopt(self, additions: Sequence[Model]) -> bool:
        """Takes on the addition that explains the most, and notes those that do as well."""
        best: list[Model] = []
        most = len(self.explained(self.model)) + 1
        for addition in sorted(additions, key=lambda added: any(m.general for m in added)):
            if most == len(self.failing) and _ids(addition) in map(_ids, best):
                continue
            model = (*self.model, *addition)
            if (
                self._reaches(model, most)
                and self._spoils_nothing(model)
                and self._is_shown(addition)
            ):
                count = len(self.explained(model))
                best, most = [*best, addition] if count == most else [addition], count
        if best:
            self.model = (*self.model, *best[0])
            for mistake in best[0]:
                self._rivals[mistake] = [m for other in best[1:] for m in other if m not in best[0]]
        return bool(best)

    def _reaches(self, model: Model, count: int) -> bool:
        """Whether it explains this many. Gives up as soon as it cannot."""
        spare = len(self.failing) - count
        for seen in self.failing:
            spare -= not seen.reproduced_by(model)
            if spare < 0:
                return False
        return True

    def _is_shown(self, addition: Model) -> bool:
        """Whether each has more for it than a budget that is wide enough to fit."""
        model = (*self.model, *addition)
        gained = [
            s for s in self.failing if s.reproduced_by(model) and not s.reproduced_by(self.model)
        ]
        for mistake in addition:
            rest = tuple(other for other in model if other is not mistake)
            if mistake.mark:
                calls = filter(None, (seen.first_miss(rest) for seen in gained))
                if not any(_bears_mark(call, mistake) for call in calls):
                    return False
            elif not _only_rounds(mistake) and not any(s.tells_apart(model, rest) for s in gained):
                return False
        return True

    def _add_two(self) -> bool:
        """For a kernel in whose every failing case two mistakes show."""
        witness = self._next_witness(())
        call = witness and witness.first_miss(self.model)
        if not witness or not call or witness.case.probe.large:
            return False
        others = [m for m in MISTAKES if m.occurs_in(call.scene) and m not in self.model]
        nearest = min(others, key=lambda mistake: call.distance((*self.model, mistake)))
        # The wrong pairing or direction hides any other mistake, and comes no nearer on its own.
        partners = [m for m in others if m.id.startswith(("convention.pairing", "convention.dir"))]
        for partner in dict.fromkeys([nearest, *partners]):
            model = (*self.model, partner)
            if not self._spoils_nothing(model):
                continue
            self._fits = 1
            found = [] if witness.reproduced_by(model) else self._reproducing(model, witness)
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
            held = seen.reproduced_by(self.model)
            if held or _only_rounds(mistake) or seen.differs(self.model, rest):
                for facet in (*facets(seen.case)[:2], ("case", seen.case.id)):
                    reproduced[facet] = reproduced.get(facet, False) or held
        for kind in ("setting", "probe", "case"):
            votes = [held for facet, held in reproduced.items() if facet[0] == kind]
            if 2 * sum(votes) <= len(votes):
                return False
        return True

    def _drop_unsupported(self) -> None:
        while weak := [mistake for mistake in self.model if not self._is_supported(mistake)]:
            self.model = self.without(weak[-1])

    def _unrivalled(self, mistake: Mistake) -> Cause | None:
        rest, count = self.without(mistake), len(self.explained(self.model))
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
            self.model = (*rest, named)
        return Cause(named, tuple(m for m in standing if m is not named))


def _only_wrong_one(clues: Clues) -> str | None:
    """The queries or the keys, if the other's result and gradient are right."""
    wrong = {name.removesuffix(".grad") for name, mask in clues.wrong.items() if mask.any()}
    return next((role for role in ROLES if wrong == {role}), None)


def _bears_mark(call: Observed, mistake: Mistake) -> bool:
    return all(mistake.mark and mistake.mark(call.scene, got) for got in call.got)


def _only_rounds(mistake: Mistake) -> bool:
    return mistake.noise is not None


def _ids(model: Model) -> list[str]:
    return [mistake.id for mistake in model]
