"""Sends Triton's launches to the interpreter while a kernel under test is being called.

Only a launch on the CPU loads the interpreter, so other kernels are checked beside any Triton.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ropespec.conformance.backends.base import Trace
from ropespec.conformance.backends.dry_run import dry_run, sized
from ropespec.conformance.backends.launch_sample import LaunchSample
from ropespec.conformance.backends.patching import replaced
from ropespec.conformance.backends.triton.shims import imitating_cuda, triton_class
from ropespec.conformance.backends.triton.ways import COMPILED, INTERPRETED, is_compiling
from ropespec.conformance.finding import Unavailable, Unsupported, Violation
from ropespec.oracle.cases.conditions import Mode


@contextmanager
def routed(trace: Trace) -> Iterator[None]:
    if any(tensor.device.type != "cpu" for tensor in trace.arguments.values()):
        with _labelled(trace):
            yield
    elif trace.case.probe.conditions.mode == Mode.COMPILED:
        _decline_if_triton(trace)
        yield
    else:
        with _launching(trace, trace.violations):
            yield
        if trace.ran_on in (INTERPRETED, COMPILED):
            dry_run(trace, lambda sample: _launching(trace, [], sample))


@contextmanager
def _labelled(trace: Trace) -> Iterator[None]:
    """With TRITON_INTERPRET set, Triton interprets even a GPU's tensors."""
    kind = triton_class("interpreter", "InterpretedFunction")
    original = getattr(kind, "run", None)

    def run(*arguments: Any, **keywords: Any) -> Any:
        trace.ran_on = INTERPRETED
        return original and original(*arguments, **keywords)

    jit = triton_class("jit", "JITFunction")
    compiled = getattr(jit, "run", None)

    def launch_compiled(*arguments: Any, **keywords: Any) -> Any:
        trace.interpretable = True
        return compiled and compiled(*arguments, **keywords)

    with _running(kind, run), _running(jit, launch_compiled):
        yield


@contextmanager
def interpreted(
    trace: Trace, violations: list[Violation], call_sample: LaunchSample | None = None
) -> Iterator[list[Violation]]:
    """For a call that no backend watches."""
    with imitating_cuda(), _launching(trace, violations, call_sample):
        yield violations


@contextmanager
def _launching(
    trace: Trace, violations: list[Violation], call_sample: LaunchSample | None = None
) -> Iterator[list[Violation]]:
    """Launches add to `violations`."""
    jit = triton_class("jit", "JITFunction")
    tritons_own = getattr(jit, "run", None)

    @contextmanager
    def interpreting() -> Iterator[None]:
        from ropespec.conformance.backends.triton.support import obstacle

        try:
            if reason := obstacle():
                raise Unavailable(reason)
            trace.ran_on = trace.ran_on if trace.ran_on == COMPILED else INTERPRETED
            yield
        except Unsupported as reason:
            trace.declined = trace.declined if call_sample else reason
            raise

    def run(kernel: Any, *positional: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
        if warmup:
            return
        with interpreting():
            from ropespec.conformance.backends.triton.launch import bind, launch
            from ropespec.conformance.backends.triton.values import NotInterpreted

            arguments = bind(kernel, positional, keywords)
            is_vast = call_sample and any(map(call_sample.covers, _addresses(arguments)))
            sample = call_sample if is_vast else None
            if not trace.judged:
                sample = sample or LaunchSample()

            def interpret() -> Violation | None:
                for hook in kernel.pre_run_hooks:
                    hook(*positional, **keywords)
                return launch(kernel, grid, arguments, sample, trace.case.large)

            def execute() -> Violation | None:
                from ropespec.conformance.backends.triton import compiled

                trace.ran_on = COMPILED
                return compiled.launch(tritons_own, kernel, grid, positional, keywords, sample)

            try:
                violation = execute() if is_compiling() else interpret()
            except NotInterpreted:
                violation = execute()
            if violation:
                violations.append(sized(violation, trace.case))

    def tune(tuner: Any, /, *positional: Any, **keywords: Any) -> None:
        with interpreting():
            _tuned(tuner, zlib.crc32(trace.case.id.encode()), *positional, **keywords)

    with (
        _running(jit, run),
        _running(triton_class("interpreter", "InterpretedFunction"), run),
        _running(triton_class("autotuner", "Autotuner"), tune),
    ):
        yield violations


def _addresses(arguments: dict[str, Any]) -> list[int]:
    """A reinterpreted tensor and a descriptor each have a `base`."""
    values = (getattr(each, "base", each) for each in tree_leaves(arguments))
    return [each.data_ptr() for each in values if isinstance(each, torch.Tensor)]


def _running(kind: type | None, run: Callable[..., Any]) -> AbstractContextManager[None]:
    return replaced(kind, "run", run) if kind else nullcontext()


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
    if trace.ran_on in (INTERPRETED, COMPILED) or trace.declined:
        raise Unsupported("torch.compile of a Triton kernel needs a GPU")
