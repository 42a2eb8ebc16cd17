"""Runs a kernel's wrapper on fake tensors of symbolic size, and records what it does to memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from sympy import Symbol
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._pytree import tree_leaves

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Evidence
from ropespec.proofs.kernels.expected import Index, served_pair
from ropespec.proofs.kernels.formulas import TRUE, below
from ropespec.proofs.kernels.isolation import Dispatch, Isolation, carve, source_line
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, poly
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.schemas import (
    UNINITIALISED,
    by_name,
    check_cast,
    name_of,
)
from ropespec.proofs.kernels.triton.integers import Given, Integers
from ropespec.proofs.kernels.triton.memory import (
    Access,
    Assignment,
    Buffer,
    Content,
    View,
)
from ropespec.proofs.kernels.triton.reals import Real, either, real
from ropespec.proofs.kernels.triton.tensors import Formulas
from ropespec.proofs.kernels.triton.writers import overwritten
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import INDICES
from ropespec.spec.call.strides import Operand, dense
from ropespec.spec.channels import column


class Recorder(Dispatch):  # type: ignore[no-untyped-call]
    """Serves one call. Each branch that the wrapper takes on a size is kept as a guard."""

    def __init__(
        self, integers: Integers, hints: Mapping[str, int], evidence: Evidence, answers: Answers
    ) -> None:
        super().__init__(Isolation(evidence, answers, FakeTensor, torch.is_tensor))
        self.integers = integers
        self.contents: dict[Buffer, Content] = {}
        # In order. The accesses of one step run at the same time.
        self.steps: list[list[Access]] = []
        self.gathers: list[Callable[[], None]] = []
        self.symbols: dict[Symbol, Poly] = {}
        self._shapes = ShapeEnv(duck_shape=False)
        self._fake = FakeTensorMode(shape_env=self._shapes)
        self._buffers: dict[torch.UntypedStorage, tuple[Buffer, torch.Tensor]] = {}
        self._sizes = {
            name: self._symbol(name, hints[name])
            for name, size in integers.sizes.items()
            if size.names
        }

    def _symbol(self, name: str, hint: int) -> Any:
        symbol = self._shapes.create_symbol(hint, ConstantSource(name), DimDynamic.DYNAMIC)
        self.symbols[symbol] = self.integers.sizes[name]
        return self._shapes.create_symintnode(symbol, hint=hint)

    @property
    def guards(self) -> list[Any]:
        groups: list[Any] = [self._shapes.guards, *self._shapes.deferred_runtime_asserts.values()]
        return [each.expr for group in groups for each in group]

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._fake, self:
            yield

    def size(self, value: Any) -> Poly:
        if isinstance(value, torch.SymInt):
            return self.integers.integer(value.node.expr, self.symbols)
        if not isinstance(value, int):
            raise NotUnderstood(f"a {type(value).__name__} in place of an integer")
        return poly(int(value))

    def argument(
        self, invocation: Invocation[Any], name: str, operand: Operand[Any]
    ) -> torch.Tensor:
        """A complex table lies in memory as pairs of floats."""
        if operand.dtype != "complex64":
            return self._argument(name, operand, partial(self._element, invocation, name))

        def part(index: Index) -> Real:
            both = (self._element(invocation, name, index[:-1], of) for of in (".real", ".imag"))
            return either(below(index[-1], 1), *both)

        pairs = self._argument(name, dense("float32", (*operand.shape, 2)), part)
        with self._fake:
            return torch.view_as_complex(pairs)

    def as_real(self, tensor: torch.Tensor) -> torch.Tensor:
        with self.recording():
            return torch.view_as_real(tensor) if tensor.is_complex() else tensor

    def _element(self, invocation: Invocation[Any], name: str, index: Index, part: str = "") -> Any:
        if name in INDICES:
            return self.integers.loaded(name, index)
        pair = self.integers.integer(served_pair(invocation, name), {column: index[-1]})
        return Real("element", name + part, (*index[:-1], pair))

    def _argument(
        self, name: str, operand: Operand[Any], at: Callable[[Index], Any]
    ) -> torch.Tensor:
        shape = tuple(map(poly, operand.shape))

        def size(term: Poly | int) -> Any:
            terms = poly(term).terms.items()
            return sum(math.prod([by, *(self._sizes[n] for n in names)]) for names, by in terms)

        def content(digits: Index, given: Given) -> Any:
            index = {}
            for digit, axis in zip(digits, operand.block, strict=True):
                (outermost, *inner), rest = axis.holds, digit - axis.start
                for held in reversed(inner):
                    rest, index[held] = self.integers.divide(rest, shape[held], given)
                index[outermost] = rest
            return at(tuple(index[held] for held in range(len(shape))))

        with self._fake:
            tensor = carve(operand, size)
        extents = tuple(poly(axis.extent) for axis in operand.block)
        box = tuple(
            (poly(axis.start), poly(axis.start + math.prod(shape[held] for held in axis.holds)))
            for axis in operand.block
        )
        self._register(tensor, Buffer(name, extents, box, name in INDICES), content)
        return tensor

    def _register(self, tensor: torch.Tensor, buffer: Buffer, content: Content) -> None:
        self._buffers[tensor.untyped_storage()] = buffer, tensor
        self.contents[buffer] = content

    def view(self, tensor: torch.Tensor) -> View:
        if tensor.is_complex():
            raise NotUnderstood("complex arithmetic beside a Triton kernel")
        known = isinstance(tensor, FakeTensor) and self._buffers.get(tensor.untyped_storage())
        if not known or tensor.dtype != known[1].dtype or tensor.is_neg():
            raise NotUnderstood("a tensor that was not made from the arguments in this call")
        shape, strides = (tuple(map(self.size, sizes)) for sizes in (tensor.shape, tensor.stride()))
        offset = self.size(tensor.storage_offset())
        return View(known[0], offset, shape, strides, self.contents[known[0]])

    def step(self, accesses: list[Access], stores: Mapping[Buffer, list[Access]]) -> None:
        self.steps.append(accesses)
        for buffer, its in stores.items():
            self.contents[buffer] = overwritten(self.integers, self.contents[buffer], its)

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func.namespace == "prim" or func.__name__.startswith("sym_"):  # a device or a size
            return func(*args, **kwargs)
        name, given = name_of(func), by_name(func, args, kwargs)
        if (func.is_view or name == "_unsafe_view") and name != "as_strided":
            result = func(*args, **kwargs)
            for tensor in tree_leaves(result):
                if not tensor.is_complex():  # which is refused wherever it is read
                    self.view(tensor)
            return result
        if name in UNINITIALISED:
            result = func(*args, **kwargs)
            blank = Real("unwritten", real(UNDEFINED), TRUE)
            self._allocate(result, lambda *_: blank, filled=False)
            return result
        formulas = Formulas(self.integers, self.view, self.size, self.gathers)
        rule = formulas.rule(name, func)
        result = func(*args, **kwargs)
        source = rule(given, result)
        for key in ("self", "other", "src", "value", "tensors", "weight"):
            for tensor in filter(torch.is_tensor, tree_leaves(given.get(key))):
                if not name.endswith("_like") and not name.startswith("new_"):
                    check_cast(tensor.dtype, result.dtype, name)
        if func._schema.is_mutable:
            self._assign(name, self.view(result), source, given)
        else:
            self._allocate(result, source, filled=True)
        return result

    def _assign(self, name: str, target: View, source: Content, given: dict[str, Any]) -> None:
        if target.buffer.whole:
            raise NotUnderstood(f"{name} writes integers in place")
        for tensor in filter(torch.is_tensor, tree_leaves(given)):
            if (view := self.view(tensor)).buffer is target.buffer and view != target:
                raise NotUnderstood(f"{name} writes to memory that it is reading")
        assignment = Assignment(self.integers, target, source, source_line())
        self.step([assignment], {target.buffer: [assignment]})

    def _allocate(self, tensor: torch.Tensor, source: Content, filled: bool) -> None:
        """Finds the order in which a new tensor's axes lie in its memory."""
        whole = not tensor.is_floating_point()
        if whole and not filled:
            raise NotUnderstood(f"an uninitialised tensor of {tensor.dtype}")
        shape, strides = (list(map(self.size, sizes)) for sizes in (tensor.shape, tensor.stride()))
        waiting = [axis for axis, size in enumerate(shape) if size.constant != 1]
        order: list[int] = []
        span = poly(1)
        while next_axes := [axis for axis in waiting if strides[axis] == span]:
            order.insert(0, next_axes[0])
            waiting.remove(order[0])
            span *= shape[order[0]]
        if waiting or self.size(tensor.storage_offset()) != ZERO:
            raise NotUnderstood("a new tensor whose memory has gaps")

        def content(digits: Index, given: Given) -> Any:
            by_axis = dict(zip(order, digits, strict=False))
            return source(tuple(by_axis.get(axis, ZERO) for axis in range(len(shape))), given)

        extents = tuple(shape[axis] for axis in order) or (poly(1),)
        box = tuple((ZERO, extent) for extent in extents)
        line = source_line()
        name = f"the tensor made at {line}" if line else "the data that the kernel is handed"
        self._register(tensor, Buffer(name, extents, box, whole), content)
