"""`Capabilities`: which members of the family a kernel says that it supports."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.spec.call.parameters import SETTINGS
from ropespec.spec.call.scopes import scopes_allowing
from ropespec.spec.call.signature import Signature, dtype_name
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.validation import InputError, flag, listed, one_of, settle

AXES = ("mrope", "mrope-interleaved", "axial-2d", "axial-3d", "alternating")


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
    contiguous: bool = False  # only contiguous data
    empty: bool = True  # calls with no tokens
    int32_positions: bool = False
    module: bool = False  # such as a torch.nn.Module, which a model would cast
    meta_init: str | None = None  # the method that refills a module built on the meta device

    def __post_init__(self) -> None:
        dtypes = map(dtype_name, _several("dtypes", self.dtypes))
        scalings = (one_of("scaling", s, SCALINGS) for s in _several("scalings", self.scalings))
        settle(self, dtypes=tuple(dict.fromkeys(dtypes)), scalings=tuple(dict.fromkeys(scalings)))
        for name, choices in CONVENTIONS.items():
            one_of(name, getattr(self, name), choices)
        if self.axes is not None:
            one_of("axes", self.axes, AXES)
        for name in (
            "partial",
            "xpos",
            "alibi",
            "causal",
            "backward",
            "contiguous",
            "empty",
            "int32_positions",
        ):
            flag(name, getattr(self, name))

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
        if self.axes and signature.consecutive:
            yield "several axes need `positions`"
        if self.partial and not scope.has_tokens and not signature.takes(*SETTINGS):
            yield "a partial permutation needs `rope` or `config` for the rotated width"
        if self.meta_init and not self.module:
            yield "meta_init is for a subclass of torch.nn.Module"


def _several(name: str, value: object) -> tuple[object, ...]:
    values = (value,) if isinstance(value, str) else listed(name, value)
    if not values:
        raise InputError(f"{name} is empty")
    return values
