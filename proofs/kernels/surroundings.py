"""What a kernel may ask about where and how it is run, and the answers that it is proved for.

Grad mode, autocast and `requires_grad` are really set. Of the rest, the kernel's own code is told
the answer, while torch goes on seeing tensors on the CPU.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial, partialmethod
from itertools import combinations
from types import CodeType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.frames import is_users
from ropespec.proofs.kernels.questions import Answers, View
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import INDICES

GRAD_MODE, REQUIRES_GRAD, AUTOCAST = "grad mode", "requires_grad", "autocast"
MODULE_MODE, EXECUTION, BUILD = "module mode", "execution", "build of torch"
DEVICE, ORDINAL, GPU = "device", "device index", "GPU"

DEVICES = (
    *("cpu", "cuda", "xpu", "mps", "hpu", "xla", "mtia", "maia", "ipu", "privateuseone"),
    *("npu", "mlu", "musa", "hip", "vulkan", "lazy", "ve", "fpga"),
)
# Each has its compute capability and its number of multiprocessors.
_GPUS = {
    "H100": (9, 0, 132),
    "V100": (7, 0, 80),
    "T4": (7, 5, 40),
    "A100": (8, 0, 108),
    "A10": (8, 6, 72),
    "L4": (8, 9, 58),
    "B200": (10, 0, 148),
    "RTX 5090": (12, 0, 170),
}
_GRAD_MODES: dict[str, Callable[[], Any]] = {
    "no_grad": torch.no_grad,
    "enable_grad": torch.enable_grad,
    "inference_mode": torch.inference_mode,
}
# Functions that are true in these kinds of execution.
_EXECUTIONS = {
    "torch.compiler.is_compiling": ("compiled", "exported"),
    "torch.compiler.is_dynamo_compiling": ("compiled",),
    "torch.compiler.is_exporting": ("exported",),
    "torch._dynamo.is_compiling": ("compiled", "exported"),
    "torch._utils.is_compiling": ("compiled", "exported"),
    "torch.jit.is_tracing": ("traced",),
    "torch.jit.is_scripting": ("scripted",),
}
# Functions that are each a question of their own, and are true or false.
_FLAGS = (
    "torch.cuda.is_available",
    "torch.cuda.is_current_stream_capturing",
    "torch.are_deterministic_algorithms_enabled",
)
# These need no stand-in, since their mode is really set.
OBSERVED: dict[str, tuple[str, View]] = {
    "torch.is_grad_enabled": (GRAD_MODE, "enable_grad".__eq__),
    "torch.is_inference_mode_enabled": (GRAD_MODE, "inference_mode".__eq__),
    **{f"torch.is_autocast{on}_enabled": (AUTOCAST, "off".__eq__) for on in ("", "_cpu")},
    **{f"torch.get_autocast{on}_dtype": (AUTOCAST, str) for on in ("", "_cpu", "_gpu")},
}


def possible_answers(
    invocation: Invocation[Any], devices: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    signature, backward = invocation.signature, bool(invocation.gradient)
    data = signature.data
    trained = [each for count in range(len(data), 0, -1) for each in combinations(data, count)]
    trained.append(tuple(name for name in signature.tensors if name not in INDICES))
    return {
        GRAD_MODE: ("enable_grad",) if backward else tuple(_GRAD_MODES),
        REQUIRES_GRAD: ("none",) * (not backward) + tuple(map("+".join, trained)),
        AUTOCAST: ("off", "bfloat16", "float16"),
        MODULE_MODE: ("training", "eval"),
        EXECUTION: ("eager", "compiled", "exported", "traced", "scripted"),
        BUILD: ("CUDA", "ROCm", "neither"),
        DEVICE: tuple(devices),
        ORDINAL: tuple(map(str, range(16))),
        GPU: tuple(_GPUS),
        **dict.fromkeys(_FLAGS, ("False", "True")),
    }


class Surroundings:
    """Serves one call. `names` says whether the kernel's code or data has a word in it."""

    def __init__(self, answers: Answers, names: Callable[[str], bool]) -> None:
        self.answers, self.names = answers, names
        self.arguments: Mapping[str, Any] = {}  # once the kernel is handed them
        self._stack = ExitStack()
        self._replacements: dict[int, object] = {}  # by the id of what each replaces

    @property
    def trained(self) -> list[str]:
        """The arguments that require a gradient."""
        return [name for name in self.answers[REQUIRES_GRAD].split("+") if name != "none"]

    @contextmanager
    def entered(self, traced: type[torch.Tensor]) -> Iterator[None]:
        with self._stack as stack:
            stack.callback(_CURRENT.reset, _CURRENT.set(self))
            stack.enter_context(_GRAD_MODES[self.answers[GRAD_MODE]]())
            self._set_autocast()
            for path, stand_in in _STAND_INS.items():
                home, _, name = path.rpartition(".")
                if real := getattr(sys.modules.get(home), name, None):
                    self._replacements[id(real)] = either = _for_users(stand_in, real)
                    stack.enter_context(patch.object(sys.modules[home], name, either))
            stack.enter_context(patch.object(torch, "version", _Version(torch.version)))
            stack.enter_context(patch.object(torch.nn.Module, "training", _TRAINING, create=True))
            if own := vars(traced).get("device"):  # which no mode of torch's sees
                getter = _for_users(lambda _: _DEVICE, own.fget)
                stack.enter_context(patch.object(traced, "device", own.getter(getter)))
            yield

    def _set_autocast(self) -> None:
        dtype = self.answers[AUTOCAST]
        devices = () if dtype == "off" else {"cpu", "cuda", self.answers[DEVICE]}
        for device in filter(torch.amp.is_autocast_available, devices):
            enabled, was = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
            self._stack.callback(torch.set_autocast_enabled, device, enabled)
            self._stack.callback(torch.set_autocast_dtype, device, was)
            self._stack.callback(torch.clear_autocast_cache)
            torch.set_autocast_enabled(device, True)
            torch.set_autocast_dtype(device, getattr(torch, dtype))

    def prepare(self, code: CodeType, scope: dict[str, Any]) -> None:
        """Comes before a function of the user's is first run."""
        for name in code.co_names:
            if stand_in := self._replacements.get(id(scope.get(name))):  # from torch import ...
                self._stack.callback(scope.__setitem__, name, scope[name])
                scope[name] = stand_in
        if "needs_input_grad" in code.co_names:  # whose reading cannot be watched
            self._ask_requires_grad(None)

    def _ask_requires_grad(self, tensor: object) -> None:
        """For any tensor but an argument, the answer depends on all arguments and on the mode."""
        name = next((name for name, each in self.arguments.items() if each is tensor), None)
        if name:
            self.answers.ask(REQUIRES_GRAD, lambda trained: name in trained.split("+"))
        else:
            self.answers.ask(REQUIRES_GRAD)
            self.answers.ask(GRAD_MODE, "enable_grad".__eq__)

    def about_tensor(self, name: str, arguments: Sequence[Any]) -> Any:
        """The answer, if this attribute or method of a tensor is a question. Otherwise None."""
        if name == "device":  # torch.device(...) has the same name
            if torch.is_tensor(arguments[0]) or arguments[0] is _DEVICE:
                return _DEVICE
            return torch.device(*arguments)
        if name == "requires_grad":
            self._ask_requires_grad(arguments[0])
            return arguments[0].requires_grad
        if name == "get_device":
            return -1 if _ask(DEVICE, "cpu".__eq__) else _Ordinal()
        if name.startswith("is_") and name[3:] in DEVICES:
            return _ask(DEVICE, name[3:].__eq__)
        return None

    def on_cpu(self, device: object) -> object:
        """The device that the kernel was told of is really the CPU."""
        named = type(device) in (str, torch.device)
        return "cpu" if named and str(device).partition(":")[0] == self.answers[DEVICE] else device


_CURRENT: ContextVar[Surroundings] = ContextVar("surroundings")


def _ask(question: str, view: View = str) -> Any:
    if (current := _CURRENT.get(None)) is None:
        raise NotUnderstood(f"the kernel keeps its {question} from an earlier call")
    return current.answers.ask(question, view)


def _told(question: str, *always: str) -> str:
    """The answer, as a plain value whose uses cannot be watched.

    Each answer that the kernel has a name for gets a run, and one more run stands for the rest.
    """
    names = _CURRENT.get().names
    _ask(question, lambda answer: answer if answer in always or names(answer) else None)
    return _CURRENT.get().answers[question]


def _for_users(stand_in: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def either(*arguments: Any, **keywords: Any) -> Any:
        told = _CURRENT.get(None) and is_users(sys._getframe(1))
        return (stand_in if told else real)(*arguments, **keywords)

    return either


class _Device(str):
    """What a kernel gets for `x.device`. To look into it is to ask, and to pass it on is not.

    torch's own functions see only its text, which is "cpu".
    """

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.device

    @property
    def type(self) -> str:
        return _told(DEVICE, "cpu", "cuda")

    @property
    def index(self) -> "_Ordinal | None":  # type: ignore[override]
        """A Triton wrapper, which is on a GPU to begin with, passes this on at no cost."""
        on_cpu = _CURRENT.get().answers[DEVICE] == "cpu"
        _ask(DEVICE, lambda kind: on_cpu and kind == "cpu")
        return None if on_cpu else _Ordinal()

    def __eq__(self, other: object) -> bool:
        if other is self or not isinstance(other, torch.device):
            return other is self
        return bool(_ask(DEVICE, other.type.__eq__) and self.index == other.index)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        """As a key it can match only a device that the kernel has a name for."""
        return hash(torch.device(str(self))) if _CURRENT.get().names(_told(DEVICE)) else 0

    def __str__(self) -> str:
        return "cpu" if self.type == "cpu" else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __format__(self, _: str) -> str:
        return str(self)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


_DEVICE = _Device("cpu")


class _Ordinal:
    """What a kernel gets for `x.device.index`. It too is asked for only when it is looked at."""

    def _seen(self, function: Callable[..., Any], *others: object) -> Any:
        if others and isinstance(others[0], _Ordinal):
            return function(0, 0)
        return _ask(ORDINAL, lambda index: function(int(index), *others))

    __eq__ = partialmethod(_seen, operator.eq)
    __lt__, __le__ = partialmethod(_seen, operator.lt), partialmethod(_seen, operator.le)
    __gt__, __ge__ = partialmethod(_seen, operator.gt), partialmethod(_seen, operator.ge)
    __mod__, __bool__ = partialmethod(_seen, operator.mod), partialmethod(_seen, bool)

    def __hash__(self) -> int:
        return int(self)

    def __index__(self) -> int:
        return int(_told(ORDINAL, "0"))

    def __repr__(self) -> str:
        return str(int(self))


class _Properties:
    """What a kernel gets for `torch.cuda.get_device_properties`."""

    warp_size = 32
    name = property(lambda _: f"NVIDIA {_ask(GPU)}")
    major = property(lambda _: _ask(GPU, lambda gpu: _GPUS[gpu][0]))
    minor = property(lambda _: _ask(GPU, lambda gpu: _GPUS[gpu][1]))
    multi_processor_count = property(lambda _: _ask(GPU, lambda gpu: _GPUS[gpu][2]))


class _Version:
    """What a kernel gets for `torch.version`."""

    def __init__(self, real: object) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        build = {"cuda": "CUDA", "hip": "ROCm"}.get(name)
        if build and is_users(sys._getframe(1)):
            return {"cuda": "13.0", "hip": "7.0"}[name] if _ask(BUILD, build.__eq__) else None
        return getattr(self._real, name)


_TRAINING = property(
    _for_users(lambda _: _ask(MODULE_MODE) == "training", lambda module: vars(module)["training"]),
    lambda module, mode: vars(module).update(training=mode),
)
_STAND_INS: dict[str, Callable[..., Any]] = {
    **{path: partial(_ask, EXECUTION, kinds.__contains__) for path, kinds in _EXECUTIONS.items()},
    **{path: partial(_ask, path, "True".__eq__) for path in _FLAGS},
    "torch.cuda.device": lambda *_, **__: nullcontext(),
    "torch.cuda.device_of": lambda *_, **__: nullcontext(),
    "torch.cuda.set_device": lambda *_, **__: None,
    "torch.cuda.synchronize": lambda *_, **__: None,
    "torch.cuda.current_stream": lambda *_, **__: SimpleNamespace(cuda_stream=0),
    "torch.cuda.current_device": _Ordinal,
    "torch.cuda.get_device_name": lambda *_, **__: _Properties().name,
    "torch.cuda.get_device_capability": lambda *_, **__: _ask(GPU, lambda gpu: _GPUS[gpu][:2]),
    "torch.cuda.get_device_properties": lambda *_, **__: _Properties(),
}
