"""Calls a kernel on tensors that hold no data, and notices whatever a trace would not show.

A trace speaks for every input only if Python never learns a value, and for every call only if
the kernel keeps no state, and learns nothing of its surroundings but the answers that it is given.
"""

import dis
import gc
import logging
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ropespec.proofs.kernels import NotUnderstood, purity
from ropespec.proofs.kernels.evidence import Declined, Evidence
from ropespec.proofs.kernels.frames import is_users, place
from ropespec.proofs.kernels.harness import BoundKernel
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.schemas import is_composite
from ropespec.proofs.kernels.shadowing import Shadows
from ropespec.proofs.kernels.state import State
from ropespec.proofs.kernels.surroundings import DEVICE, OBSERVED, Surroundings
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.call.strides import Operand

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
_HARMLESS = (StopIteration, GeneratorExit, KeyError)
# Code in these only passes a question on, as `os.environ.get` and `Tensor.is_shared` do.
_GO_BETWEENS = (
    *("collections.abc", "torch.overrides", "torch._tensor"),
    "ropespec.proofs.kernels.symbolic.conversions",
)


class Raised(Exception):
    """The kernel raised an error of its own."""


class LaunchesTriton(BaseException):
    """The eager method has met a Triton kernel."""


@dataclass(frozen=True)
class TracedCall:
    """The results and then the caches, and a gradient for the data that requires one, or None."""

    results: Sequence[Any]
    gradients: Mapping[str, torch.Tensor | None] = field(default_factory=dict)


def _asker(frame: FrameType | None) -> FrameType | None:
    """The user's frame for which this one acts, if it acts for one."""
    while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return frame if frame and is_users(frame) else None


def _is_finaliser(frame: FrameType) -> bool:
    """Python runs these wherever an object is freed, and their results go nowhere."""
    is_callback = any(
        issubclass(type(value), weakref.ref) and value() is None
        for value in frame.f_locals.values()
    )
    return is_callback or frame.f_code.co_name == "__del__"


def _is_deliberate(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` in the user's own code."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last
    instruction = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return is_users(last.tb_frame) and instruction == "RAISE_VARARGS"


@contextmanager
def _watched(tracer: Any, profiler: Any) -> Iterator[None]:
    before = sys.gettrace(), sys.getprofile()
    sys.settrace(tracer)
    sys.setprofile(profiler)
    try:
        yield
    finally:
        sys.setprofile(before[1])
        sys.settrace(before[0])


def _uncompiled() -> AbstractContextManager[object]:
    """Or torch would compile the tracer too. Importing its compiler takes seconds."""
    loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if loaded else nullcontext()


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector runs other code's hooks and finalisers, which would pass for the kernel's.

    It would also visit each of a proof's many polynomials several times.
    """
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
        if is_users(frame):
            return place(frame)
        frame = frame.f_back
    return ""


class Isolation(TorchFunctionMode):
    """Serves one call."""

    def __init__(
        self,
        evidence: Evidence,
        answers: Answers,
        traced: type[torch.Tensor],
        from_inputs: Callable[[Any], bool],
        builtins: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        """`from_inputs` says whether a value is a tensor that may depend on the arguments."""
        super().__init__()
        self._evidence, self._traced, self._from_inputs = evidence, traced, from_inputs
        self._refusal: str | None = None
        self._unanswered: str | None = None  # the first question whose answers are not known
        self._errors: list[tuple[BaseException, str]] = []
        self._seen: set[CodeType] = set()
        self._elsewhere = False  # in an import, or in a handler of logs
        self._shadows = Shadows(builtins or {})
        self.followed: tuple[str, ...] = ()  # the starts of more names that the kernel may call
        self.state = State()
        self._surroundings = Surroundings(answers, self.state.names)

    def refuse(self, what: str) -> NoReturn:
        """The refusal stands even if the kernel catches it."""
        line = source_line()
        placed = not line or ", line " in what
        self._refusal = self._refusal or (what if placed else f"{what} ({line})")
        raise NotUnderstood(self._refusal)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For our own work in the middle of the call."""
        try:
            with _watched(None, None), torch._C.DisableTorchFunction():
                yield
        except NotUnderstood as error:
            self.refuse(str(error))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "") + ".__set__" * (name == "__set__")
        if name in _EXITS and any(isinstance(value, self._traced) for value in args):
            self.refuse(f"a tensor's memory reaches Python through {name}")
        asker, kwargs = _asker(sys._getframe(1)), kwargs or {}
        if not asker or self._elsewhere:
            return func(*args, **kwargs)
        if args and (answer := self._surroundings.about_tensor(name, args)) is not None:
            return answer
        if name == "to":
            args = tuple(map(self._surroundings.on_cpu, args))
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._surroundings.on_cpu(kwargs["device"])}
        result = func(*args, **kwargs)
        if not purity.is_about_shape(name, result):
            self._cannot_answer(f"a tensor's {name}", asker)
        return result

    def _cannot_answer(self, question: str, asker: FrameType) -> None:
        self._unanswered = self._unanswered or (
            f"the kernel uses {question} ({place(asker)}), which may differ in another call"
        )

    @uncollected()
    def call(
        self,
        bound: BoundKernel,
        invocation: Invocation[Any],
        tensors: Mapping[str, Any],
        declines: type,
    ) -> TracedCall:
        """Raises `NotUnderstood`, `Declined` or `Raised`."""
        state, answers = self.state, self._surroundings.answers
        state.add("the kernel", lambda: bound)
        failure = None

        def watching_arguments(**arguments: Any) -> Any:
            self._surroundings.arguments = arguments
            with self.aside():
                for name, tensor in arguments.items():
                    state.add(f"the attributes of {name}", partial(_attributes, tensor))
            return bound(**arguments)

        with _uncompiled(), self._surroundings.entered(self._traced):
            trained = self._surroundings.trained
            try:
                with self, _watched(self._on_call, self._on_library_call):
                    call = call_kernel(watching_arguments, invocation, tensors, trained)
            except (Exception, SystemExit) as error:
                failure = error
            with self.aside():
                doubt = state.doubt()
                self._evidence.keeps_state |= bool(doubt)
                state.clear_caches()
        if self._refusal:
            raise NotUnderstood(self._refusal)
        for caught, line in self._errors:
            if caught is not failure:
                raise NotUnderstood(f"the kernel catches a {type(caught).__name__} ({line})")
        if doubt := doubt or self._unanswered:
            raise NotUnderstood(doubt)
        if isinstance(failure, declines):
            raise Declined(str(failure))
        if failure:
            line = f" ({self._errors[0][1]})" if self._errors else ""
            text = " ".join(str(failure).split())[:200]
            what = f"the kernel raises {type(failure).__name__}{': ' * bool(text)}{text}{line}"
            # As `assert x.is_cuda` does. Any other error may only be one of our stand-ins' making.
            if (answers.unusual or answers.given.get(DEVICE) == "cpu") and _is_deliberate(failure):
                raise Declined(what)
            raise Raised(what)
        return call

    def _on_library_call(self, frame: FrameType, event: str, function: Any) -> None:
        """Sees each call from the user's code into Python's libraries, torch or C."""
        if self._elsewhere:
            return
        if event == "c_call" and is_users(frame):
            asker, name = frame, purity.name_of_builtin(function)
        elif event == "call" and (found := _asker(frame.f_back)) and not is_users(frame):
            asker, name = found, purity.name_of_code(frame)
            if asker is not frame.f_back and name.startswith("torch."):  # torch's own business
                return
        else:
            return
        if name.startswith(self.followed):
            return
        if name in OBSERVED:
            self._surroundings.answers.ask(*OBSERVED[name])
        elif name == "torch._tensor.Tensor.__hash__":
            self._cannot_answer("a tensor's identity as a key", asker)
        elif not purity.is_pure(name) and not (event == "call" and _is_finaliser(frame)):
            self._cannot_answer(name.removeprefix("builtins."), asker)

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if self._elsewhere:
            return None
        # A module's own set-up is no part of the call, and nor is what becomes of a log record.
        if code.co_name == "_find_and_load" or code is logging.Logger.handle.__code__:
            self._elsewhere = True
            return self._until_return
        if not is_users(frame):
            return None
        if code not in self._seen:
            self._seen.add(code)
            self._evidence.sources.add(code.co_filename)
            self._surroundings.prepare(code, frame.f_globals)
            with torch._C.DisableTorchFunction():
                self.state.add_globals(code, frame.f_globals)
        frame.f_trace_lines = False
        self._shadows.watch(frame)
        return self._on_event

    def _until_return(self, frame: FrameType, event: str, _: object) -> Any:
        self._elsewhere = event != "return"
        return self._until_return

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        if event == "opcode":
            self._shadows.before_instruction(frame)
        looks_up = frame.f_code.co_name in ("__getattr__", "__getattribute__")
        if event == "exception" and not looks_up and not issubclass(details[0], _HARMLESS):
            self._errors.append((details[1], place(frame)))
        if event == "return":
            with torch._C.DisableTorchFunction():
                self.state.returned(frame.f_code, details, self._from_inputs)
        return self._on_event


def _attributes(tensor: torch.Tensor) -> tuple[str, ...]:
    return tuple(vars(tensor))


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
    bound: BoundKernel,
    invocation: Invocation[Any],
    tensors: Mapping[str, Any],
    trained: Sequence[str],
) -> TracedCall:
    """The arguments that `trained` names require a gradient."""
    signature = invocation.signature
    leaves = {name: tensors[name].detach().requires_grad_() for name in trained}
    arguments = {name: leaves.get(name, tensors[name]) for name in signature.tensors}
    wanted = [name for name in signature.data if name in leaves]
    if signature.inplace and torch.is_grad_enabled():  # autograd forbids overwriting a leaf
        arguments |= {name: leaves[name].clone() for name in wanted}
    results = invocation.results_in(bound(**arguments), arguments)
    if not invocation.gradient or wrong_results(invocation, tensors, results):
        return TracedCall(results)
    live = {n: each for n, each in zip(signature.data, results, strict=True) if each.requires_grad}
    if not live.keys() >= set(wanted):
        return TracedCall(results, dict.fromkeys(wanted))
    # The backward pass may overwrite a result, which is the caller's by then.
    kept = [result.detach().clone() for result in results]
    upstream, inputs = [tensors[f"grad_{n}"] for n in live], [leaves[n] for n in wanted]
    # torch.autograd.grad would switch this watch off, and import the compiler to compare shapes.
    gradients = torch.autograd.Variable._execution_engine.run_backward(
        tuple(live.values()), tuple(upstream), False, False, tuple(inputs), True, False
    )
    return TracedCall(kept, dict(zip(wanted, gradients, strict=True)))


def wrong_results(
    invocation: Invocation[Any], tensors: Mapping[str, Any], results: Sequence[Any]
) -> str | None:
    """How the results break the clause `result`, if they do."""
    signature, codes = invocation.signature, invocation.signature.stage(Quantisation)
    names = (*signature.results, *signature.caches)
    if len(results) != len(names) or not all(map(torch.is_tensor, results)):
        return f"the kernel does not return one tensor for {' and '.join(signature.results)}"
    for name, result in zip(names, results, strict=True):
        shape = tensors[name].shape if name in tensors else invocation.extents.shape_of(name)
        dtype = signature.dtype_of(name, invocation.dtype, invocation.index_dtype)
        if codes and codes.out_dtype and name in signature.returned:
            dtype = codes.out_dtype
        if result.dtype != getattr(torch, dtype) or tuple(result.shape) != tuple(shape):
            return f"the result for {name} is {result.dtype} of shape {tuple(result.shape)}"
    return None
