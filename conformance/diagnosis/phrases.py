"""Numbers and lists, as descriptions of a failure give them."""

from collections.abc import Iterable, Sequence

from ropespec.oracle.evaluate.arrays import Floats

# Longer lists are shortened, or left out.
LISTED = 4


def joined(words: Sequence[str], by: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {by} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(values: Iterable[float]) -> str:
    words = [f"{value:,.10g}" for value in sorted(values)]
    return joined(words) if len(words) <= LISTED else f"{words[0]} to {words[-1]}"


def extent(factors: Floats) -> str:
    """From the least to the greatest, with enough digits to tell them apart."""
    for digits in range(3, 10):
        low, high = (f"{end:.{digits}g}" for end in (factors.min(), factors.max()))
        if low != high:
            return f"{low} to {high}"
    return low
