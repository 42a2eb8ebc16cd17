"""Sends Triton's launches to the interpreter while a kernel under test is being called."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partialmethod
from typing import Any

import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.dry_run import dry_run, sized
from ropespec.conformance.backends.placeholders import Placeholders
from ropespec.conformance.backends.stand_ins import StayOnCpu, replaced
from ropespec.conformance.backends.triton.launch import bind, launch
from ropespec.conformance.backends.triton.selftest import doubt
from ropespec.conformance.backends.triton.shims import imitating_cuda, unpatched
from ropespec.conformance.finding import Unsupported, Violation
from ropespec.oracle.cases.conditions import Mode

INTERPRETED = "triton-interpreter"


@contextmanager
def routed(trace: Trace, midway: bool) -> Iterator[None]:
    """`midway` through a call, torch's modes are a stack that may no longer be pushed on."""
    if any(tensor.device.type != "cpu" for tensor in trace.arguments.values()):
        with _labelled(trace):
            yield
    elif trace.case.probe.conditions.mode == Mode.COMPILED:
        _decline_if_triton(trace)
        yield
    else:
        with nullcontext() if midway else StayOnCpu():
            with interpreted(trace, trace.violations):
                yield
            if trace.ran_on == INTERPRETED:
                dry_run(trace, lambda placeholders: interpreted(trace, [], placeholders))


@contextmanager
def _labelled(trace: Trace) -> Iterator[None]:
    """With TRITON_INTERPRET set, Triton interprets even a GPU's tensors."""
    original = InterpretedFunction.run

    def run(*arguments: Any, **keywords: Any) -> Any:
        trace.ran_on = INTERPRETED
        return original(*arguments, **keywords)

    compiled = JITFunction.run

    def launch_compiled(*arguments: Any, **keywords: Any) -> Any:
        trace.interpretable = True
        return compiled(*arguments, **keywords)

    with replaced(InterpretedFunction, "run", run), replaced(JITFunction, "run", launch_compiled):
        yield


@contextmanager
def interpreted(
    trace: Trace, violations: list[Violation], placeholders: Placeholders | None = None
) -> Iterator[list[Violation]]:
    """Launches add to `violations`. One that is handed a placeholder is only sampled."""

    def run(kernel: Any, *positional: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        if warmup:
            return
        trace.ran_on = INTERPRETED
        if reason := doubt():
            raise Unsupported(reason)
        for hook in kernel.pre_run_hooks:
            hook(*positional, **keywords)
        arguments = bind(kernel, positional, keywords)
        sample = placeholders is not None and any(map(placeholders.holds, arguments.values()))
        if violation := launch(kernel, grid, arguments, sample, trace.case.large):
            violations.append(sized(violation, trace.case))

    with (
        replaced(JITFunction, "run", run),
        replaced(InterpretedFunction, "run", run),
        replaced(Autotuner, "run", partialmethod(_tuned, zlib.crc32(trace.case.id.encode()))),
        imitating_cuda(),
        unpatched(),
    ):
        yield violations


def _tuned(tuner: Any, choice: int, /, *positional: Any, **keywords: Any) -> None:
    """A GPU may pick any config, so each case takes its own.

    Tuning also runs the kernel several times on the caller's tensors. One such trial is made
    here, since it shows an in-place kernel that lacks `restore_value`.
    """
    tuner.nargs = dict(zip(tuner.arg_names, positional, strict=False))
    configs = tuner.prune_configs(keywords)
    config = tuner.best_config = configs[choice % len(configs)]
    keywords |= config.all_kwargs()
    named = tuner.nargs | keywords

    def run() -> None:
        if config.pre_hook:
            config.pre_hook(named)
        tuner.fn.run(*positional, **keywords)

    if len(configs) > 1:
        tuner.pre_hook(named)
        run()
        tuner.post_hook(named, exception=None)
        tuner.pre_hook(named, reset_only=True)
    run()


def _decline_if_triton(trace: Trace) -> None:
    """One eager call shows whether the kernel launches Triton, which torch would compile."""
    if trace.call:
        copies = {name: tensor.clone() for name, tensor in trace.arguments.items()}
        with suppress(Exception), torch.compiler.set_stance("force_eager"), interpreted(trace, []):
            trace.call(copies)
    if trace.ran_on == INTERPRETED:
        raise Unsupported("torch.compile of a Triton kernel needs a GPU")
