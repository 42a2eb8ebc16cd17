"""Runs a kernel's torch code on fake tensors of symbolic size, and records what it does."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.utils._pytree import tree_leaves, tree_map_only

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.eager.operations import Complex
from ropespec.proofs.kernels.evidence import Evidence
from ropespec.proofs.kernels.expected import Index, served_pair
from ropespec.proofs.kernels.formulas import TRUE, below, equal, negation
from ropespec.proofs.kernels.isolation import Dispatch, Isolation, carve, source_line
from ropespec.proofs.kernels.polynomial import UNDEFINED, ZERO, Poly, poly
from ropespec.proofs.kernels.questions import Answers
from ropespec.proofs.kernels.schemas import (
    UNINITIALISED,
    by_name,
    name_of,
)
from ropespec.proofs.kernels.symbolic.constants import MOST_ELEMENTS, by_address, whole_memory
from ropespec.proofs.kernels.symbolic.conversions import STAND_INS
from ropespec.proofs.kernels.symbolic.integers import Given, Integers
from ropespec.proofs.kernels.symbolic.memory import (
    Access,
    Assignment,
    Buffer,
    Content,
    View,
)
from ropespec.proofs.kernels.symbolic.readings import Readings
from ropespec.proofs.kernels.symbolic.reals import Real, either, real
from ropespec.proofs.kernels.symbolic.tensors import Formulas, is_element_wise
from ropespec.proofs.kernels.symbolic.writers import overwritten
from ropespec.spec.call.invocation import Invocation
from ropespec.spec.call.parameters import INDICES
from ropespec.spec.call.strides import Operand, dense
from ropespec.spec.channels import column


class Recorder(Dispatch):  # type: ignore[no-untyped-call]
    """Serves one call. Each branch that the wrapper takes on a size is kept as a guard."""

    def __init__(
        self, integers: Integers, hints: Mapping[str, int], evidence: Evidence, answers: Answers
    ) -> None:
        super().__init__(Isolation(evidence, answers, FakeTensor, self._may_change, STAND_INS))
        self.integers = integers
        self.contents: dict[Buffer, Content] = {}
        # In order. The accesses of one step run at the same time.
        self.steps: list[list[Access]] = []
        self.formulas = Formulas(integers, self.view, self.size, [])
        self.readings = Readings(integers, hints, self.isolation.aside)
        self._fake = FakeTensorMode(shape_env=self.readings)
        self._constants: dict[Buffer, torch.Tensor] = {}  # the real memory of each
        self._lasting: set[Buffer] = set()  # constants that outlive the call
        self._buffers: dict[torch.UntypedStorage, tuple[Buffer, torch.Tensor]] = {}
        self._sizes = {
            name: self._symbol(name, hints[name])
            for name, size in integers.sizes.items()
            if size.names
        }

    def _symbol(self, name: str, hint: int) -> Any:
        symbol = self.readings.create_symbol(hint, ConstantSource(name), DimDynamic.DYNAMIC)
        self.readings.terms[symbol] = self.integers.sizes[name]
        return self.readings.create_symintnode(symbol, hint=hint)

    @property
    def guards(self) -> list[Any]:
        groups: list[Any] = [self.readings.guards, *self.readings.deferred_runtime_asserts.values()]
        return [each.expr for group in groups for each in group]

    def assume_guards(self) -> None:
        """The run speaks only for the sizes that meet them."""
        for guard in self.guards:
            fact = self.integers.condition(guard, self.readings.terms)
            if fact not in self.integers.facts:
                self.integers.facts.append(fact)

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self._fake, self:
            yield

    def size(self, value: Any) -> Poly:
        if isinstance(value, torch.SymInt):
            if not value.node.expr.is_polynomial():  # the branches so far may settle a maximum
                self.assume_guards()
            return self.integers.integer(value.node.expr, self.readings.terms)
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
            real_valued = invocation.signature.real_positions
            return (
                Real("element", name, index) if real_valued else self.integers.loaded(name, index)
            )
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
        self._register(tensor, Buffer(name, extents, box, not tensor.is_floating_point()), content)
        return tensor

    def _register(self, tensor: torch.Tensor, buffer: Buffer, content: Content) -> None:
        self._buffers[tensor.untyped_storage()] = buffer, tensor
        self.contents[buffer] = cache(content)

    def view(self, tensor: torch.Tensor) -> View:
        tensor = self._faked(tensor)
        known = self._buffers.get(tensor.untyped_storage())
        if not known:
            raise NotUnderstood("the kernel keeps a tensor from an earlier call")
        if tensor.dtype.to_real() != known[1].dtype.to_real() or tensor.is_neg():
            raise NotUnderstood(f"a view reads the bits of a {known[1].dtype} in another way")
        shape, parts = tuple(map(self.size, tensor.shape)), 1 + tensor.is_complex()
        offset, *strides = (
            self.size(step) * parts for step in (tensor.storage_offset(), *tensor.stride())
        )
        imaginary = tensor.is_complex() * (-1 if tensor.is_conj() else 1)
        return View(known[0], offset, shape, tuple(strides), self.contents[known[0]], imaginary)

    def step(self, accesses: list[Access], stores: Mapping[Buffer, list[Access]]) -> None:
        self.steps.append(accesses)
        for buffer, its in stores.items():
            self._hold_to_call(buffer)
            self._constants.pop(buffer, None)
            self.contents[buffer] = cache(overwritten(self.integers, self.contents[buffer], its))

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func.namespace == "prim" or func.__name__.startswith("sym_"):  # a device or a size
            return func(*args, **kwargs)
        name = name_of(func)
        if name == "lift_fresh":  # from torch.tensor
            return self._constant(args[0])
        args, kwargs = tree_map_only(torch.Tensor, self._faked, (args, kwargs))
        given = by_name(func, args, kwargs)
        if func.is_view or name in ("_unsafe_view", "unsafe_split"):
            result = func(*args, **kwargs)
            views = list(map(self.view, tree_leaves(result)))
            if name == "as_strided":
                self.formulas.hold_to_memory(*views)
            return result
        if name in UNINITIALISED:
            result = func(*args, **kwargs)
            blank = Real("unwritten", real(UNDEFINED), TRUE)
            value = Complex(blank, blank) if result.is_complex() else blank
            self._allocate(result, lambda *_: value, filled=False)
            return result
        if name in ("_local_scalar_dense", "_assert_async"):
            return self._read(name, given)
        if (result := self._folded(name, func, args, kwargs)) is not None:
            return result
        rule = self.formulas.rule(name, func, given)
        with enable_python_dispatcher():  # or some shapes are worked out in C++, from fixed sizes
            result = func(*args, **kwargs)
        source = rule(given, result)
        if func._schema.is_mutable:
            self._assign(name, self.view(result), source, given)
        else:
            self._allocate(result, source, filled=True)
        return result

    def _read(self, name: str, given: dict[str, Any]) -> Any:
        """The one element of a tensor, for Python or for an assertion."""
        tensor = given["self"]
        if self._is_constant(tensor):
            with unset_fake_temporarily():
                value = self._real(tensor).item()
        elif not (view := self.view(tensor)).buffer.whole or any(n != poly(1) for n in view.shape):
            raise NotUnderstood("a tensor's value reaches Python")
        else:
            term = view.read(self.integers, (ZERO,) * tensor.ndim, ())
            if tensor.dtype == torch.bool:
                value = self.readings.truth(negation(equal(term, 0)))
            else:
                value = self.readings.integer(term)
        if name == "_local_scalar_dense":
            return value
        if not value:
            raise RuntimeError(given.get("assert_msg", "an assertion fails"))
        return None

    def _is_constant(self, value: Any) -> bool:
        if not torch.is_tensor(value):
            return not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        view = self.view(value)
        fixed = not any(term.names for term in (view.offset, *view.shape, *view.strides))
        return fixed and view.buffer in self._constants and not view.imaginary

    def _real(self, tensor: torch.Tensor) -> torch.Tensor:
        place = list(map(int, tensor.shape)), list(map(int, tensor.stride()))
        memory = self._constants[self.view(tensor).buffer]
        return memory.as_strided(*place, int(tensor.storage_offset()))

    def _folded(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        """The result, if it is a constant. Sines and cosines stay symbolic, to be recognised."""
        if name in ("cos", "sin") or not all(map(self._is_constant, tree_leaves((args, kwargs)))):
            return None
        if func._schema.is_mutable and (kwargs.get("out") is not None or not func._schema.returns):
            return None
        with unset_fake_temporarily():
            real_args, real_kwargs = tree_map_only(torch.Tensor, self._real, (args, kwargs))
            result = func(*real_args, **real_kwargs)
        if func._schema.is_mutable:
            self._hold_to_call(buffer := self.view(args[0]).buffer)
            self._hold_constant(buffer, self._constants[buffer])
            return args[0]
        tensors = filter(torch.is_tensor, tree_leaves(result))
        if any(tensor.numel() > MOST_ELEMENTS or tensor.is_complex() for tensor in tensors):
            return None
        return tree_map_only(torch.Tensor, self._constant, result)

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """A fake tensor for a real one that fills its memory."""
        memory = whole_memory(tensor)
        with self._fake:
            fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        if tensor.numel() != len(memory):
            raise NotUnderstood("a new tensor whose memory has gaps")
        self._allocate(fake, lambda *_: None, filled=True)
        self._hold_constant(self.view(fake).buffer, memory)
        return fake

    def _hold_constant(self, buffer: Buffer, memory: torch.Tensor) -> None:
        held, self._constants[buffer] = by_address(self.integers, memory), memory
        self.contents[buffer] = lambda digits, _: held(buffer.address(digits))

    def _faked(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor was made before the call."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            raise NotUnderstood("the kernel keeps a tensor from an earlier call")
        if not self.isolation.state.watches(tensor):  # it may even share a fake tensor's memory
            raise NotUnderstood("a tensor comes from outside torch's operations")
        memory = self._constant(whole_memory(tensor))
        self._lasting.add(self.view(memory).buffer)
        with self._fake:
            return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _may_change(self, cached: object) -> bool:
        """Whether a value that the kernel caches may differ in another call."""
        if not isinstance(cached, FakeTensor):
            return False
        buffer, _ = self._buffers.get(cached.untyped_storage(), (None, None))
        if buffer is None or buffer not in self._constants:
            return True
        self._lasting.add(buffer)
        return False

    def _hold_to_call(self, buffer: Buffer) -> None:
        if buffer in self._lasting:
            raise NotUnderstood("a write into a tensor that outlives the call")

    def _assign(self, name: str, target: View, source: Content, given: dict[str, Any]) -> None:
        if target.buffer.whole or target.imaginary:
            raise NotUnderstood(f"{name} writes integers or complex numbers in place")
        for tensor in filter(torch.is_tensor, tree_leaves(given)):
            view = self.view(tensor)
            if view.buffer is target.buffer and (view != target or not is_element_wise(name)):
                raise NotUnderstood(f"{name} writes to memory that it is reading")
        assignment = Assignment(self.integers, target, source, source_line())
        self.step([assignment], {target.buffer: [assignment]})

    def _allocate(self, tensor: torch.Tensor, source: Content, filled: bool) -> None:
        """Finds the order in which a new tensor's axes lie in its memory."""
        if tensor.is_complex():
            numbers = cache(source)

            def part(index: Index, given: Given) -> Real:
                number = numbers(index[:-1], given)
                return either(below(index[-1], 1), number.real, number.imag)

            with self._fake:
                self._allocate(torch.view_as_real(tensor), part, filled)
            return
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
