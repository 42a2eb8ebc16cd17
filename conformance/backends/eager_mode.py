"""The base of our torch dispatch modes, which are shown each operation of a kernel."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class EagerMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True  # `wrap_triton` launches through one

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Code under `torch.compile` then runs eagerly too."""
        compiles = "torch._dynamo" in sys.modules
        with torch.compiler.set_stance("force_eager") if compiles else nullcontext(), self:
            yield

    def into(self, custom: Any, args: Any, kwargs: Any) -> Any:
        """Calls a custom operator on the CPU, and is shown the operations inside it."""
        with self:
            return custom.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
