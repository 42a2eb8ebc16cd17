"""The CPU pass: cases that ran on a GPU, run again where every access is checked.

A card shows a stray access or a race only if it happens to spoil a value, and has no dry run. The
pass follows all the GPU's cases, since a kernel's caches may then hold tensors on the CPU.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ropespec.conformance.finding import Finding
from ropespec.conformance.runner.session import KernelSummary
from ropespec.spec.storage.memory import BOUNDS, GRID, OVERFLOW, RACE

_ACCESS_RULES = (BOUNDS.id, OVERFLOW.id, RACE.id, GRID.id)


def combined(on_gpu: Finding, on_cpu: Finding) -> Finding:
    """The card is the judge of values, and the CPU of accesses."""
    if on_cpu.ran_on in (None, "cpu"):
        why = on_cpu.doubt or on_cpu.message or "launches nothing"
        return replace(on_gpu, unchecked=f"on the CPU: {why}")
    finding = replace(on_gpu, checked_on=on_cpu.ran_on, dry_run=on_cpu.dry_run)
    astray = on_cpu.violation and on_cpu.violation.clause in _ACCESS_RULES
    if astray and (on_cpu.failed or not on_gpu.failed):
        message = f"on {on_cpu.ran_on}: {on_cpu.message}"
        return replace(finding, status=on_cpu.status, message=message, violation=on_cpu.violation)
    if on_cpu.failed and on_gpu.status == "pass":  # as with a config that tuning passed over
        doubt = f"it is right on the GPU, and wrong on {on_cpu.ran_on}: --device cpu shows where"
        return replace(finding, doubt=doubt)
    return finding


def checked(findings: Sequence[Finding]) -> Iterator[str]:
    """Notes on what the pass has done."""
    places = Counter(finding.checked_on for finding in findings if finding.checked_on)
    for place, count in places.items():
        yield f"{count} of the cases also ran on {place}, with every access checked"


def unchecked(summary: KernelSummary, findings: Sequence[Finding]) -> Iterator[str]:
    """What a run on a GPU has left untested for want of the pass, and why."""
    left = [f for f in findings if f.judged and f.ran_on and not f.checked_on]
    if not (summary.on_gpu and left):
        return
    if not summary.cpu_pass:
        why = "the device is stated, so there is no CPU pass"
    elif reasons := [finding.unchecked for finding in left if finding.unchecked]:
        why = reasons[0]
    elif any(finding.interpretable for finding in left):
        why = "the CPU pass did not reach them"
    else:
        why = "neither Triton nor ropespec.cuda was launched"
    some = f" in {len(left)} of the cases" if any(f.checked_on for f in findings) else ""
    yield f"stray accesses and races{some} ({why})"
