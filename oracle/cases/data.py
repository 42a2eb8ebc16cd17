"""Draws a case's data."""

import numpy as np

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases import draws
from ropespec.oracle.cases.case import Case
from ropespec.oracle.evaluate.arrays import Floats
from ropespec.oracle.geometry import pairs_of
from ropespec.oracle.references.rotation import head_gains
from ropespec.oracle.rounding import round_to
from ropespec.spec.budget.rounding import EXACT_INTEGERS
from ropespec.spec.call.strides import Strides
from ropespec.spec.precision import FLOAT16, FLOAT32


def draw_data(case: Case, inputs: Inputs, name: str, *stream: str) -> Floats:
    """A tensor for the tokens of `inputs`. Another `stream` gives other values of the same kind."""
    signature, probe, seed = case.signature, case.probe, "/".join([case.id, name, *stream])
    rope, heads = signature.rope_of(name, case.rope), case.heads_of(name)
    batch = 1 if signature.packed else probe.batch
    shape = (batch, heads, inputs.positions_of(name).shape[-1], rope.head_dim)
    if probe.data == "integers":
        return small_integers(seed, shape)
    if probe.data == "basis":  # (1, 0) in every pair of one head, and (0, 1) in the next
        basis = np.zeros(shape)
        for side, channels in enumerate(pairs_of(rope).read):
            basis[:, side::2, :, channels] = 1
        return basis
    if probe.data == "lopsided":  # one channel of each pair is small, so a slow pair barely moves
        data = draws.uniform(seed, shape)
        for side, channels in enumerate(pairs_of(rope).read):
            data[:, :, side::2, channels] /= 256
        return round_to(data, case.format)
    exponent = 10 if case.format == FLOAT16 else 60
    scale = {"random": 1, "top-heavy": 1, "tiny": 2.0**-exponent, "huge": 2.0**exponent}[probe.data]
    if repeats_heads(case):
        first = round_to(draws.uniform_rows(seed, (batch, 1, *shape[2:])), case.format)
        # Half the memory is half the time. The products are exact in either dtype.
        dtype = np.float32 if case.bulky and FLOAT32.holds(case.format) else np.float64
        gains = head_gains(heads, case.format)[:, None, None]
        return np.asarray(first.astype(dtype) * gains.astype(dtype))
    # The other cases keep the inputs that were released with their ids.
    vast = probe.many_heads or (probe.large and probe.conditions.gradient)
    uniform = draws.uniform_rows if vast else draws.uniform
    return round_to(uniform(seed, shape) * scale, case.format)


def draw_upstream(case: Case, inputs: Inputs, name: str) -> Floats:
    """The gradient that is sent back into a result with this tensor's shape."""
    if case.probe.conditions.gradient == Strides.BROADCAST:
        return np.ones_like(inputs.data[name])
    return draw_data(case, inputs, name, "upstream")


def repeats_heads(case: Case) -> bool:
    """Whether each head is a multiple of the first, which makes many heads cheap to judge."""
    probe, signature = case.probe, case.signature
    rotated = signature.scope.returns_rotated and not signature.stages
    broadcast = probe.conditions.gradient == Strides.BROADCAST
    return probe.many_heads and rotated and probe.data == "random" and not broadcast


def small_integers(seed: str, shape: tuple[int, ...]) -> Floats:
    return (draws.below(seed, shape, 2 * EXACT_INTEGERS + 1) - EXACT_INTEGERS).astype(np.float64)
