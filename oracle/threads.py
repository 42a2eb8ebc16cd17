"""Shares the parts of a large tensor between threads, which NumPy lets work side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Part = TypeVar("Part")
Result = TypeVar("Result")

# Few, since NumPy frees the GIL only for microseconds at a time.
_THREADS = 2


def in_threads(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """The first part goes alone, and must compute all that needs Arb, whose precision is global."""
    results, handling = list(map(work, parts[:1])), np.geterr()
    if len(parts) > 1:
        with ThreadPoolExecutor(_THREADS, initializer=lambda: np.seterr(**handling)) as threads:
            results += threads.map(work, parts[1:])
    return results
