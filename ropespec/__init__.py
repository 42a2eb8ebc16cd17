"""The reference specification and test oracle for rotary position embedding.

The names below are the whole public interface. Each loads on first use, since this package is
imported by every pytest run in the environment, and torch and sympy take seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ropespec.version import __version__ as __version__

if TYPE_CHECKING:
    from ropespec import cuda as cuda
    from ropespec.auditing import audit as audit
    from ropespec.checking import check as check
    from ropespec.conformance.direct import assert_conforms as assert_conforms
    from ropespec.conformance.direct import rotate as rotate
    from ropespec.conformance.direct import table as table
    from ropespec.conformance.finding import Unsupported as Unsupported
    from ropespec.conformance.kernel import kernel as kernel
    from ropespec.conformance.report import Report as Report
    from ropespec.conformance.runner.reproduce import reproduce as reproduce
    from ropespec.isolation import import_isolated as import_isolated
    from ropespec.oracle.diff.compare import diff as diff
    from ropespec.pytest_suite import suite as suite
    from ropespec.spec.axes import AlternatingAxes as AlternatingAxes
    from ropespec.spec.axes import Axial as Axial
    from ropespec.spec.axes import MRope as MRope
    from ropespec.spec.config.reader import read_model as read_model
    from ropespec.spec.rope import Rope as Rope
    from ropespec.spec.scalings.linear import Linear as Linear
    from ropespec.spec.scalings.llama3 import Llama3 as Llama3
    from ropespec.spec.scalings.longrope import LongRope as LongRope
    from ropespec.spec.scalings.ntk import Dynamic as Dynamic
    from ropespec.spec.scalings.ntk import Ntk as Ntk
    from ropespec.spec.scalings.proportional import Proportional as Proportional
    from ropespec.spec.scalings.yarn import Yarn as Yarn
    from ropespec.spec.woven_axes import WovenAxes as WovenAxes
    from ropespec.spec.xpos import XPos as XPos

_HOMES = {
    "kernel": "conformance.kernel",
    "Unsupported": "conformance.finding",
    "check": "checking",
    "audit": "auditing",
    "reproduce": "conformance.runner.reproduce",
    "suite": "pytest_suite",
    "import_isolated": "isolation",
    "Report": "conformance.report",
    "table": "conformance.direct",
    "rotate": "conformance.direct",
    "assert_conforms": "conformance.direct",
    "Rope": "spec.rope",
    "read_model": "spec.config.reader",
    "diff": "oracle.diff.compare",
    "Linear": "spec.scalings.linear",
    "Ntk": "spec.scalings.ntk",
    "Dynamic": "spec.scalings.ntk",
    "Yarn": "spec.scalings.yarn",
    "Llama3": "spec.scalings.llama3",
    "LongRope": "spec.scalings.longrope",
    "Proportional": "spec.scalings.proportional",
    "MRope": "spec.axes",
    "Axial": "spec.axes",
    "AlternatingAxes": "spec.axes",
    "WovenAxes": "spec.woven_axes",
    "XPos": "spec.xpos",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "cuda":
        return import_module("ropespec.cuda")
    if name not in _HOMES:
        raise AttributeError(f"module 'ropespec' has no attribute {name!r}")
    return getattr(import_module(f"ropespec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "cuda", "__version__"]
