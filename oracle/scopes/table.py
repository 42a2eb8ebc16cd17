"""The table scope: the kernel returns cosines and sines, and sees no data."""

from collections.abc import Iterable

from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.scopes.base import ScopeRules
from ropespec.oracle.scopes.steps import Result, Steps
from ropespec.spec.call.scopes import TABLE
from ropespec.spec.call.signature import Signature


class TableRules(ScopeRules):
    scope = TABLE
    # In the other scopes, a module is cast to the data's dtype in every case.
    modes = (Mode.CAST, Mode.TF32)

    def admits(self, probe: Probe, signature: Signature) -> bool:
        return probe.data == "random"  # the others differ only in their data

    def dtypes(self, signature: Signature, capabilities: Capabilities) -> tuple[str, ...]:
        return (signature.table_dtype or "float32",)

    def result(self, name: str, steps: Steps[Result]) -> Result:
        return steps.tabulate(name)

    def untested(self) -> Iterable[str]:
        return ["the rotation (the kernel only returns a table)"]
