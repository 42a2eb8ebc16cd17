"""`Capabilities`: which members of the family a kernel says that it supports."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.oracle.cases.axes import check_kind
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.cases.limits import MAX_TOKENS, Limits
from ropespec.spec.call.parameters import PARAMETERS, SETTINGS
from ropespec.spec.call.scopes import scopes_allowing
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import dtype_name
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.validation import (
    MAX_POSITION,
    MAX_WIDTH,
    InputError,
    flag,
    listed,
    one_of,
    settle,
    whole,
)

# The options that say which calls a kernel does not serve.
LIMITS = (
    "head_dims",
    "max_tokens",
    "max_batch",
    "max_position",
    "max_slots",
    "contiguous",
    "empty",
)
# No case needs a larger cache than this, but for those that test a cache's size.
FEWEST_SLOTS = 2**17
# Those that are tried if a stage serves only some widths, and the kernel names none.
_WIDTHS = (16, 32, 48, 64, 80, 96, 128, 192, 256)


@dataclass(frozen=True)
class Capabilities:
    dtypes: tuple[str, ...] = ("float32", "float16", "bfloat16")
    scalings: tuple[str, ...] = ("default",)
    partial: bool = False
    pairing: str = "half"
    window: str = "leading"
    direction: str = "forward"
    output: str = "same"
    dialect: str = "transformers"
    axes: str | None = None
    xpos: bool = False
    alibi: bool = False
    causal: bool = True
    backward: bool = False
    converted_weights: bool = False  # the q and k weights were permuted for its conventions
    contiguous: bool | tuple[str, ...] = False  # all of its tensors, or those that are named
    head_dims: tuple[int, ...] | None = None
    max_tokens: int = MAX_TOKENS
    max_batch: int | None = None
    max_position: int | None = None
    max_slots: int | None = None
    empty: bool = True  # calls with no tokens
    int32_positions: bool = False
    module: bool = False  # such as a torch.nn.Module, which a model would cast
    # These four are its framework's.
    modes: frozenset[Mode] = frozenset(Mode)
    has_strides: bool = True
    compiler: str = "torch.compile"
    usually_compiled: bool = False
    meta_init: str | None = None  # the method that refills a module built on the meta device

    def __post_init__(self) -> None:
        dtypes = map(dtype_name, _several("dtypes", self.dtypes))
        scalings = (one_of("scaling", s, SCALINGS) for s in _several("scalings", self.scalings))
        settle(self, dtypes=tuple(dict.fromkeys(dtypes)), scalings=tuple(dict.fromkeys(scalings)))
        for name, choices in CONVENTIONS.items():
            one_of(name, getattr(self, name), choices)
        if self.axes is not None:
            check_kind(self.axes)
        for name in (
            "partial",
            "xpos",
            "alibi",
            "causal",
            "backward",
            "converted_weights",
            "empty",
            "int32_positions",
        ):
            flag(name, getattr(self, name))
        self._settle_limits()

    def _settle_limits(self) -> None:
        if not isinstance(self.contiguous, bool):
            names = _several("contiguous", self.contiguous)
            settle(self, contiguous=tuple(one_of("parameter", n, PARAMETERS) for n in names))
        if self.head_dims is not None:
            given = [self.head_dims] if isinstance(self.head_dims, int) else self.head_dims
            widths = {whole("head_dims", w, 2, MAX_WIDTH) for w in _several("head_dims", given)}
            if odd := [width for width in widths if width % 2]:
                raise InputError(f"head_dims must be even, and {odd[0]} is odd")
            settle(self, head_dims=tuple(sorted(widths)))
        settle(self, max_tokens=whole("max_tokens", self.max_tokens, high=MAX_POSITION - 1))
        for name in ("max_batch", "max_position"):
            if getattr(self, name) is not None:
                settle(self, **{name: whole(name, getattr(self, name))})
        if self.max_slots is not None:
            settle(self, max_slots=whole("max_slots", self.max_slots, FEWEST_SLOTS))

    def limits(self, signature: Signature) -> Limits:
        dense = set(signature.tensors if self.contiguous is True else self.contiguous or ())
        dense |= set(() if self.has_strides else signature.tensors)
        if dense & {"cos", "sin"}:  # which are one table
            dense |= {"cos", "sin"}
        sizes = self.max_tokens, self.max_batch, self.max_position
        widths, step = self.head_dims, signature.width_step
        if widths is None and step > 1:
            widths = tuple(sorted({step, 2 * step, *(w for w in _WIDTHS if w % step == 0)}))
        return Limits(widths, *sizes, frozenset(dense), self.max_slots)

    @property
    def declared_limits(self) -> dict[str, object]:
        given = {name: getattr(self, name) for name in LIMITS}
        return {name: v for name, v in given.items() if v != getattr(Capabilities, name)}

    @property
    def conventions(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in CONVENTIONS}

    def check_against(self, signature: Signature) -> None:
        if problem := next(self._problems(signature), None):
            raise InputError(problem)

    def _problems(self, signature: Signature) -> Iterator[str]:
        scope = signature.scope
        if self.xpos and signature.takes("x"):
            yield "xPos treats q and k apart, so the kernel must take both"
        for name in ("axes", "xpos", "alibi", "causal", "backward", "output"):
            value = getattr(self, name)
            if value != getattr(Capabilities, name) and name not in scope.options:
                allowing = scopes_allowing(name)
                yield f"{name}={value!r} is for {allowing}, and this kernel's is {scope.name}"
        for name in sorted(self.limits(signature).contiguous - set(signature.tensors)):
            yield f"contiguous names {name}, and the tensors are {', '.join(signature.tensors)}"
        for stage in signature.stages:
            if self.backward and not stage.has_gradients:
                yield f"backward=True claims gradients, and a {stage.name} has none"
            for width in self.head_dims or ():
                if width % (step := stage.width_step()):
                    yield f"head_dims has {width}, and this {stage.name} needs multiples of {step}"
        if self.max_slots and not signature.caches:
            yield "max_slots is for a kernel that takes k_cache and slots"
        if self.axes and signature.consecutive and not signature.takes("grid"):
            yield "several axes need `positions` or `grid`"
        if signature.takes("grid") and not self.axes:
            yield "a grid needs several axes: declare `axes`, and use a model that has them"
        if signature.full_table and self.output != "same":
            yield 'with table="full" a channel is written where it was read'
        if self.partial and not scope.has_tokens and not signature.takes(*SETTINGS):
            yield "a partial permutation needs `rope` or `config` for the rotated width"
        if self.meta_init and not (self.module and Mode.META in self.modes):
            yield "meta_init is for a subclass of torch.nn.Module"


def _several(name: str, value: object) -> tuple[object, ...]:
    values = (value,) if isinstance(value, str) else listed(name, value)
    if not values:
        raise InputError(f"{name} is empty")
    return values
