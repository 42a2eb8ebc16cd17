"""What a comparison finds, in Python, in words and as JSON."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import groupby
from textwrap import fill
from typing import Any

from ropespec.spec.validation import printable


@dataclass(frozen=True)
class Difference:
    id: str  # of the likely cause
    cause: str
    what: str
    pairs: tuple[int, ...] = ()
    # The first position at which the two are a tenth of a radian apart, or of a pair's norm.
    position: int | None = None
    where: str = ""  # the layer type or the part, if the model has several


@dataclass(frozen=True)
class ModelDiff:
    """True only if the verdict is "same"."""

    a: str
    b: str
    differences: tuple[Difference, ...]
    doubts: tuple[str, ...]  # why the question stays open
    checked: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        return "different" if self.differences else "undecided" if self.doubts else "same"

    def __bool__(self) -> bool:
        return self.verdict == "same"

    def to_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}

    def __str__(self) -> str:
        heading = f"{self.verdict.upper()} RoPE"
        blocks = [[("A", self.a), ("B", self.b)], *map(_rows, self.differences)]
        lists = {"unknown": self.doubts, "checked": self.checked, "note": self.notes}
        blocks.append([(label, text) for label, texts in lists.items() for text in texts])
        return heading + "\n" + "\n\n".join("\n".join(map(_line, rows)) for rows in blocks if rows)


def _rows(difference: Difference) -> list[tuple[str, str]]:
    position = difference.position
    rows = {
        "in": difference.where,
        "cause": f"{difference.cause} [{difference.id}]",
        "what": difference.what,
        "pairs": spans(difference.pairs),
        "matters": "" if position is None else f"from position {position:,}",
    }
    return [(label, text) for label, text in rows.items() if text]


def _line(row: tuple[str, str]) -> str:
    label, text = row
    return fill(
        printable(text),
        100,
        initial_indent=f"  {label:<10}",
        subsequent_indent=" " * 12,
        break_long_words=False,
        break_on_hyphens=False,
    )


def spans(numbers: Iterable[int]) -> str:
    """Such as "0, 3 to 7"."""
    groups = groupby(enumerate(sorted(set(numbers))), lambda item: item[1] - item[0])
    runs = [[number for _, number in group] for _, group in groups]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
