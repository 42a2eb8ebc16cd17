"""Where a subject is called: in this process, or in a worker.

Wrong guesses hand a subject the wrong shapes, and positions past its table. Native code may then
die, and on a GPU a failed assertion ends the CUDA context. A worker is simply replaced.
"""

import multiprocessing
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ropespec.conformance.detect.adapter import Adapter, Options
from ropespec.conformance.detect.subject import Subject
from ropespec.conformance.detect.wiring import Wiring
from ropespec.conformance.finding import Status
from ropespec.conformance.harness.caller import Caller
from ropespec.conformance.kernel import Kernel
from ropespec.conformance.runner.local import LocalSession
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.plan import Plan, plan_for
from ropespec.conformance.runner.session import ProcessLostError, Session
from ropespec.conformance.runner.sticky import StickyErrors
from ropespec.conformance.runner.worker import Holder, Worker, WorkerSession
from ropespec.conformance.targets import load_members
from ropespec.conformance.tracebacks import describe
from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.vector import Vector

Results = tuple[NDArray[Any], ...]

# Once it has lost this many workers and given no result, a subject does not run on that device.
_LOSSES_ALLOWED = 25
_SECONDS = 120.0  # for one call


class Refused(Exception):
    """The subject raised, or returned something of the wrong shape."""


@dataclass(frozen=True)
class Setup:
    """One way to declare a subject, as far as it can be told to another process."""

    wiring: Wiring
    layout: str
    options: Options

    @classmethod
    def of(cls, adapter: Adapter, options: Options) -> "Setup":
        return cls(adapter.wiring, adapter.layout, options)


@dataclass
class _Host:
    """Makes the calls. What it builds for a setup is kept until another is asked for."""

    subject: Subject
    _sticky: StickyErrors = field(default_factory=StickyErrors)
    _plan: tuple[Setup, Plan] | None = None
    _session: tuple[Setup, LocalSession] | None = None

    def call(self, setup: Setup, case: Case, inputs: Inputs) -> Results | str:
        """The results, or why there are none."""
        kernel = self._planned(setup).kernel
        with self._guessing(kernel):
            try:
                outcome = Caller(kernel)(Vector(case, inputs, outputs=()))
            except (Exception, SystemExit) as error:
                self._sticky.after_error(kernel.framework, refusal := f"raised {describe(error)}")
                self._sticky.provoked()
                return refusal
        return outcome.results or outcome.violations[0].message

    def status(self, setup: Setup, case: Case) -> Status:
        plan = self._planned(setup)
        with self._guessing(plan.kernel):
            finding = plan.run(case)
        self._sticky.after_case(plan.kernel.framework, finding)
        if finding.error:
            self._sticky.provoked()
        return finding.status

    def session(self, setup: Setup, method: str, *arguments: object) -> Any:
        if not self._session or self._session[0] != setup:
            # The declaration is in no file yet, so a command can only say where its name will go.
            kernel = replace(self._planned(setup).kernel, command="TARGET")
            self._session = setup, LocalSession([kernel], RunOptions(), self._sticky)
        return getattr(self._session[1], method)(*arguments)

    def _planned(self, setup: Setup) -> Plan:
        if not self._plan or self._plan[0] != setup:
            kernel = Adapter(self.subject, setup.wiring, setup.layout).kernel(setup.options)
            self._plan = setup, plan_for(kernel, RunOptions())
        return self._plan[1]

    @contextmanager
    def _guessing(self, kernel: Kernel) -> Iterator[None]:
        self._sticky.before_call(kernel.framework)
        with warnings.catch_warnings(action="ignore"):  # most guesses hand it nonsense
            yield


class _InProcess:
    """Is asked as a worker is, and cannot be replaced."""

    def __init__(self, host: _Host) -> None:
        self._host = host

    def ask(self, method: str, *arguments: object, then: Sequence[object] = ()) -> Any:
        return getattr(self._host, method)(*arguments)

    def stop(self) -> None:
        pass


@dataclass
class Bench:
    _worker: Holder
    _device: str | None = None
    _answered: bool = False  # on that device
    _losses: int = 0
    _last_loss: str = ""

    @classmethod
    def in_process(cls, subject: Subject) -> "Bench":
        return cls(_InProcess(_Host(subject)))

    def call(self, setup: Setup, vector: Vector) -> Results:
        answer: Results | str = self._ask("call", setup, vector.case, vector.inputs)
        if isinstance(answer, str):
            raise Refused(answer)
        self._answered = True
        return answer

    def status(self, setup: Setup, case: Case) -> Status:
        try:
            status: Status = self._ask("status", setup, case)
        except Refused:
            return "crash"
        return status

    def session(self, setup: Setup) -> Session:
        """For the whole suite, which no wrong guess before it may have a bearing on."""
        self._worker.stop()
        return WorkerSession(self._worker, "session", setup)

    def _ask(self, method: str, setup: Setup, *arguments: object) -> Any:
        # A process serves one device, since a subject's caches may not be keyed by the device.
        if (device := setup.options.get("device")) != self._device:
            self._worker.stop()
            self._device, self._answered, self._losses = device, False, 0
        if self._answered or self._losses < _LOSSES_ALLOWED:
            try:
                return self._worker.ask(method, setup, *arguments)
            except ProcessLostError as loss:
                self._losses += _LOSSES_ALLOWED if loss.hung else 1
                self._last_loss = str(loss)
        raise Refused(self._last_loss)


@contextmanager
def bench_in_worker(target: str) -> Iterator[Bench]:
    """`target` names one function or class."""
    # A search may lose dozens of workers, so each is forked from a server that has torch loaded,
    # if the subject's module has imported it.
    torch = ["ropespec.conformance.frameworks.torch"] if "torch" in sys.modules else []
    multiprocessing.set_forkserver_preload([__name__, *torch])
    start_method = "forkserver" if sys.platform == "linux" else "spawn"
    with Worker(partial(_host_of, target), target, _SECONDS, start_method) as worker:
        yield Bench(worker)


def _host_of(target: str) -> _Host:
    ((name, member),) = load_members(target)[1].items()
    return _Host(Subject.of(member, name))
