"""Puts a model back as it was, whatever is done to its modules meanwhile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

# Larger buffers are quantised weights, which no forward pass writes to.
_LARGEST_COPIED = 2**20


@contextmanager
def restored(model: torch.nn.Module) -> Iterator[None]:
    """Covers attributes, hooks, training flags, buffers, configs and the CPU's random state."""
    modules = list(model.modules())
    configs = [
        module.config for module in modules if hasattr(vars(module).get("config"), "to_dict")
    ]
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for owner in {id(owner): owner for owner in (*modules, *configs)}.values():
            for container in (vars(owner), *vars(owner).values()):
                if isinstance(container, dict | list | set):
                    stack.callback(_refill, container, container.copy())
        # LongRoPE writes its frequencies in place, so the model is lent copies.
        copies: dict[int, torch.Tensor] = {}
        for module in modules:
            for holder in (vars(module), module._buffers):
                for name, value in holder.items():
                    if type(value) is torch.Tensor and value.numel() <= _LARGEST_COPIED:
                        holder[name] = copies.setdefault(id(value), value.detach().clone())
        yield


def _refill(container: Any, contents: Any) -> None:
    """In place, since the handle of a hook refers to the dict that holds it."""
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
