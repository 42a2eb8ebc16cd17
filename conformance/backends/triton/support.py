"""Whether the Triton that is loaded can be interpreted: the interpreter leans on its internals."""

import re
from functools import cache

import triton

from ropespec.conformance.tracebacks import describe

_OLDEST = (3, 5)


@cache
def obstacle() -> str | None:
    """Why it cannot, if it cannot. The first call loads the interpreter."""
    version = triton.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        reason = "it needs {}.{} or later".format(*_OLDEST)
    else:
        try:
            from ropespec.conformance.backends.triton.selftest import wrong_dtype

            if not (dtype := wrong_dtype()):
                return None
            reason = f"it fails its self-test in {dtype}"
        except Exception as error:
            reason = describe(error)
    return f"the interpreter cannot use triton {version}: {reason}"
