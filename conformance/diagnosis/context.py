"""`CallContext`: one call as a kernel sees it, with its memory and the calls before it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ropespec.conformance.buffers import StridedView, fill
from ropespec.oracle.arguments import Inputs, consecutive, decode
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.evaluate.arrays import Floats, Integers
from ropespec.oracle.stages.cache import by_slot
from ropespec.oracle.vector import Vector
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import Format
from ropespec.spec.rope import Rope


@dataclass(frozen=True)
class Earlier:
    """What a cache could have kept of an earlier call."""

    rope: Rope
    positions: Floats
    format: Format


Process = Callable[[], Sequence[Earlier]]


@dataclass(frozen=True, eq=False)
class CallContext:
    inputs: Inputs  # decoded from the arguments, so it holds nothing that the kernel is not told
    rope: Rope  # the inputs' own, until a mistake asks whether it applies to another
    views: Mapping[str, StridedView]  # the arguments, as they lie in memory
    mode: Mode = Mode.PLAIN
    sequence: Sequence[Earlier] = ()  # the calls just before this one
    process: Process = tuple  # every call since the process began

    @property
    def signature(self) -> Signature:
        return self.inputs.signature

    @property
    def format(self) -> Format:
        return self.inputs.format

    @property
    def table_format(self) -> Format:
        return self.signature.table_format(self.format.name)

    @property
    def data(self) -> Mapping[str, Floats]:
        return self.inputs.data

    @property
    def lengths(self) -> Integers | None:
        return self.inputs.lengths

    @property
    def batch(self) -> int:
        """The number of rows, or of packed sequences."""
        if self.lengths is not None:
            return len(self.lengths)
        return max([self.positions().shape[-2], *map(len, self.data.values())])

    @property
    def tokens(self) -> int:
        """In a row, or in the longest packed sequence."""
        lengths = self.lengths
        return self.positions().shape[-1] if lengths is None else int(lengths.max(initial=0))

    def heads(self, name: str) -> int:
        """Of this tensor, or else of the first. A table counts as one head."""
        tensor = self.data.get(name, next(iter(self.data.values()), None))
        return 1 if tensor is None else tensor.shape[1]

    @property
    def has_strided_data(self) -> bool:
        return not all(self.views[name].array.flags.c_contiguous for name in self.signature.data)

    def positions(self, name: str = "positions") -> Floats:
        """[batch, token], after any leading axis. Without a cache, keys have the queries' own."""
        return self.inputs.positions.get(name, self.inputs.positions["positions"])

    @property
    def held_positions(self) -> Floats:
        """Those of the data's tokens, which under context parallelism are a share of all."""
        return self.positions()[..., self.inputs.held]

    @cached_property
    def slots(self) -> Integers:
        return np.atleast_2d(self.inputs.staged["slots"])

    @property
    def block_size(self) -> int:
        return by_slot(self.inputs, "k_cache", self.inputs.staged["k_cache"]).shape[1]  # type: ignore[no-any-return]

    @property
    def slot_count(self) -> int:
        return len(self.inputs.staged["k_cache"]) * self.block_size

    @property
    def places(self) -> Floats:
        """For each token, its place in its own sequence."""
        return consecutive(None, self.positions().shape[-1], self.lengths)

    @property
    def offsets(self) -> Floats:
        """For each token, the offset that the kernel is given for its sequence, or 0."""
        given = self.signature.takes("offsets")
        return self.positions() - self.places if given else np.zeros((1, 1))

    @property
    def has_positions(self) -> bool:
        """Whether the kernel works from positions, and not from a row of a table per token."""
        return self.signature.scope.computes_table or self.signature.whole_cache


def context_of(
    vector: Vector, sequence: Sequence[Earlier] = (), process: Process = tuple
) -> CallContext:
    case, buffers = vector.case, fill(vector.invocation.operands(), vector.arguments)
    views = {name: buffer.view(name) for buffer in buffers for name in buffer.operands}
    arguments = {**vector.invocation.constants(), **vector.arguments}
    inputs = decode(arguments, case.signature, case.rope, case.format)
    return CallContext(inputs, case.rope, views, case.probe.conditions.mode, sequence, process)
