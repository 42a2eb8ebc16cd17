"""Tries the ways to call a subject until the judge confirms a convention."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from ropespec.conformance.detect.adapter import Adapter, Options, adapters_for
from ropespec.conformance.detect.bench import Bench, Refused
from ropespec.conformance.detect.candidates import (
    SHORT,
    Attempt,
    Candidate,
    candidates_for,
)
from ropespec.conformance.detect.measure import Meter
from ropespec.conformance.detect.subject import Subject
from ropespec.conformance.detect.wiring import UNUSUAL
from ropespec.oracle.cases.axes import AXES, MORE_AXES, axes_for
from ropespec.oracle.cases.settings import XPOS
from ropespec.spec import fit
from ropespec.spec.rope import Rope

HEAD_DIMS = (128, 64, 96, 80, 256, 32, 16, 8, 192, 48, 112, 160, 72, 40, 512, 4)
# No kernel has this base of its own, so one that matches it has followed what it was handed.
_HANDED_BASE = 777.0
_CONTEXT = 2**18
# An error, on data of size 1, that no other convention comes near.
_CLOSE = 0.05


@dataclass(frozen=True)
class Preconditions:
    """What a subject may insist on before it runs at all."""

    head_dim: int
    fraction: float = 1.0
    dtype: str = "float32"
    options: Options = field(default_factory=dict)

    @property
    def rope(self) -> Rope:
        width = max(2, int(self.head_dim * self.fraction) // 2 * 2)
        axes = self.options.get("axes")
        return Rope(
            self.head_dim,
            _HANDED_BASE,
            rotary_dim=width,
            max_position_embeddings=_CONTEXT,
            axes=axes_for(axes, width) if axes else None,
            xpos=XPOS[0] if self.options.get("xpos") else None,
            alibi=self.options.get("alibi", False),
        )


@dataclass
class ConventionSearch:
    """Afterwards `matches` has what was confirmed, the simplest first; the rest says why not."""

    bench: Bench
    subject: Subject
    kept: Options  # declared options that behaviour does not decide
    head_dims: Sequence[int]
    layouts: Sequence[str]
    matches: list[Attempt] = field(default_factory=list)
    fitted: bool = False  # the matches' parameters were measured, not handed over
    attempts: list[Attempt] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)
    unfitted: list[Meter] = field(default_factory=list)  # rotations whose frequencies fit no type

    def run(self) -> None:
        adapters = adapters_for(self.subject, self.layouts)
        # By how many unusual wirings they have.
        groups = [list(g) for _, g in groupby(adapters, lambda each: each.wiring.cost // UNUSUAL)]
        for wanted in self._preconditions():
            common = wanted.head_dim in self.head_dims[:2]
            for group in groups if common else groups[:1]:
                self._try(wanted, group)
                if self.matches:
                    return

    def _preconditions(self) -> Iterator[Preconditions]:
        """Each next one is chosen in the light of what has run so far."""
        for head_dim in self.head_dims:
            yield Preconditions(head_dim, options=self.kept)
            # A table 64 wide may be compact for a head of 128, or tiled for one of 64.
            if len({attempt.rope.head_dim for attempt in self.attempts}) > 1:
                break
        if self.closest:
            return
        tabled = self.subject.parameters.keys() & {"cos", "table"}
        for head_dim in self.head_dims[:2]:
            if tabled:
                yield from (
                    Preconditions(head_dim, part, options=self.kept) for part in (0.5, 0.25)
                )
            if not self.attempts:
                for dtype in ("bfloat16", "float16"):
                    yield Preconditions(head_dim, dtype=dtype, options=self.kept)
                    yield Preconditions(head_dim, 1, dtype, {**self.kept, "table_dtype": "float32"})
        if not self.attempts and not tabled:
            yield Preconditions(self.head_dims[0], dtype="float64", options=self.kept)
        if self.subject.told_base and not (tabled or self.kept.keys() & {"axes", "xpos", "alibi"}):
            variants: list[Options] = [{"xpos": True}, {"alibi": True}]
            for variant in [*variants, *({"axes": axes} for axes in (*AXES, *MORE_AXES))]:
                yield Preconditions(self.head_dims[0], options=self.kept | variant)

    def _try(self, wanted: Preconditions, adapters: list[Adapter]) -> None:
        rope, answering = wanted.rope, []
        for guess in candidates_for(self.bench, adapters, wanted.dtype, wanted.options):
            try:
                candidate = guess.in_its_own_dtype(rope)
                attempts = [candidate.attempt(each) for each in candidate.conventions(rope)]
            except Refused as refusal:
                self.refusals[str(refusal)] += 1
                continue
            answering.append(candidate)
            self.attempts += attempts
            self.matches += [attempt for attempt in attempts if attempt.confirmed]
        if self.matches or self.closest or rope.axes or rope.xpos:
            return
        for candidate in answering:
            if _is_measurable(candidate):
                with suppress(Refused):
                    self._measure(Meter(candidate, rope))
            if self.matches:  # the other candidates need only be asked about the same rope
                self.fitted = True
                for other in answering[answering.index(candidate) + 1 :]:
                    self.matches += filter(None, [_confirmed(other, self.matches[0].rope)])
                return

    def _measure(self, meter: Meter) -> None:
        reach = meter.reach()
        meter = replace(meter, rope=replace(meter.rope, max_position_embeddings=reach))
        found = []
        for geometry in meter.geometries(reach):
            match = _fitted(geometry, reach)
            found += [match] if match else []
            self.unfitted += [] if match else [geometry]
        # With the interleaved pairing, a partial rotation is also a proportional one.
        self.matches = sorted(found, key=lambda match: len(f"{match.rope.base:.0f}".strip("0")))

    @property
    def best(self) -> Attempt | None:
        return self.matches[0] if self.matches else self.closest

    @property
    def closest(self) -> Attempt | None:
        """A convention that the subject nearly follows, or follows in one of its results."""
        if not self.subject.told_base:
            return None
        near = (attempt for attempt in self.attempts if attempt.error < _CLOSE)
        return next(near, None)


def _is_measurable(candidate: Candidate) -> bool:
    """Whether each token's result shows the kernel's own angles for one position."""
    scope, signature = candidate.scope, candidate.kernel.signature
    return scope.computes_table and not scope.mixes_tokens and not signature.takes("old_positions")


def _fitted(meter: Meter, reach: int) -> Attempt | None:
    candidate, switch = meter.candidate, meter.switch(reach)
    longest = meter.spectrum(reach)
    if switch:
        ropes = fit.switching_ropes(meter.rope, meter.spectrum(switch), switch, longest, reach)
        lengths = [switch, switch + 1, (switch + reach) // 2, reach]
    else:
        ropes, lengths = fit.static_ropes(meter.rope, longest), [reach]
    for rope in ropes:
        if (match := _confirmed(candidate, rope)) and all(
            _confirmed(candidate, rope, n) for n in lengths
        ):
            return match
    # Rounded positions or angles spoil long calls. The suite will show that, given the rest.
    early = fit.static_ropes(meter.rope, meter.spectrum(SHORT.reach))
    return next(filter(None, (_confirmed(candidate, rope) for rope in early)), None)


def _confirmed(candidate: Candidate, rope: Rope, reach: int = SHORT.reach) -> Attempt | None:
    with suppress(Refused), np.errstate(all="ignore"):
        attempt = candidate.attempt(rope, reach)
        return attempt if attempt.confirmed else None
    return None
