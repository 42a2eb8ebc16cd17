"""A proof is made again for each answer that the kernel can tell from the others.

A run gives the first of the answers that remain for each question, and notes what the kernel saw
of it. Answers that would have looked the same need no run of their own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ropespec.proofs.kernels import NotUnderstood

# What the kernel sees of an answer, such as whether a device is "cuda".
View = Callable[[str], Any]


@dataclass
class Answers:
    """Those of one run. Both mappings are by question, and have the usual answer first."""

    possible: Mapping[str, tuple[str, ...]]
    remaining: Mapping[str, tuple[str, ...]]
    _views: dict[str, list[View]] = field(default_factory=dict)

    def __getitem__(self, question: str) -> str:
        return self.remaining[question][0]

    def ask(self, question: str, view: View = str) -> Any:
        self._views.setdefault(question, []).append(view)
        return view(self[question])

    @property
    def given(self) -> dict[str, str]:
        """To the questions that were asked."""
        return {question: self[question] for question in self._views}

    @property
    def unusual(self) -> dict[str, str]:
        return {q: self[q] for q, answers in self.possible.items() if self[q] != answers[0]}

    def others(self) -> Iterator["Answers"]:
        """Once the run is over, those that it does not speak for. No two of them overlap."""
        for question in self.unusual.keys() - self._views.keys():
            raise NotUnderstood(f"the kernel remembers an earlier call's {question}")
        settled = dict(self.remaining)
        for question, views in self._views.items():
            seen = {answer: [view(answer) for view in views] for answer in settled[question]}
            alike = tuple(answer for answer in seen if seen[answer] == seen[self[question]])
            if different := tuple(answer for answer in seen if answer not in alike):
                yield Answers(self.possible, settled | {question: different})
            settled[question] = alike


def explore(possible: Mapping[str, tuple[str, ...]]) -> Iterator[Answers]:
    """The caller makes a run with each, before it takes the next."""
    waiting = [Answers(possible, possible)]
    while waiting:
        yield (answers := waiting.pop(0))
        waiting += answers.others()
