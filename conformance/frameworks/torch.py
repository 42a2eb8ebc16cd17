"""torch kernels: tensors, devices, modules, modes and autograd."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ropespec.conformance.buffers import GUARD, GuardedBuffer
from ropespec.conformance.finding import Unsupported
from ropespec.conformance.frameworks.base import (
    Array,
    Framework,
    Function,
    Placement,
    Pullback,
    too_large,
    unreserved,
)
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.precision import BFLOAT16, FLOAT8
from ropespec.spec.validation import InputError

# The dtypes that NumPy itself lacks, and integers of their widths to carry the bits across.
_CARRIERS = {BFLOAT16.name: "int16", **dict.fromkeys(FLOAT8, "int8")}
_ALIGNMENT = 64


class Torch(Framework):
    name = "torch"
    modes = frozenset(Mode)
    has_gradients = True
    compiler = "torch.compile"

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        if (name := str(array.dtype).removeprefix("torch.")) in _CARRIERS:
            bits = array.resolve_neg().view(getattr(torch, _CARRIERS[name])).numpy(force=True)
            return np.asarray(bits.view(numpy_dtype(name)))
        return np.asarray(array.numpy(force=True))

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        array = array if array.flags.writeable else array.copy()
        if (name := array.dtype.type.__name__) in _CARRIERS:
            return torch.from_numpy(array.view(_CARRIERS[name])).view(getattr(torch, name))
        return torch.from_numpy(array)

    def beside(self, other: Array, array: NDArray[Any]) -> Array:
        return self.from_numpy(array).to(other.device)

    def device(self, requested: Any) -> str:
        try:
            return str(torch.device(requested or ("cuda" if torch.cuda.is_available() else "cpu")))
        except (RuntimeError, TypeError):
            raise InputError(f"unknown device {requested!r}") from None

    def lacks(self, device: str) -> str | None:
        wanted = torch.device(device)
        count = getattr(getattr(torch, wanted.type, None), "device_count", None)
        absent = wanted.type == "meta" or (count and (wanted.index or 0) >= count())
        return f"torch sees no device {device} to run on" if absent else None

    def device_name(self, device: str) -> str:
        kind = device.partition(":")[0]
        return torch.cuda.get_device_name(device) if kind == "cuda" else kind

    def place(self, buffer: GuardedBuffer, device: str) -> Placement:
        if device != "cpu" and (reason := self.lacks(device)):
            raise Unsupported(reason)
        if len(buffer.image) > 1:
            source = self.from_numpy(buffer.image)
            flat = untouched(buffer.size, source.dtype, device)
            image = flat.as_strided(source.shape, (buffer.pitch, 1)).copy_(source)
        elif device == "cpu":  # torch would first fill it with NaN, and wake its threads to do so
            image = self.from_numpy(_aligned_copy(buffer.image))
        else:
            image = self.from_numpy(buffer.image).to(device)
        arrays = {
            name: image.as_strided(operand.shape, operand.strides, GUARD + operand.offset)
            for name, operand in buffer.operands.items()
        }
        return Placement(image, arrays)

    def overwrite(self, placement: Placement, buffer: GuardedBuffer) -> None:
        placement.image.copy_(self.from_numpy(buffer.image))

    def is_module(self, cls: type) -> bool:
        return issubclass(cls, torch.nn.Module)

    def build_module(
        self, construct: Callable[[], Any], dtype: str, device: str, meta_init: str | None
    ) -> Function:
        with torch.device("meta") if meta_init else nullcontext():
            module = construct()
        if meta_init:
            getattr(module.to_empty(device=device), meta_init)()
        built: Function = module.to(device).to(getattr(torch, dtype))
        return built

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        # Leaving inference mode turns gradients on, whatever the user's own tests have set.
        with torch.inference_mode(False), _poisoned_allocations():
            yield

    def in_mode(self, function: Function, mode: Mode, device: str, training: bool) -> Function:
        if mode == Mode.COMPILED:
            torch.compiler.reset()  # else it falls back to eager once it has seen enough shapes
            return torch.compile(function)
        contexts: dict[Mode, Callable[[], AbstractContextManager[object]]] = {
            Mode.AUTOCAST: partial(torch.autocast, device.partition(":")[0], torch.bfloat16),
            Mode.EVAL: partial(_serving, function, nullcontext if training else torch.no_grad),
            Mode.INFERENCE: partial(_serving, function, torch.inference_mode),
            Mode.TF32: _allowing_tf32,
        }

        def within(**arguments: Any) -> Any:
            with contexts[mode]():
                return function(**arguments)

        return within if mode in contexts else function

    def vjp(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Array], inplace: bool
    ) -> tuple[Sequence[Any], Pullback]:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        # Autograd forbids overwriting a leaf, and a model would pass an activation anyway.
        results = function(*(leaf.clone() if inplace else leaf for leaf in leaves))

        def pullback(upstream: Sequence[Array], retain: bool) -> Sequence[Array] | None:
            every = zip(results, upstream, strict=True)
            live = [(y, sent.to(y)) for y, sent in every if getattr(y, "requires_grad", False)]
            if not live:
                return None
            outputs, sent = zip(*live, strict=True)
            gradients = torch.autograd.grad(outputs, leaves, sent, retain, allow_unused=True)
            return None if any(gradient is None for gradient in gradients) else gradients

        return results, pullback

    def is_poisoned(self) -> bool:
        try:
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False


FRAMEWORK = Torch()


def untouched(count: int, dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """Flat memory that is not filled. On the CPU it is taken only where it is written."""
    if device == "cpu":
        return torch.frombuffer(unreserved(count * dtype.itemsize), dtype=dtype)
    return _unfilled(count, dtype, device)


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """As torch aligns its own memory, since a launcher may choose its kernel by that."""
    spare = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    # `spare.ctypes.data` is the same address, but slow enough to show in a check.
    start = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % _ALIGNMENT
    copy = np.ndarray(array.shape, array.dtype, spare, start)
    copy[...] = array
    return copy


def _unfilled(count: int, dtype: torch.dtype, device: str) -> torch.Tensor:
    """`torch.empty` would fill it with NaN, while a kernel is being called."""
    size = count * dtype.itemsize
    try:
        storage = torch.UntypedStorage(size, device=device)  # type: ignore[no-untyped-call]
    except torch.cuda.OutOfMemoryError:
        raise too_large(size) from None
    return torch.empty(0, dtype=dtype, device=device).set_(storage)


@contextmanager
def _serving(
    function: Function, gradients: Callable[[], AbstractContextManager[object]]
) -> Iterator[None]:
    """A module is in eval mode for this call alone, since the next may train it."""
    modules = list(function.modules()) if isinstance(function, torch.nn.Module) else []
    were = [module.training for module in modules]
    for root in modules[:1]:
        root.eval()
    try:
        with gradients():
            yield
    finally:
        for module, was in zip(modules, were, strict=True):
            module.train(was)


@contextmanager
def _allowing_tf32() -> Iterator[None]:
    """torch 2.9 added `fp32_precision` beside the older switch, which overwrites it."""
    matmuls = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
    with ExitStack() as stack:
        for matmul in matmuls:
            if was := getattr(matmul, "fp32_precision", None):
                stack.callback(_restore_precision, matmul, was)
        try:
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        except RuntimeError:  # the user has set the newer one, and the older cannot be read
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        yield


def _restore_precision(matmul: Any, was: str) -> None:
    """A value that was inherited from `torch.backends.fp32_precision` is inherited again."""
    matmul.fp32_precision = "none"
    if matmul.fp32_precision != was:
        matmul.fp32_precision = was


@contextmanager
def _poisoned_allocations() -> Iterator[None]:
    """Makes `torch.empty` give NaN. Recycled memory often still holds the last right answer.

    torch does that in its deterministic mode. Its usual switch imports the whole compiler,
    which takes longer than the suite does.
    """
    was = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(was)
