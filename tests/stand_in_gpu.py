"""A stand-in for a GPU, to test the logic round one. It shows nothing of what a card computes.

Its tensors are on the CPU, and say that they are on "cuda". As on a card, they may not be mixed
with others, and an index out of range makes every later use of them fail. Launches on them are
interpreted or emulated, with no check reported.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from triton.runtime.jit import JITFunction

from ropespec.conformance.backends.cuda import gpu
from ropespec.conformance.backends.cuda.module import Function
from ropespec.conformance.backends.triton.launch import bind, launch

NAME = "stand-in GPU"
ASSERTED = "CUDA error: device-side assert triggered"
_MIXED = "Expected all tensors to be on the same device, but found cuda:0 and cpu!"
_TENSOR, _TRITONS_OWN = torch.Tensor, JITFunction.run
# These take tensors from both sides.
_CROSSING = (
    _TENSOR.copy_,
    _TENSOR.to,
    torch.autograd.grad,
    torch._has_compatible_shallow_copy_type,
)


def _on_card(value):
    return isinstance(value, _TENSOR) and hasattr(value.untyped_storage(), "on_card")


def _names_card(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def _moved(tensor, to_card):
    if _on_card(tensor) != to_card:
        tensor = tensor.clone()
    if to_card:
        tensor.untyped_storage().on_card = True
    return tensor


class Card(TorchFunctionMode):
    lost = False

    def synchronize(self, *_):
        if self.lost:
            raise RuntimeError(ASSERTED)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, _TENSOR)]
        named = any(map(_names_card, leaves)) or func is _TENSOR.cuda
        if func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if not (named or any(map(_on_card, tensors))):
            return func(*args, **kwargs)
        if func == _TENSOR.device.__get__:
            return torch.device("cuda", 0)
        if func == _TENSOR.is_cuda.__get__:
            return True
        if func.__name__ in ("__get__", "__set__"):
            return func(*args, **kwargs)
        self.synchronize()
        if func in (_TENSOR.cuda, _TENSOR.cpu):
            return _moved(args[0], to_card=named)
        if func is _TENSOR.numpy and kwargs.get("force"):
            return _moved(args[0], to_card=False).numpy(force=True)
        if func is _TENSOR.numpy:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        # A tensor on a card may be indexed from the CPU, and a scalar may be anywhere.
        indexed = func is _TENSOR.__getitem__ and _on_card(args[0])
        if not (indexed or func in _CROSSING) and any(t.ndim and not _on_card(t) for t in tensors):
            raise RuntimeError(_MIXED)
        leaving = not named and any(
            str(leaf) == "cpu" for leaf in leaves if not torch.is_tensor(leaf)
        )
        args, kwargs = tree_map(lambda x: "cpu" if _names_card(x) else x, (args, kwargs))
        try:
            result = func(*args, **kwargs)
        except IndexError as error:
            if "out of bounds" not in str(error):
                raise
            self.lost = True
            raise RuntimeError(ASSERTED) from None
        if func is _TENSOR.to:
            return _moved(result, not leaving and (named or _on_card(tensors[-1])))
        for tensor in tree_leaves(result) if func is not _TENSOR.copy_ else ():
            if isinstance(tensor, _TENSOR):
                tensor.untyped_storage().on_card = True
        return result


def _launch(kernel, *positional, grid, warmup, **keywords):
    with torch._C.DisableTorchFunction():
        if warmup:  # which only compiles
            return _TRITONS_OWN(kernel, *positional, grid=grid, warmup=True, **keywords)
        launch(kernel, grid, bind(kernel, positional, keywords))
        return None


def _launch_source(source, name, geometry, arguments, device):
    with torch._C.DisableTorchFunction():
        Function(source, name)._emulate(geometry, arguments, None)


@contextmanager
def plugged_in():
    card = Card()
    cuda = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda *_, **__: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda *_: NAME,
        "get_device_properties": lambda *_: SimpleNamespace(name=NAME, major=9, minor=0),
        "synchronize": card.synchronize,
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.object(JITFunction, "run", _launch),
        patch.object(gpu, "launch", _launch_source),
        card,
    ):
        yield card


_for_good = ExitStack()


def plug_in():
    """For the rest of this process."""
    _for_good.enter_context(plugged_in())
