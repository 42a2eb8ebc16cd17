"""What can be said of a subject that no convention was confirmed for."""

import numpy as np

from ropespec.conformance.detect.bench import Refused
from ropespec.conformance.detect.candidates import SHORT, Attempt
from ropespec.conformance.detect.measure import Meter
from ropespec.conformance.detect.search import ConventionSearch
from ropespec.oracle.evaluate.arrays import Floats

# Norms that differ by more than this are not rounding, even in bfloat16.
_UNEVEN = 1.02


def explain(search: ConventionSearch) -> tuple[str, str]:
    """A verdict, fail or undecided, and the reason for it."""
    # An adapter that returns the data says nothing of a kernel that does not work in place.
    attempts = [
        a for a in search.attempts if not (a.candidate.adapter.wiring.returns and _unchanged(a))
    ]
    if not search.refusals and not attempts:
        return "undecided", "its parameters are not data with a table or positions, nor positions"
    if not attempts:
        widths = ", ".join(map(str, search.head_dims))
        first = next(iter(search.refusals))
        return "undecided", f"no call worked, with heads of {widths}. The simplest one: {first}"
    if all(map(_unchanged, attempts)):
        return "fail", "not a rotation by position: it returns its data unchanged"
    for meter in search.unfitted:
        try:
            return _frequencies(meter, search.subject.told_base)
        except Refused:
            continue
    gains = [_gains(attempt) for attempt in attempts if not attempt.candidate.scope.mixes_tokens]
    if gains and not any(gain.max() <= _UNEVEN * gain.min() for gain in gains):
        best = min(gains, key=lambda gain: np.nan_to_num(np.ptp(gain), nan=np.inf))
        what = f"it multiplies norms by {best.min():.3g} to {best.max():.3g}"
        what = what if np.isfinite(best).all() else "its results are not finite"
        return "fail", f"not a rotation, in any of the ways that it could be called: {what}"
    return "undecided", "no layout, pairing, table form and direction reproduces its results"


def _unchanged(attempt: Attempt) -> bool:
    data = attempt.vector.case.signature.data
    return bool(data) and np.array_equal(attempt.results[0], attempt.vector.arguments[data[0]])


def _gains(attempt: Attempt) -> Floats:
    """What the norm of each head, or of each table entry, is multiplied by."""
    results = [result.astype(np.float64) for result in attempt.results]
    if attempt.candidate.scope.returns_table:
        return np.asarray(np.hypot(*results))
    data = [attempt.vector.arguments[name] for name in attempt.vector.case.signature.data]
    return np.concatenate(
        [
            (np.linalg.norm(y, axis=-1) / np.linalg.norm(x.astype(np.float64), axis=-1)).ravel()
            for x, y in zip(data, results, strict=True)
        ]
    )


def _frequencies(meter: Meter, told_base: bool) -> tuple[str, str]:
    rope, measured = meter.rope, meter.spectrum(SHORT.reach)
    omega = measured.omega
    shown = [f"{value:.6g}" for value in omega]
    listed = ", ".join(shown if len(shown) < 6 else [*shown[:3], "...", shown[-1]])
    seen = f"it appears to turn {len(omega)} pairs"
    if not meter.candidate.scope.returns_table:
        seen += f" ({meter.candidate.adapter.layout}, {rope.pairing}, {rope.direction})"
    if measured.at_zero > 0.01:
        return "fail", f"{seen}, but by {measured.at_zero:.3g} at position 0, where RoPE does not"
    seen += f" by about {listed} a position, with amplitude {measured.amplitude:.4g}"
    if told_base:
        return "fail", f"handed base {rope.base:g}, {seen}: that is not the base's ladder"
    return "undecided", f"{seen}, and no base and scaling reproduce that within the budget"
