"""Calls a kernel that insists on a GPU, as with `assert x.device.type == "cuda"`, on the CPU.

A kernel is told the truth first, so one that can run on the CPU does. If it raises instead, it is
called again and told that its tensors are on a GPU, and that call is the one that is judged.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ropespec.conformance.backends import stand_ins
from ropespec.conformance.backends.machine import blames_the_machine, concerns_the_device
from ropespec.conformance.backends.pretending import pretending
from ropespec.conformance.finding import DECLINES, Unavailable, Unsupported
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.validation import InputError

Result = TypeVar("Result")

_UNCOMPILED = "torch.compile of a kernel that is written for a GPU needs one"


def call_on_cpu(kernel: Kernel, case: Case, call: Callable[..., Result]) -> Result:
    """Each `call` has fresh tensors. Raises `Unavailable` for what the machine cannot provide."""
    if case.probe.conditions.mode == Mode.COMPILED:
        return _compiled(kernel, call)
    try:
        return _told_what_it_needs(kernel, partial(_without_needless_search, kernel, case, call))
    except Exception as error:
        if blames_the_machine(error):
            raise Unavailable(f"it needs what this machine lacks: {describe(error)}") from error
        raise


def _compiled(kernel: Kernel, call: Callable[[], Result]) -> Result:
    """torch's compiler would see through the stand-ins."""
    if kernel.history.needs_gpu:
        raise Unsupported(_UNCOMPILED)
    try:
        return call()
    except Exception as error:
        if concerns_the_device(error):
            raise Unsupported(_UNCOMPILED) from error
        raise


def _without_needless_search(kernel: Kernel, case: Case, call: Callable[..., Result]) -> Result:
    """To look for "cuda" in every operation slows a small call by a quarter.

    That is left out of a call that differs from an earlier one only in its values and their dtype,
    if nothing has named a GPU so far, and torch would raise an error at one.
    """
    like, served = (case.probe, case.rope), kernel.history.served
    if stand_ins.may_be_needed():
        return call()
    if like not in served:
        result = call()
        served.add(like)
        return result
    try:
        return call(may_name_a_gpu=False)
    except Exception as error:
        if concerns_the_device(error):
            result = call()
            if stand_ins.may_be_needed():  # or else a second call would be hiding a fault
                return result
        raise


def _told_what_it_needs(kernel: Kernel, call: Callable[[], Result]) -> Result:
    history = kernel.history
    if history.needs_gpu:
        with pretending({}):
            return call()
    try:
        result = call()
    except Exception as error:
        if not concerns_the_device(error):
            # A second call must not hide a fault, such as a stale cache or a bad first call.
            explained = history.ran_on_cpu or isinstance(error, (*DECLINES, InputError))
            if explained or describe(error) in history.faults or not _raises(call):
                raise
        refusal = error
    else:
        history.ran_on_cpu = True
        return result
    asked: dict[str, None] = {}
    try:
        with pretending(asked):
            result = call()
    except Exception:
        if asked:
            raise
    else:
        if asked:  # or else it was not the device that made the difference
            # With device="cpu", a kernel that has a path for the CPU goes on being held to that.
            history.needs_gpu = not (history.ran_on_cpu and "device" in kernel.stated)
            return result
    history.faults.add(describe(refusal))
    raise refusal


def _raises(call: Callable[[], object]) -> bool:
    with suppress(Exception):
        call()
        return False
    return True
