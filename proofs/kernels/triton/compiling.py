"""Compiles a launch to Triton's IR, as for an H100, with no GPU."""

import warnings
from collections.abc import Mapping
from typing import Any, NoReturn
from unittest.mock import patch

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.language import target_info

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.triton.ir import IrFunction, parse

_TARGET = GPUTarget("cuda", 90, 32)


class _NoDriver:
    """With no GPU, `tl.target_info` would say that the target is none of those that it knows."""

    def __getattr__(self, _: str) -> NoReturn:
        raise NotUnderstood("it asks tl.target_info, and only one target's IR is proved")


class Compiler:
    """Remembers for one proof only, since a global that a kernel reads may change afterwards."""

    def __init__(self) -> None:
        self._known: dict[object, IrFunction] = {}

    def __call__(
        self, kernel: Any, signature: Mapping[str, str], constants: Mapping[str, Any]
    ) -> IrFunction:
        # True equals 1, and compiles differently.
        typed = [(type(value), value) for value in constants.values()]
        key = (kernel, *signature.items(), *typed)
        if key not in self._known:
            try:
                with patch.object(target_info, "driver", _NoDriver()):
                    text = _text(ASTSource(kernel, dict(signature), dict(constants)))
            except Exception as error:
                while error.__cause__:
                    error = error.__cause__  # type: ignore[assignment]
                reason = (str(error).strip().splitlines() or [type(error).__name__])[-1]
                raise NotUnderstood(f"{kernel.__name__} does not compile: {reason}") from error
            self._known[key] = parse(text)
        return self._known[key]


def _text(source: Any) -> str:
    """The first stage of `triton.compile`. The later ones take seconds, and keep the meaning."""
    backend, context = make_backend(_TARGET), ir.context()
    with warnings.catch_warnings(action="ignore"):
        options = backend.parse_options({"debug": False})
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    module = source.make_ir(_TARGET, options, functions, backend.get_module_map(), context)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    return str(stages["ttir"](module, {}))
