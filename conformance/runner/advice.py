"""Tells a kernel that fails only past some limit which limit to declare."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ropespec.conformance.diagnosis.result import Diagnosis
from ropespec.conformance.finding import Finding, TooLarge, Traits
from ropespec.conformance.harness.case import run_case
from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.suite.limiting import within

# The causes that may be a limit. Any other is a fault at every size, which only shows later.
_LIMITS = (
    *("empty-input", "grid-limit", "int32-overflow", "out-of-bounds", "out-of-range-input"),
    *("unwritten-output.first-block", "index-dtype.narrow", "non-power-of-two", "strides"),
)
# Each option, what it limits, and the words for that.
_SIZES: dict[str, tuple[Callable[[Traits], int], str]] = {
    "max_batch": (lambda traits: traits.batch, "a batch of more than {:,}"),
    "max_tokens": (lambda traits: traits.tokens, "more than {:,} tokens at once"),
    "max_position": (lambda traits: traits.reach, "a position of {:,} or more"),
}
# The most failing cases that are run again under a limit, to see that it cures them.
_RETRIED = 6


@dataclass(frozen=True)
class _Seen:
    case: Case
    finding: Finding
    traits: Traits


def limit_to_declare(
    kernel: Kernel, run: Sequence[tuple[Case, Finding]], diagnoses: Sequence[Diagnosis]
) -> str | None:
    seen = [_Seen(case, finding, finding.traits) for case, finding in run if finding.traits]
    failed = [each for each in seen if each.finding.failed]
    passed = [each.traits for each in seen if each.finding.status == "pass" and each.traits.tokens]
    if not failed or not passed or any(d.id and not d.id.startswith(_LIMITS) for d in diagnoses):
        return None
    for calls, declaration in _candidates(kernel, failed, passed):
        return f"if it is never given {calls}, declare {declaration}"
    return None


def _candidates(
    kernel: Kernel, failed: Sequence[_Seen], passed: Sequence[Traits]
) -> Iterator[tuple[str, str]]:
    if not any(each.traits.tokens for each in failed):
        yield "a call with no tokens", "empty=False"
    strided = {name for traits in passed for name in traits.strided}
    never = [
        n
        for n in kernel.signature.tensors
        if n not in strided and any(n in f.traits.strided for f in failed)
    ]
    if never and all(set(never) & set(each.traits.strided) for each in failed):
        yield f"strides in {' or '.join(never)}", f"contiguous={tuple(never)}".replace("'", '"')
    widths = tuple(sorted({traits.head_dim for traits in passed}))
    if all(each.traits.head_dim not in widths for each in failed):
        yield "heads of another width", f"head_dims={widths}"
    for option, (_, calls) in _SIZES.items():
        if limit := _largest_limit(kernel, option, failed, passed):
            yield calls.format(limit), f"{option}={limit}"


def _largest_limit(
    kernel: Kernel, option: str, failed: Sequence[_Seen], passed: Sequence[Traits]
) -> int | None:
    """A round number under which the failing cases pass, if nothing larger passed."""
    size_of = _SIZES[option][0]
    # A dry run has found its own limit.
    safe = [
        each.finding.detail.max_tokens
        for each in failed
        if isinstance(each.finding.detail, TooLarge)
    ]
    real = [each for each in failed if not isinstance(each.finding.detail, TooLarge)]
    if safe and option != "max_tokens":
        return None
    if not real:
        return min(safe)
    real.sort(key=lambda each: (size_of(each.traits), each.case.elements))
    smallest, sizes = size_of(real[0].traits), [size_of(traits) for traits in passed]
    if not min(sizes) < smallest >= max(sizes):
        return None
    works = max(size for size in sizes if size < smallest)
    rounds = [2**k - less for k in reversed(range(smallest.bit_length())) for less in (0, 1)]
    declared = kernel.capabilities.limits(kernel.signature)
    for limit in [*(n for n in rounds if works < n < smallest), works]:
        limits = replace(declared, **{option: limit})  # type: ignore[arg-type]
        retried = filter(None, (within(each.case, limits) for each in real[:_RETRIED]))
        if not any(run_case(kernel, case).failed for case in retried):
            return min([limit, *safe])
    return None
