"""`ropespec.reproduce`: one call of a kernel, as a reproducer from `--fuzz` describes it."""

from collections.abc import Callable
from typing import Any

from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import on_device
from ropespec.conformance.report.text import labelled
from ropespec.conformance.report.wording import details
from ropespec.conformance.targets import kernel_of, load_kernels
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.suite.selection import custom_case
from ropespec.spec.precision import dtype_name
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError, one_of, whole


def reproduce(
    kernel: Callable[..., Any] | str,
    rope: Rope,
    *,
    like: str | None = None,
    device: str | None = None,
    dtype: str = "float32",
    batch: int = 1,
    tokens: int = 1,
    heads: int = 1,
    kv_heads: int = 1,
    cached: int = 0,
    positions: str = "scattered",
    last_position: int,
    data: str = "random",
) -> None:
    """Raise AssertionError unless the kernel, or the TARGET that names it, passes this call."""
    __tracebackhide__ = True
    declared = load_kernels(kernel, like)[0] if isinstance(kernel, str) else kernel_of(kernel, like)
    probe = Probe(
        "",
        "",
        whole("batch", batch),
        whole("tokens", tokens),
        whole("heads", heads),
        whole("kv_heads", kv_heads),
        one_of("positions", positions, ("scattered", "edges", "prefill", "ascending")),
        whole("last_position", last_position, low=0) + 1,
        one_of("data", data, ("random", "basis", "tiny", "huge")),
        whole("cached", cached, low=0),
    )
    case = custom_case(declared.signature, rope, probe, dtype_name(dtype))
    if case is None or case.probe.reach != probe.reach:
        raise InputError(f"{declared.name} cannot be given such a call with this rope")
    finding = run_case(on_device(declared, device), case)
    if finding.status != "pass":
        raise AssertionError(
            "\n".join([f"{finding.status}: {case.id}", *labelled(details(finding))])
        )
