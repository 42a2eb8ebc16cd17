"""Takes the place of Triton's launcher: it specialises the arguments as that does, and records."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import ConstexprFunction, JITFunction, mangle_type

from ropespec.proofs.kernels import NotUnderstood
from ropespec.proofs.kernels.evidence import Evidence
from ropespec.proofs.kernels.formulas import FALSE, TRUE, inside, negation
from ropespec.proofs.kernels.isolation import source_line
from ropespec.proofs.kernels.polynomial import exact
from ropespec.proofs.kernels.symbolic.memory import Access, Buffer
from ropespec.proofs.kernels.symbolic.prove import LaunchObserver
from ropespec.proofs.kernels.symbolic.reals import real
from ropespec.proofs.kernels.symbolic.search import CounterexampleSearch, always
from ropespec.proofs.kernels.symbolic.wrapper import Recorder
from ropespec.proofs.kernels.triton.compiling import Compiler
from ropespec.proofs.kernels.triton.hints import examine_hints
from ropespec.proofs.kernels.triton.program import Launch, Pointer
from ropespec.spec.storage.memory import GRID_LIMITS

_INT32 = 2**31
_CALL_CONSTEXPR = ConstexprFunction.__call__
_CONSTANTS = (bool, int, float, str, type(None), tl.dtype, JITFunction)

GENERALISED = (
    "A size that is passed as a constexpr was compiled as an int32 variable. The kernel is taken "
    "to do the same with either."
)
TUNED = "The autotuner picks the same one of its configs for every launch. Each was proved."


@dataclass
class Launcher(LaunchObserver):
    most_ranges = 64

    compiler: Compiler
    evidence: Evidence
    recorder: Recorder
    choice: int  # of an autotuner's configs
    choices: int = 1
    launches: list[Launch] = field(default_factory=list)

    @contextmanager
    def installed(self) -> Iterator[None]:
        def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> None:
            if not warmup:
                self._launch(kernel, grid, arguments, keywords)

        def tune(tuner: Any, *arguments: Any, **keywords: Any) -> None:
            self._tune(tuner, arguments, keywords)

        with ExitStack() as stack:
            for owner, replacement in (
                (JITFunction, run),
                (InterpretedFunction, run),
                (Autotuner, tune),
            ):
                stack.enter_context(patch.object(owner, "run", replacement))
            stack.enter_context(patch.object(ConstexprFunction, "__call__", _on_sizes))
            yield

    def examine(self, search: CounterexampleSearch) -> None:
        with search.working_on("grid"):
            for launch in self.launches:
                for axis, (size, most) in enumerate(zip(launch.grid, GRID_LIMITS, strict=True)):
                    what = f"axis {axis} of the grid has {size} programs"
                    bad = [negation(inside(size, 0, most + 1))]
                    search.exclude("grid", bad, always(what, launch.line), what)
            search.discharged.add("grid")
        with search.working_on("hints"):
            for launch in self.launches:
                examine_hints(launch, search)
            search.discharged.add("hints")

    def _tune(self, tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        config = tuner.configs[self.choice % len(tuner.configs)]
        hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
        if hooks or tuner.reset_to_zero or any(each.pre_hook for each in tuner.configs):
            self.recorder.isolation.refuse("an autotuner with hooks")
        # Configs that differ only in their warps or stages, say, have the same IR.
        passed = [[each.all_kwargs().get(n) for n in tuner.arg_names] for each in tuner.configs]
        if len(set(map(repr, passed))) > 1:
            self.choices = max(self.choices, len(tuner.configs))
        tuner.fn.run(*arguments, **keywords, **config.all_kwargs())
        if len(tuner.configs) > 1:
            self.evidence.assumptions[TUNED] = None
            with self.recorder.isolation.aside():
                named = dict(zip(tuner.arg_names, arguments, strict=False)) | keywords
                restored = {self.recorder.view(named[name]).buffer for name in tuner.restore_value}
                accesses = self.launches[-1].accesses()
                read, written = ({a.buffer for a in accesses if a.stores == s} for s in (0, 1))
                if (read & written) - restored:
                    raise NotUnderstood("tuning repeats an in-place launch, with no restore_value")

    def _launch(self, kernel: Any, grid: Any, positional: Any, keywords: dict[str, Any]) -> None:
        recorder = self.recorder
        if isinstance(kernel, InterpretedFunction) or kernel.pre_run_hooks:
            recorder.isolation.refuse(
                "a kernel with hooks, or one defined under TRITON_INTERPRET=1"
            )
        own = {name: keywords[name] for name in keywords if name in kernel.arg_names}
        bound = kernel.signature.bind(*positional, **own)
        bound.apply_defaults()
        sizes = tuple(grid(dict(bound.arguments)) if callable(grid) else grid)
        with recorder.isolation.aside():
            signature, constants, arguments, generalised = {}, {}, [], False
            for parameter in kernel.params:
                name, value = parameter.name, self._plain(bound.arguments[parameter.name])
                signature[name] = self._type(parameter, value)
                if signature[name] == "constexpr":
                    constants[name] = 1 if isinstance(value, torch.SymInt) else value
                else:
                    arguments.append(self._passed(value))
                    generalised |= parameter.is_constexpr
            function = self.compiler(kernel, signature, constants)
            if len(function.arguments) != len(arguments) or not 1 <= len(sizes) <= 3:
                raise NotUnderstood("a launch whose arguments or grid do not fit the kernel")
            programs = tuple(map(recorder.size, (*sizes, 1, 1)[:3]))
            memory, line = dict(recorder.contents), source_line()
            launch = Launch(
                recorder.integers, function, tuple(arguments), programs, memory, line, generalised
            )
            self._record(launch)

    def _record(self, launch: Launch) -> None:
        self.launches.append(launch)
        self.evidence.launched = True
        self.evidence.sources |= {f for f in launch.function.files if "triton/language" not in f}
        if launch.generalised:
            self.evidence.assumptions[GENERALISED] = None
        stores: dict[Buffer, list[Access]] = {}
        for access in launch.accesses():
            if access.stores:
                stores.setdefault(access.buffer, []).append(access)
        self.recorder.step(list(launch.accesses()), stores)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, tl.constexpr):
            return self._plain(value.value)
        if isinstance(value, torch.SymBool):
            return bool(value)
        if isinstance(value, torch.SymInt) and value.node.expr.is_Integer:
            return int(value)
        if isinstance(value, torch.SymInt) or torch.is_tensor(value) or _is_constant(value):
            return value
        raise NotUnderstood(f"a {type(value).__name__} as a kernel's argument")

    def _type(self, parameter: Any, value: Any) -> str:
        """Comparing a symbolic size makes a guard, so each specialisation gets its own proof."""
        symbolic = isinstance(value, torch.SymInt)
        if parameter.is_constexpr and not symbolic:
            if torch.is_tensor(value):
                raise NotUnderstood("a tensor as a constexpr")
            return "constexpr"
        if torch.is_tensor(value):
            return str(mangle_type(_Pointee(value.dtype)))
        if isinstance(value, tuple):
            raise NotUnderstood("a tuple as a kernel's argument")
        declared = parameter.annotation_type
        if not symbolic and type(value) is not int:
            return str(declared or mangle_type(value))
        if not -(2**63) <= value < 2**63:
            raise NotUnderstood("an integer argument beyond int64")
        narrow = bool(value >= -_INT32) and bool(value < _INT32)
        if declared:
            if declared != "i64" and not (declared == "i32" and narrow):
                raise NotUnderstood(f"an integer that is passed as {declared}, and may not fit")
            return str(declared)
        if parameter.is_constexpr and not narrow:
            raise NotUnderstood("a size of 2^31 or more as a constexpr")
        if not parameter.do_not_specialize and value == 1:
            return "constexpr"
        return "i32" if narrow else "i64"

    def _passed(self, value: Any) -> Any:
        if torch.is_tensor(value):
            view = self.recorder.view(value)
            if view.imaginary:
                raise NotUnderstood("a complex tensor as a kernel's argument")
            return Pointer(view.buffer, view.offset)
        if isinstance(value, bool):
            return TRUE if value else FALSE
        return real(exact(value)) if isinstance(value, float) else self.recorder.size(value)


@dataclass(frozen=True)
class _Pointee:
    """All that Triton asks of a tensor in order to name its type."""

    dtype: torch.dtype

    def data_ptr(self) -> int:
        return 0


def _on_sizes(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Each power of two is a range of sizes of its own, since a block's size must be a constant."""
    size = next(iter(arguments), None)
    if function is triton.next_power_of_2 and isinstance(size, torch.SymInt) and size > 0:
        return next(2**bits for bits in count() if size <= 2**bits)
    return _CALL_CONSTEXPR(function, *arguments, **keywords)


def _is_constant(value: object) -> bool:
    return (
        all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANTS)
    )
