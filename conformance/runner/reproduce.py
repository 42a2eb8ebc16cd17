"""`ropespec.reproduce`: one call of a kernel, as a reproducer from `--fuzz` describes it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import on_device
from ropespec.conformance.report.text import labelled
from ropespec.conformance.report.wording import details
from ropespec.conformance.targets import kernel_of, load_kernels
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.stages import stage_features
from ropespec.oracle.suite.selection import custom_case
from ropespec.spec.call.signature import Signature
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
    features: Mapping[str, Any] | None = None,
) -> None:
    """Raise AssertionError unless the kernel, or the TARGET that names it, passes this call.

    `features` chooses those of a fused kernel's stages, such as `{"block": 12}`.
    """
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
        choices=tuple(_choices(declared.signature, features or {})),
    )
    case = custom_case(declared.signature, rope, probe, dtype_name(dtype))
    if case is None or case.probe.reach != probe.reach:
        raise InputError(f"{declared.name} cannot be given such a call with this rope")
    finding = run_case(on_device(declared, device), case)
    if finding.status != "pass":
        raise AssertionError(
            "\n".join([f"{finding.status}: {case.id}", *labelled(details(finding))])
        )


def _choices(signature: Signature, features: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    known = {each.name: (*each.values, *each.rare) for each in stage_features(signature)}
    for name, value in features.items():
        if not known:
            raise InputError("features are for a fused kernel")
        values = {str(each): each for each in known[one_of("feature", name, known)]}
        yield name, values[one_of(name, str(value), values)]
