"""What a kernel may use of Python and its libraries, and still depend on its arguments alone.

These lists say what is allowed. Anything else is taken to be a question about the surroundings:
either `surroundings` knows its answers, or the verdict is unknown.
"""

from types import FrameType, ModuleType
from typing import Any

import torch

# Each is the start of a dotted name: a module, and then a qualified name in it.
_PURE = (
    # Python
    *("builtins.", "math.", "cmath.", "operator.", "_operator.", "itertools.", "functools."),
    *("_functools.", "collections.", "contextlib.", "dataclasses.", "enum.", "typing.", "types."),
    *("abc.", "_abc.", "copy.", "re.", "fractions.", "numbers.", "_bisect.", "_heapq.", "json."),
    *("inspect.signature", "inspect.Signature", "inspect.Bound", "inspect.Parameter", "inspect.is"),
    *("importlib._bootstrap.", "_frozen_importlib.", "warnings.", "_warnings."),
    *("logging.getLogger", "logging.debug", "logging.info", "logging.warning"),
    *(f"logging.Logger.{name}" for name in ("debug", "info", "warn", "error", "log")),
    *("numpy.", "sympy.", "mpmath.", "einops.", "ropespec."),
    "_contextvars.ContextVar.",  # which is watched as a global is
    # torch's operations, whose results `is_about_shape` judges, and the code that they call back
    *("torch._VariableFunctionsClass.", "torch._tensor.", "torch.functional.", "torch._ops."),
    *("torch._C._nn.", "torch._C._linalg.", "torch._C._special.", "torch._C._fft.", "torch._VF."),
    *("torch._subclasses.fake_tensor.FakeTensor.", "torch.Sym", "torch.sym_", "torch.Size."),
    *("torch.fx.experimental.sym_node.", "torch.fx.experimental.symbolic_shapes."),
    *("torch.is_tensor", "torch._check", "torch._assert", "torch.utils._pytree.", "torch.nn."),
    # These set a mode, or wrap the kernel's own code.
    *("torch.autograd.function.", "torch.autograd.grad_mode.", "torch.utils._contextlib."),
    *("torch.amp.autocast_mode.", "torch.cuda.amp.", "torch.cpu.amp.", "torch._compile."),
    *("torch._dynamo.eval_frame.DisableContext", "torch._dynamo.external_utils.wrap"),
    *("torch._jit_internal.boolean_dispatch", "torch.autograd.graph.", "torch.utils.hooks."),
    *("triton.runtime.jit.", "triton.runtime.autotuner.", "triton.language.core."),
    *("triton.cdiv", "triton.next_power_of_2"),
)
_EXCEPT = (
    *("builtins.id", "builtins.hash", "builtins.globals", "builtins.input", "numpy.random."),
    *("numpy.fromfile", "numpy.lib._npyio", "torch._tensor.Tensor.backward"),
)
# Of a tensor, these are the same wherever it is and whatever was done to it before.
_SHAPE = frozenset(
    {
        *("shape", "size", "stride", "storage_offset", "dim", "ndim", "ndimension", "__len__"),
        *("numel", "nelement", "is_contiguous", "is_same_size", "dim_order", "layout"),
        *("dtype", "element_size", "itemsize", "nbytes", "is_floating_point", "is_complex"),
        *("is_signed", "is_conj", "is_neg", "is_sparse", "is_nested", "is_quantized", "is_meta"),
        *("result_type", "promote_types", "can_cast"),
        # The trace refuses these unless the tensor is a constant.
        *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"),
        *("equal", "allclose", "__contains__", "__repr__", "__format__"),
        # These are called for their effect.
        *("__setitem__", "__iter__", "register_hook", "retain_grad", "_set_grad_enabled"),
        *("_assert", "_assert_async", "requires_grad.__set__"),
    }
)


def is_pure(name: str) -> bool:
    return name.startswith(_PURE) and not name.startswith(_EXCEPT)


def name_of_code(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def name_of_builtin(function: Any) -> str:
    owner = function.__self__
    if isinstance(owner, torch.Tensor):
        return f"torch._tensor.Tensor.{function.__name__}"
    if owner is None or isinstance(owner, ModuleType) or function.__module__:
        return f"{function.__module__ or 'builtins'}.{function.__qualname__}"
    # A method belongs to the class that defines it, which may be a base of the user's own.
    classes = (*getattr(owner, "__mro__", ()), *type(owner).__mro__)
    home = [cls for cls in classes if function.__name__ in vars(cls)][-1:] or classes
    return f"{home[0].__module__}.{home[0].__qualname__}.{function.__name__}"


def is_about_shape(name: str, result: object) -> bool:
    """Whether a torch operation gives only tensors, which are traced, or facts about a shape."""
    parts = result if isinstance(result, tuple | list) else [result]
    gives_tensors = all(map(torch.is_tensor, parts)) and name not in ("_base", "grad")
    return name in _SHAPE or gives_tensors or result is NotImplemented
