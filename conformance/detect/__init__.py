"""`ropespec detect`: a kernel's convention, from its behaviour.

subject reads its parameters; wiring and adapter list the ways to call it; search has the judge
try each, with measure and fit for hard-coded parameters; capabilities finds the other options.
Every call goes through bench. flags does all that for each setting of a kernel's flags.
"""

from ropespec.conformance.detect.identify import Identity, detect, identify
from ropespec.conformance.detect.result import Detection

__all__ = ["Detection", "Identity", "detect", "identify"]
