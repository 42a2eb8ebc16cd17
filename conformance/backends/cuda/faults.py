"""Puts what the runtime saw into words, with the source line."""

from collections.abc import Sequence
from dataclasses import dataclass

from ropespec.conformance.backends.cuda.abi import Actor, Fault, Kind, Outcome
from ropespec.conformance.backends.cuda.geometry import Geometry
from ropespec.conformance.backends.cuda.program import Program
from ropespec.conformance.backends.cuda.regions import Area
from ropespec.conformance.finding import Unsupported, Violation
from ropespec.spec.storage.memory import BOUNDS, OVERFLOW, RACE


class LaunchError(RuntimeError):
    """A launch could not finish, or it broke a rule outside a check."""


# What a thread did, where there is no more to say.
_VIOLATIONS = {
    Kind.INDEX: (BOUNDS, "indexes outside an array"),
    Kind.OVERFLOW: (OVERFLOW, "overflows a signed integer: compute offsets in 64 bits"),
}
_ERRORS = {
    Kind.HANG: "is still running after far more steps than its arguments explain: it seems to hang",
    Kind.TRAP: "fails an assertion, or traps",
    Kind.DIVISION: "divides an integer by zero",
    Kind.UNREACHABLE: "reaches the end of a function with no return, or code marked unreachable",
}


@dataclass(frozen=True)
class LaunchContext:
    program: Program
    geometry: Geometry
    areas: Sequence[Area]
    hidden: Sequence[int]  # what may be addresses, in structs or integers among the arguments

    def violations(self, outcome: Outcome) -> list[Violation]:
        """Raises for a launch that could not finish, or that cannot be judged."""
        race, fault = outcome.race, outcome.fault
        if outcome.unfinished:
            raise Unsupported("too slow to emulate: its threads take too many steps at this size")
        if outcome.polling or (race.kind and outcome.atomics and outcome.fences):
            raise Unsupported(
                f"{self.program.place((fault if outcome.polling else race).actor.pc)}: threads "
                "that wait for each other through flags or atomics cannot be emulated"
            )
        # A race in shared memory explains whatever else went wrong in its block.
        if race.kind and (not fault.kind or self._nearest(race.address).region.shared):
            return [self._race(race)]
        return [self._fault(fault)] if fault.kind else []

    def _fault(self, fault: Fault) -> Violation:
        kind, subject = Kind(fault.kind), self._subject(fault.actor)
        if kind in _ERRORS:
            raise LaunchError(f"{subject} {_ERRORS[kind]}")
        if kind == Kind.SHIFT:
            raise Unsupported(
                f"{subject} shifts by a whole word or more, which C++ leaves undefined, "
                "and which cannot be emulated"
            )
        if kind in _VIOLATIONS:
            clause, deed = _VIOLATIONS[kind]
            return Violation(clause.id, f"{subject} {deed}")
        if kind == Kind.STRAY:
            if any(area.holds_unwrapped(fault.address) for area in self.areas):
                deed = "uses an offset that has wrapped: compute offsets in 64 bits"
                return Violation(OVERFLOW.id, f"{subject} {deed}")
            distance = self._nearest(fault.address).distance(fault.address)
            if any(0 <= fault.address - address < distance for address in self.hidden):
                raise Unsupported(
                    f"{subject} follows an address from a struct or an integer, which cannot be "
                    "emulated: pass the tensor itself, so that its bounds are known"
                )
            return Violation(BOUNDS.id, f"{subject} {_verb(fault.actor)} {self._stray(fault)}")
        if kind == Kind.MISALIGNED:
            deed = f"makes a misaligned access, at {self._location(fault.address)}"
            return Violation(BOUNDS.id, f"{subject} {deed}")
        return Violation(RACE.id, f"{subject} {self._divergence(fault)}")

    def _divergence(self, fault: Fault) -> str:
        if fault.kind == Kind.OWN_LANE:
            return f"is not in the mask {fault.address:#010x} of its own warp operation"
        other = f"{self._thread(fault.other)} waits at {self.program.place(fault.other.pc)}"
        if fault.kind == Kind.BARRIER:
            return f"waits at a divergent barrier: {other}"
        return f"waits for ever for the lanes of the mask {fault.address:#010x}: {other}"

    def _race(self, race: Fault) -> Violation:
        actor, other = race.actor, race.other
        if actor.block == other.block:
            rival, cause = self._thread(other), "with no barrier between them"
        else:
            rival, cause = self._who(other), "and blocks run in any order"
        return Violation(
            RACE.id,
            f"{self._subject(actor)} {_verb(actor)} {self._location(race.address)} in a race: "
            f"{rival} {_verb(other)} it ({self.program.place(other.pc)}), {cause}",
        )

    def _stray(self, fault: Fault) -> str:
        if fault.address < 2**16:
            return "through a null pointer, or an empty tensor"
        area = self._nearest(fault.address)
        if area.tensor is None:
            size = f"{area.region.span:,} bytes"
        else:
            size = f"shape {list(area.tensor.shape)} and strides {list(area.tensor.stride())}"
        return f"out of bounds, at {self._location(fault.address)}, which has {size}"

    def _location(self, address: int) -> str:
        area = self._nearest(address)
        offset = (address - area.region.begin + 2**63) % 2**64 - 2**63
        if area.tensor is None:
            return f"byte {offset:,} of {area.name}"
        return f"offset {offset // area.tensor.element_size():,} of {area.name}"

    def _nearest(self, address: int) -> Area:
        return min(self.areas, key=lambda area: area.distance(address))

    def _subject(self, actor: Actor) -> str:
        return f"{self.program.place(actor.pc)}: {self._who(actor)}"

    def _who(self, actor: Actor) -> str:
        return f"{self._thread(actor)} of block {_coordinates(actor.block, self.geometry.grid)}"

    def _thread(self, actor: Actor) -> str:
        return f"thread {_coordinates(actor.thread, self.geometry.block)}"


def _verb(actor: Actor) -> str:
    return "writes" if actor.writes else "reads"


def _coordinates(index: int, sizes: Sequence[int]) -> str:
    x, y, z = sizes
    if y == z == 1:
        return str(index)
    return str((index % x, index // x % y, index // x // y)[: 2 + (z > 1)])
