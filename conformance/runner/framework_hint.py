"""Tells a kernel that was written for another framework, or for the CPU, to say so."""

from dataclasses import replace

from ropespec.conformance import frameworks
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import plan_for


def mixes_devices(error: str) -> bool:
    """Whether torch says that tensors on a GPU have met code that works on the CPU."""
    return "on the same device" in error or "can't convert cuda" in error


def framework_hint(kernel: Kernel, dtype: str, options: RunOptions) -> str | None:
    """Advice, if an ordinary call crashes with its framework's arrays and works with another's."""
    # NumPy's arrays suit much code that was not written for them, so it is the last resort.
    likely = frameworks.imported_beside(kernel.function)
    stated = "framework" in kernel.stated
    if stated and kernel.framework.name in likely and "numpy" in likely:
        likely.remove("numpy")  # a slip such as assigning to a JAX array works there too
    cases = plan_for(kernel, RunOptions(options.model)).cases
    tried = ((c, run_case(kernel, c)) for c in cases if c.portable and c.dtype == dtype)
    case, finding = next(((c, f) for c, f in tried if f.status != "unsupported"), (None, None))
    if not (case and finding and finding.error):
        return None
    for name in likely if stated else dict.fromkeys([*likely, "numpy"]):
        other = replace(kernel, framework=frameworks.load(name), device="cpu")
        if name != kernel.framework.name and run_case(other, case).status in ("pass", "fail"):
            return f'it works on {name} arrays: declare framework="{name}"'
    return None
