"""A session in a process of its own, so that a kernel that dies or hangs is only a finding.

This module imports nothing heavy, so that the two processes can do their loading side by side.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import multiprocessing
import os
import pickle
import re
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ropespec.conformance import interim
from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import (
    Causes,
    ContextLostError,
    KernelSummary,
    ProcessLostError,
)
from ropespec.conformance.tracebacks import is_users
from ropespec.spec.validation import InputError

if TYPE_CHECKING:
    from ropespec.conformance.finding import Finding
    from ropespec.conformance.runner.judging import Unjudged
    from ropespec.oracle.cases.case import Case

# Importing a target may compile an extension.
_LOAD_SECONDS = 900.0

_spares: list[tuple[Any, Connection]] = []


class Holder(Protocol):
    """Holds an object, and calls its methods."""

    def ask(self, method: str, *arguments: object, then: Sequence[object] = ()) -> Any:
        """While answers are `Unfinished`, the next requests must be the same as this one, with
        each of `then` as the last argument. So they may be served before they are made."""

    def stop(self) -> None:
        """The next request is for a new object, if one can be had."""


class Worker:
    """Holds the object that `load` makes. A context manager.

    A lost process is replaced when it is next needed.
    """

    def __init__(
        self, load: Callable[[], object], target: str, timeout: float, start_method: str = "spawn"
    ) -> None:
        self._load, self._target, self._timeout = load, target, timeout
        self._start_method = start_method
        self._process: Any = None
        self._underway: tuple[object, ...] | None = None  # a request that is being served unasked

    def __enter__(self) -> Worker:
        self._folder = tempfile.TemporaryDirectory(prefix="ropespec-")
        self._last_words = Path(self._folder.name, "traceback")
        self._start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if self._process is not None and not error:  # lets its libraries clean up
                self._pipe.close()
                self._process.join(2)
        finally:
            self.stop()
            self._folder.cleanup()

    def ask(self, method: str, *arguments: object, then: Sequence[object] = ()) -> Any:
        """A call that an earlier one's sticky error has spoiled is made again, in a new process."""
        fresh = self._process is None or not self._loaded
        try:
            return self._ask((method, *arguments), then)
        except ContextLostError as loss:
            self.stop()
            if loss.blamed:
                raise ProcessLostError(str(loss)) from None
            if fresh:
                raise InputError(f"importing {self._target} leaves CUDA unusable") from None
        return self.ask(method, *arguments, then=then)

    def _ask(self, request: tuple[object, ...], then: Sequence[object]) -> Any:
        if self._process is None:
            self._start()
        if not self._loaded:
            self._await_loading()
        assert self._underway in (None, request), "the answer would be to another request"
        if not self._underway:
            with suppress(OSError):  # if it has died, waiting for the answer says how
                self._pipe.send((request, then))
        self._underway, found = None, None
        try:
            while isinstance(answer := self._answer(self._timeout), interim.Interim):
                found = answer.violation
        except ProcessLostError as loss:
            loss.found = found
            raise
        if then and isinstance(answer, interim.Unfinished):
            self._underway = (*request[:-1], then[0])
        return answer

    def _start(self) -> None:
        self._process, self._pipe = _spares.pop() if _spares else _started(self._start_method)
        self._loaded = False
        with suppress(OSError):
            self._pipe.send((self._last_words, self._load))

    def _await_loading(self) -> None:
        try:
            self._answer(max(self._timeout, _LOAD_SECONDS))
        except ProcessLostError as loss:
            raise InputError(f"cannot import {self._target}: {loss}") from None
        self._loaded = True

    def _answer(self, seconds: float) -> Any:
        if not wait([self._pipe, self._process.sentinel], seconds):
            self._process.terminate()  # makes it write down where it is
            self._process.join(2)
            self.stop()
            message = f"gave no result in {seconds:g} s{self._place()}"
            raise ProcessLostError(message, hung=True)
        if self._pipe.poll():
            with suppress(EOFError, OSError):
                answer = self._pipe.recv()
                if isinstance(answer, Exception):
                    raise answer
                return answer
        self._process.join(2)
        code = self._process.exitcode
        self.stop()
        killed = code is not None and code < 0
        how = f"was killed: {signal.strsignal(-code)}" if killed else f"exited with status {code}"
        raise ProcessLostError(f"the process {how}{self._place()}")

    def _place(self) -> str:
        written = self._last_words.read_text(errors="replace") if self._last_words.exists() else ""
        frames = re.findall(r'File "(.+)", line (\d+)', written)
        own = [f" ({Path(name).name}, line {line})" for name, line in frames if is_users(name)]
        return own[0] if own else ""

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = self._underway = None


class WorkerSession:
    """The session that a worker holds. `route` comes before each request, if that needs one."""

    def __init__(self, worker: Holder, *route: Any) -> None:
        self._worker, self._ask = worker, partial(worker.ask, *route)
        self._in_cpu_pass = False

    def summaries(self) -> list[KernelSummary]:
        summaries: list[KernelSummary] = self._ask("summaries")
        return summaries

    def run(self, kernel: int, case: str | Case) -> Finding:
        self._switch(cpu_pass=False)
        finding: Finding = self._ask("run", kernel, case)
        return finding

    def start(self, kernel: int, case: str | Case, then: Sequence[str]) -> Finding | Unjudged:
        self._switch(cpu_pass=False)
        answer: Finding | Unjudged = self._ask("call", kernel, case, then=then)
        return answer

    def run_on_cpu(self, kernel: int, case: str | Case) -> Finding:
        self._switch(cpu_pass=True)
        finding: Finding = self._ask("run_on_cpu", kernel, case)
        return finding

    def stand_ins(self, kernel: int, declined: str | Case) -> list[Case]:
        cases: list[Case] = self._ask("stand_ins", kernel, declined)
        return cases

    def diagnose(self, kernel: int, findings: Sequence[Finding], others: Sequence[Case]) -> Causes:
        self._switch(cpu_pass=False)
        causes: Causes = self._ask("diagnose", kernel, findings, others)
        return causes

    def _switch(self, cpu_pass: bool) -> None:
        """A process serves one device, since a kernel's caches may not be keyed by the device."""
        if cpu_pass != self._in_cpu_pass:
            self._worker.stop()
        self._in_cpu_pass = cpu_pass


@contextmanager
def session_in_worker(
    target: str, like: str | None, options: RunOptions, timeout: float
) -> Iterator[WorkerSession]:
    with Worker(partial(_local_session, target, like, options), target, timeout) as worker:
        yield WorkerSession(worker)


def _local_session(target: str, like: str | None, options: RunOptions) -> object:
    from ropespec.conformance.runner.local import LocalSession
    from ropespec.conformance.targets import load_kernels

    return LocalSession(load_kernels(target, like), options)


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the next worker's process, before it is known what that will hold."""
    _spares.append(_started("spawn"))
    try:
        yield
    finally:
        while _spares:
            _spares.pop()[0].kill()


def _started(method: str) -> tuple[Any, Connection]:
    """Never by a plain fork, which CUDA and OpenMP do not survive."""
    context: Any = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    if sys.platform != "win32":  # with room for its answers, the worker seldom waits for the judge
        with socket.fromfd(theirs.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**22)
    process = context.Process(target=_serve, args=(theirs,))
    process.start()
    theirs.close()
    return process, ours


def _end_with_parent() -> None:
    """A parent that is killed cannot stop a kernel that hangs."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _reply(pipe: Connection, answer: object) -> None:
    sys.stdout.flush()  # what the kernel printed would be lost when this process is killed
    pipe.send_bytes(pickle.dumps(answer, 5))  # a protocol that spares a copy of each array


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    # Between small calls, torch's threads would spin, and take the time that judging needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # torch maps each large result afresh, and with small pages that takes longer than to fill it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    atexit.register(os._exit, 0)  # last of all, and spares the slow unloading of torch
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        gc.disable()  # collecting the objects that imports make takes a third of their time
        # Every worker needs NumPy and sympy, which can load while the parent is still starting.
        import_module("ropespec.oracle.evaluate.arrays")
        last_words, load = pipe.recv()
        log = os.open(last_words, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        faulthandler.enable(log, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGTERM, log, all_threads=False, chain=True)
        held = load()
        gc.freeze()
        gc.enable()
        interim.listeners.append(pipe.send)
        _reply(pipe, None)
        while True:
            (method, *arguments), then = pipe.recv()
            _reply(pipe, answer := getattr(held, method)(*arguments))
            for last in then:
                if not isinstance(answer, interim.Unfinished):
                    break
                _reply(pipe, answer := getattr(held, method)(*arguments[:-1], last))
    except (EOFError, BrokenPipeError):
        return  # the parent has finished
    except ContextLostError as loss:
        _reply(pipe, loss)
    except InputError as error:
        pipe.send(InputError(str(error)))
    except Exception:
        pipe.send(RuntimeError(f"ropespec failed in its worker:\n{traceback.format_exc()}"))
