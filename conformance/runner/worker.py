"""A session in a process of its own, so that a kernel that dies or hangs is only a finding.

This module imports nothing heavy, so that the two processes can do their loading side by side.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ropespec.conformance.runner.options import RunOptions
from ropespec.conformance.runner.session import Causes, KernelSummary, ProcessLostError
from ropespec.conformance.tracebacks import is_users
from ropespec.spec.validation import InputError

if TYPE_CHECKING:
    from ropespec.conformance.finding import Finding
    from ropespec.oracle.cases.case import Case

# Importing a target may compile an extension.
_LOAD_SECONDS = 900.0


class WorkerSession:
    """A context manager. A lost worker is replaced when it is next needed."""

    def __init__(self, target: str, like: str | None, options: RunOptions, timeout: float) -> None:
        self._arguments, self._timeout = (target, like, options), timeout
        self._process: Any = None

    def __enter__(self) -> WorkerSession:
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
            self._stop()
            self._folder.cleanup()

    def summaries(self) -> list[KernelSummary]:
        summaries: list[KernelSummary] = self._ask("summaries")
        return summaries

    def run(self, kernel: int, case: str | Case) -> Finding:
        finding: Finding = self._ask("run", kernel, case)
        if finding.status in ("crash", "observed") and self._ask("poisoned"):
            self._stop()
            if finding.failed:
                raise ProcessLostError(f"{finding.message}, and left the CUDA context unusable")
        return finding

    def stand_ins(self, kernel: int, declined: str | Case) -> list[Case]:
        cases: list[Case] = self._ask("stand_ins", kernel, declined)
        return cases

    def diagnose(self, kernel: int, findings: Sequence[Finding], others: Sequence[Case]) -> Causes:
        causes: Causes = self._ask("diagnose", kernel, findings, others)
        return causes

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._process is None:
            self._start()
        if not self._loaded:
            self._await_loading()
        with suppress(OSError):  # if it has died, waiting for the answer says how
            self._pipe.send((method, arguments))
        return self._answer(self._timeout)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._last_words, *self._arguments))
        process.start()
        self._process, self._loaded = process, False
        theirs.close()

    def _await_loading(self) -> None:
        try:
            self._answer(max(self._timeout, _LOAD_SECONDS))
        except ProcessLostError as loss:
            raise InputError(f"cannot import {self._arguments[0]}: {loss}") from None
        self._loaded = True

    def _answer(self, seconds: float) -> Any:
        if not wait([self._pipe, self._process.sentinel], seconds):
            self._process.terminate()  # makes it write down where it is
            self._process.join(2)
            self._stop()
            message = f"gave no result in {seconds:g} s{self._place()}; --timeout allows longer"
            raise ProcessLostError(message, hung=True)
        if self._pipe.poll():
            with suppress(EOFError, OSError):
                answer = self._pipe.recv()
                if isinstance(answer, Exception):
                    raise answer
                return answer
        self._process.join(2)
        code = self._process.exitcode
        self._stop()
        killed = code is not None and code < 0
        how = f"was killed: {signal.strsignal(-code)}" if killed else f"exited with status {code}"
        raise ProcessLostError(f"the process {how}{self._place()}")

    def _place(self) -> str:
        written = self._last_words.read_text(errors="replace") if self._last_words.exists() else ""
        frames = re.findall(r'File "(.+)", line (\d+)', written)
        own = [f" ({Path(name).name}, line {line})" for name, line in frames if is_users(name)]
        return own[0] if own else ""

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _end_with_parent() -> None:
    """A parent that is killed cannot stop a kernel that hangs."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _serve(
    pipe: Connection, last_words: Path, target: str, like: str | None, options: RunOptions
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    log = os.open(last_words, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    faulthandler.enable(log, all_threads=False)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, log, all_threads=False, chain=True)
    atexit.register(os._exit, 0)  # last of all, and spares the slow unloading of torch
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        gc.disable()  # collecting the objects that imports make takes a third of their time
        from ropespec.conformance.runner.local import LocalSession
        from ropespec.conformance.targets import load_kernels

        kernels = load_kernels(target, like)
        gc.freeze()
        gc.enable()
        session = LocalSession(kernels, options)
        answer = None
        while True:
            sys.stdout.flush()  # what the kernel printed would be lost when this process is killed
            pipe.send(answer)
            method, arguments = pipe.recv()
            answer = getattr(session, method)(*arguments)
    except (EOFError, BrokenPipeError):
        return  # the parent has finished
    except InputError as error:
        pipe.send(InputError(str(error)))
    except Exception:
        pipe.send(RuntimeError(f"ropespec failed in its worker:\n{traceback.format_exc()}"))
