"""Has JAX run one operation at a time, even in a Pallas kernel, and shows each to an observer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import jax
from jax.extend.core import Primitive, jaxpr_as_fun

from ropespec.conformance.backends.far_slots.observer import Observer
from ropespec.conformance.backends.patching import package_of, replaced

# There JAX narrows an index itself, as far as the small cache allows.
_INDEXING = ("jax._src.numpy.indexing", "jax._src.ops.scatter", "jax._src.lax.slicing")
_NATIVE = ("ffi_call", "pure_callback", "io_callback")


@contextmanager
def stepping(observer: Observer) -> Iterator[None]:
    original: Callable[..., Any] = Primitive.bind

    def bind(primitive: Any, *args: Any, **parameters: Any) -> Any:
        if primitive.name in _NATIVE:
            observer.hidden = f"it calls {primitive.name}"
        profile = sys.getprofile()
        sys.setprofile(None)  # JAX's own Python would be much slower under it
        try:
            if primitive.name in _STEPPED and not any(isinstance(a, jax.core.Tracer) for a in args):
                return _STEPPED[primitive.name](*args, **parameters)
            result = original(primitive, *args, **parameters)
            return result if _is_indexing(sys._getframe(1)) else observer.see(result)
        finally:
            sys.setprofile(profile)

    with jax.disable_jit(), replaced(Primitive, "bind", bind):
        yield


def _is_indexing(frame: FrameType | None) -> bool:
    while frame and package_of(frame) == "jax":
        if frame.f_globals["__name__"] in _INDEXING:
            return True
        frame = frame.f_back
    return False


def _pallas_call(*args: Any, interpret: object, **parameters: Any) -> Any:
    from jax._src.pallas.hlo_interpreter import pallas_call_hlo_interpret

    return pallas_call_hlo_interpret(*args, **parameters)


def _jit(*args: Any, jaxpr: Any, **_: Any) -> Any:
    return jaxpr_as_fun(jaxpr)(*args)


def _cond(index: Any, *args: Any, branches: Any, **_: Any) -> Any:
    return jaxpr_as_fun(branches[int(index)])(*args)


def _while(
    *args: Any, cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> Any:
    constants = cond_nconsts + body_nconsts
    carried = args[constants:]
    while jaxpr_as_fun(cond_jaxpr)(*args[:cond_nconsts], *carried)[0]:
        carried = jaxpr_as_fun(body_jaxpr)(*args[cond_nconsts:constants], *carried)
    return list(carried)


def _scan(
    *args: Any, jaxpr: Any, num_consts: int, num_carry: int, length: int, reverse: bool, **_: Any
) -> Any:
    def step(carried: Any, row: Any) -> Any:
        results = jaxpr_as_fun(jaxpr)(*args[:num_consts], *carried, *row)
        return results[:num_carry], results[num_carry:]

    rows = num_consts + num_carry
    carried, stacked = jax.lax.scan(step, list(args[num_consts:rows]), args[rows:], length, reverse)
    return [*carried, *stacked]


# `disable_jit` leaves these to be compiled whole, once they have been traced.
_STEPPED: dict[str, Callable[..., Any]] = {
    "pallas_call": _pallas_call,
    "jit": _jit,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
