"""The ways in which a launch stops early."""

from ropespec.conformance.finding import Violation
from ropespec.spec.clause import Clause


class LaunchError(RuntimeError):
    """A launch could not finish, or it broke a rule outside a check."""


class BrokenRule(Exception):
    def __init__(self, clause: Clause, message: str) -> None:
        self.violation = Violation(clause.id, message)


class UnknownForm(Exception):
    """An instruction, or this form of it, that the executor does not have."""
