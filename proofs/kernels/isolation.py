"""Calls a kernel on tensors that hold no data, and notices whatever a trace would not show.

A trace speaks for every input only if Python never learns a value, and for every call only if
the kernel keeps no state and draws nothing at random.
"""

import gc
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Declined, Evidence
from ropespec.proofs.kernels.harness import BoundKernel
from ropespec.proofs.kernels.schemas import is_composite
from ropespec.proofs.kernels.state import State, is_library
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.strides import Operand

_STANDARD = sysconfig.get_path("stdlib")
# These reach a tensor's memory without passing through torch's dispatcher.
_EXITS = frozenset(
    {
        *("tolist", "numpy", "__array__", "__dlpack__", "__cuda_array_interface__"),
        *("data_ptr", "const_data_ptr", "storage", "untyped_storage", "_typed_storage"),
        *("__repr__", "__format__", "__reduce_ex__", "__deepcopy__", "__setstate__"),
        *("apply_", "map_", "map2_", "set_", "share_memory_", "as_subclass", "data.__set__"),
    }
)
# Ordinary Python raises and catches these. No tensor without data provokes them.
_HARMLESS = (StopIteration, GeneratorExit, KeyError, ImportError)


class Raised(Exception):
    """The kernel raised an error of its own."""


class LaunchesTriton(BaseException):
    """The eager method has met a Triton kernel."""


@dataclass(frozen=True)
class TracedCall:
    """A result for each tensor of data, and its gradient. Either may be missing."""

    results: Sequence[Any]
    gradients: Sequence[torch.Tensor | None] = ()


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    standard = file.startswith((_STANDARD, "<frozen")) and "site-packages" not in file
    return not standard and not is_library(frame.f_globals.get("__name__"))


def _place(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def _asks_for_device(code: CodeType) -> bool:
    names = set(code.co_names)
    by_type = {"device", "type"} <= names and bool({"cuda", "cpu"} & set(code.co_consts))
    return by_type or bool({"is_cuda", "is_cpu"} & names)


def _uncompiled() -> AbstractContextManager[object]:
    """Or torch would compile the tracer too. Importing its compiler takes seconds."""
    loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if loaded else nullcontext()


@contextmanager
def _uncollected() -> Iterator[None]:
    """The collector runs other code's hooks and finalisers, which would pass for the kernel's."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def source_line() -> str:
    """Where the user's code now is."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not Isolation.call.__code__:
        if _is_users(frame):
            return _place(frame)
        frame = frame.f_back
    return ""


class Isolation(TorchFunctionMode):
    """Serves one call."""

    def __init__(self, evidence: Evidence, traced: type[torch.Tensor]) -> None:
        super().__init__()
        self._evidence, self._traced = evidence, traced
        self._refusal: str | None = None
        self._errors: list[tuple[BaseException, str]] = []
        self._seen: set[CodeType] = set()
        self._importing = False
        self.state = State()
        self.asks_for_device: str | None = None  # the function that does

    def refuse(self, what: str) -> NoReturn:
        """The refusal stands even if the kernel catches it."""
        line = source_line()
        placed = not line or ", line " in what
        self._refusal = self._refusal or (what if placed else f"{what} ({line})")
        raise NotUnderstood(self._refusal)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For our own work in the middle of the call."""
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            with torch._C.DisableTorchFunction():
                yield
        except NotUnderstood as error:
            self.refuse(str(error))
        finally:
            sys.settrace(tracer)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "") + ".__set__" * (name == "__set__")
        if name in _EXITS and any(isinstance(value, self._traced) for value in args):
            self.refuse(f"a tensor's memory reaches Python through {name}")
        return func(*args, **(kwargs or {}))

    @_uncollected()
    def call(
        self,
        bound: BoundKernel,
        invocation: Invocation[Any],
        tensors: Mapping[str, Any],
        declines: type,
    ) -> TracedCall:
        """Raises `NotUnderstood`, `Declined` or `Raised`."""
        self.state.add("the kernel", lambda: bound)
        tracer, failure = sys.gettrace(), None
        sys.settrace(self._on_call)
        try:
            with _uncompiled(), self, torch.set_grad_enabled(bool(invocation.gradient)):
                call = call_kernel(bound, invocation, tensors)
        except (Exception, SystemExit) as error:
            failure = error
        finally:
            sys.settrace(tracer)
        if self._refusal:
            raise NotUnderstood(self._refusal)
        for caught, place in self._errors:
            if caught is not failure:
                raise NotUnderstood(f"the kernel catches a {type(caught).__name__} ({place})")
        if doubt := self.state.doubt():
            raise NotUnderstood(doubt)
        if isinstance(failure, declines):
            raise Declined(str(failure))
        if failure:
            place = f" ({self._errors[0][1]})" if self._errors else ""
            text = " ".join(str(failure).split())[:200]
            raise Raised(f"the kernel raises {type(failure).__name__}: {text}{place}")
        return call

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if self._importing:
            return None
        if code.co_name == "_find_and_load":  # a module's own set-up is no part of the call
            self._importing = True
            return self._on_import
        if not _is_users(frame):
            return None
        if code not in self._seen:
            self._seen.add(code)
            self._evidence.sources.add(code.co_filename)
            if _asks_for_device(code):
                self.asks_for_device = f"{code.co_name} ({_place(frame)})"
            with torch._C.DisableTorchFunction():
                self.state.add_globals(code, frame.f_globals)
        frame.f_trace_lines = False
        return self._on_event

    def _on_import(self, frame: FrameType, event: str, _: object) -> Any:
        self._importing = event != "return"
        return self._on_import

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        looks_up = frame.f_code.co_name in ("__getattr__", "__getattribute__")
        if event == "exception" and not looks_up and not issubclass(details[0], _HARMLESS):
            self._errors.append((details[1], _place(frame)))
        return self._on_event


class Dispatch(TorchDispatchMode):
    """Hands each of torch's basic operations to `run`."""

    def __init__(self, isolation: Isolation) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.isolation = isolation

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_composite(func):
            with self:
                return func.decompose(*args, **(kwargs or {}))
        with self.isolation.aside():
            return self.run(func, args, kwargs or {})

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError


def operands_of(invocation: Invocation[Any]) -> dict[str, Operand[Any]]:
    """Every argument, and under `grad_q` and so on what is sent back into each result."""
    upstream = {f"grad_{name}": operand for name, operand in invocation.upstream().items()}
    return invocation.operands() | upstream


def carve(operand: Operand[Any], size: Callable[[Any], Any] = int) -> torch.Tensor:
    """An uninitialised tensor at the operand's place in its block. `size` reads each size."""
    extents = [size(axis.extent) for axis in operand.block]
    shape, strides = (list(map(size, sizes)) for sizes in (operand.shape, operand.strides))
    block = torch.empty(extents, dtype=getattr(torch, operand.dtype))
    return block.as_strided(shape, strides, size(operand.offset)).detach()


def call_kernel(
    bound: BoundKernel, invocation: Invocation[Any], tensors: Mapping[str, Any]
) -> TracedCall:
    arguments = {name: tensors[name] for name in invocation.signature.tensors}
    leaves = []
    for name in invocation.upstream():
        leaves.append(tensors[name].detach().requires_grad_())
        # Autograd forbids overwriting a leaf.
        arguments[name] = leaves[-1].clone() if invocation.signature.inplace else leaves[-1]
    results = bound(**arguments)
    if results is None and invocation.signature.inplace:
        results = [arguments[name] for name in invocation.signature.data]
    results = list(results) if isinstance(results, tuple | list) else [results]
    if not leaves or wrong_results(invocation, tensors, results):
        return TracedCall(results)
    if not all(result.requires_grad for result in results):
        return TracedCall(results, [None] * len(leaves))
    # The backward pass may overwrite a result, which is the caller's by then.
    kept = [result.detach().clone() for result in results]
    upstream = tuple(tensors[f"grad_{name}"] for name in invocation.signature.data)
    # torch.autograd.grad would switch this watch off, and import the compiler to compare shapes.
    gradients = torch.autograd.Variable._execution_engine.run_backward(
        tuple(results), upstream, False, False, tuple(leaves), True, False
    )
    return TracedCall(kept, gradients)


def wrong_results(
    invocation: Invocation[Any], tensors: Mapping[str, Any], results: Sequence[Any]
) -> str | None:
    """How the results break the clause `result`, if they do."""
    if len(results) != len(invocation.signature.data) or not all(map(torch.is_tensor, results)):
        return (
            f"the kernel does not return one tensor for {' and '.join(invocation.signature.data)}"
        )
    for name, result in zip(invocation.signature.data, results, strict=True):
        if result.dtype != tensors[name].dtype or tuple(result.shape) != tuple(tensors[name].shape):
            return f"the result for {name} is {result.dtype} of shape {tuple(result.shape)}"
    return None
