"""Finds the size at which a kernel starts to fail, in few calls."""

from bisect import bisect_left
from collections.abc import Callable


def first_failure(fault_at: Callable[[int], object], least: int, failing: int) -> int:
    """The least size with a fault. Most lie beside a power of two, so those are tried first."""

    def fails(size: int) -> bool:
        return bool(fault_at(size))

    powers = [2**n for n in range(failing.bit_length()) if least <= 2**n < failing]
    at = bisect_left(powers, True, key=fails)
    low = powers[at - 1] + 1 if at else least
    high = powers[at] if at < len(powers) else failing
    if low == high or fails(low):
        return low
    if not fails(high - 1):
        return high
    return bisect_left(range(high - 1), True, low + 1, key=fails)
