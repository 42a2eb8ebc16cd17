"""`ropespec verify`: a proof in one worker process, and then a default check in another."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from ropespec.conformance.report import Report
from ropespec.conformance.report.wording import tally
from ropespec.conformance.runner.driver import Driver, Progress, drivers_for
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import ProcessLostError
from ropespec.conformance.runner.worker import Worker, session_in_worker
from ropespec.proofs.kernels.report import Verification
from ropespec.proofs.kernels.results import Tested, not_attempted
from ropespec.version import __version__


def verify_target(
    target: str, like: str | None, options: RunOptions, seconds: float, progress: Progress
) -> Iterator[Verification]:
    """Each proof may take `seconds`, and so may each case of a check."""
    with ExitStack() as stack:
        load = partial(load_prover, target, like, options)
        prover = stack.enter_context(Worker(load, target, seconds))

        @cache
        def drivers(device: str | None) -> list[Driver]:
            """Their process is as fresh as that of `ropespec check`: nothing was traced in it."""
            asked = replace(options, device=device)
            session = stack.enter_context(session_in_worker(target, like, asked, seconds))
            return drivers_for(session, asked, KnownFailures.read(None))

        for number, kernel in enumerate(prover.ask("labels")):
            try:
                proof = prover.ask("prove", number)
            except ProcessLostError as loss:
                advice = "; --timeout allows longer" * loss.hung
                proof = not_attempted(f"the proof was cut short: {loss}{advice}")
            tested = None
            if proof.verdict == "proved":
                driver = drivers(kernel.check_on)[number]
                tested = _tested(driver.report(driver.selected, progress))
            yield Verification(kernel, __version__, proof, tested)


def load_prover(target: str, like: str | None, options: RunOptions) -> object:
    """Runs in the worker, which alone imports torch."""
    _keep_triton_compiling()
    from ropespec.conformance.targets import load_kernels
    from ropespec.verification.prover import Prover

    return Prover(load_kernels(target, like), options)


def _keep_triton_compiling() -> None:
    """A kernel that is defined under TRITON_INTERPRET=1 has no IR. Its own file may set that."""
    os.environ.pop("TRITON_INTERPRET", None)
    try:
        from triton import knobs
    except ImportError:  # an eager kernel needs no Triton, and torch may bring one without knobs
        return
    knobs.propagate_env = False
    knobs.runtime.interpret = False


def _tested(report: Report) -> Tested:
    for failure in report.failures[:1]:
        summary = f"{tally(report)}; in {failure.case}, {failure.message}"
        return Tested(report.verdict, summary, report.rerun(failure))
    return Tested(report.verdict, "; ".join([tally(report), *report.doubts]), report.command)
