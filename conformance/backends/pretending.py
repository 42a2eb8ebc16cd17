"""Tells a kernel's own code that its tensors are on a GPU, while torch goes on seeing the CPU."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from ropespec.conformance.backends.patching import is_kernels, replaced


class _SeemingGpu(str):
    """A device that reads as a GPU in Python, while torch's own functions see the text "cpu".

    So a tensor can be placed on it even inside an operator, where no mode is active.
    """

    type = "cuda"
    index = 0  # type: ignore[assignment]

    def __str__(self) -> str:
        return "cuda:0"

    def __eq__(self, other: object) -> bool:
        return str(other) == str(self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))


_PROPERTIES = {"device": _SeemingGpu("cpu"), "is_cuda": True, "is_cpu": False}
_FUNCTIONS = (
    (torch.Tensor, "get_device", 0),
    (torch.cuda, "is_available", True),
    (torch.cuda, "device_count", 1),
    (torch, "get_device_module", torch.cuda),
)


def is_pretending() -> bool:
    return "is_cuda" in vars(torch.Tensor)


@contextmanager
def pretending(asked: dict[str, None]) -> Iterator[None]:
    """The lines that ask for the device are added to `asked`, in order."""

    def answer(real: Callable[..., Any], pretended: object) -> Callable[..., Any]:
        def ask(*arguments: Any, **keywords: Any) -> Any:
            frame = sys._getframe(1)
            if not is_kernels(frame):
                return real(*arguments, **keywords)
            asked[f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"] = None
            return pretended

        return ask

    with ExitStack() as stack:
        for name, value in _PROPERTIES.items():
            getter = property(answer(getattr(torch._C.TensorBase, name).__get__, value))
            stack.enter_context(replaced(torch.Tensor, name, getter))
        for owner, name, said in _FUNCTIONS:
            if real := getattr(owner, name, None):
                stack.enter_context(replaced(owner, name, answer(real, said)))
        yield
