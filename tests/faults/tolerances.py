"""What `torch.testing.assert_close` makes of a kernel, against the exact result."""

import torch
from faults.running import shared_vector

from ropespec.conformance.frameworks.torch import FRAMEWORK as TORCH
from ropespec.conformance.harness.caller import Caller
from ropespec.oracle.geometry import from_canonical
from ropespec.oracle.rounding import stored
from ropespec.spec.storage.memory import BOUNDS

TOLERANCES = {"defaults": {}, "1e-2": {"atol": 1e-2, "rtol": 1e-2}}


def is_usual(case):
    """Contiguous random data at positions 0, 1, 2, .. up to at most 260, as most tests have it."""
    return case.probe.name in ("prefill", "long") or not case.signature.scope.has_tokens


def rejecting(kernel, cases):
    """The tolerances under which some case fails. A crash fails under all of them."""
    failed = set()
    for case in cases:
        if len(failed) == len(TOLERANCES):
            break
        if case.probe.conditions.stray:
            continue
        caller = Caller(kernel)
        for vector in map(shared_vector, (*case.before, case)):
            try:
                outcome = caller(vector)
            except Exception:
                return set(TOLERANCES)
            if any(violation.clause == BOUNDS.id for violation in outcome.violations):
                continue  # ropespec's interpreter stopped the launch, which is not to their credit
            results = outcome.results
            failed |= {n for n in TOLERANCES if n not in failed and not _close(vector, results, n)}
    return failed


def _close(vector, results, name):
    expected = [
        TORCH.from_numpy(stored(from_canonical(o.reference.value, o.axes), o.reference.format))
        for o in (*vector.outputs, *vector.gradients)
    ]
    got = list(map(TORCH.from_numpy, results))
    if vector.case.probe.conditions.mode == "cast":  # the suite leaves this dtype open too
        got = [tensor.to(expected[0].dtype) for tensor in got]
    try:
        torch.testing.assert_close(got, expected, **TOLERANCES[name])
    except AssertionError:
        return False
    return True
