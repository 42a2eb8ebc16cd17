"""`Conditions`: what a call involves besides its values. A file of vectors carries none of it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ropespec.spec.call.parameters import DATA
from ropespec.spec.call.strides import Strides


class Mode(StrEnum):
    PLAIN = "plain"
    AUTOCAST = "autocast"
    EVAL = "eval"  # after a module's eval(), and with gradients off unless they are asked for
    INFERENCE = "inference"
    COMPILED = "compiled"
    TF32 = "tf32"  # matrix products may use TF32
    CAST = "cast"  # a module that returns a table was cast to 16 bits with its model
    META = "meta"  # a module was built on the meta device, and then refilled
    OVERWRITTEN = "overwritten"  # positions and tables are the last call's, with new values


@dataclass(frozen=True)
class Conditions:
    strides: Strides = Strides.CONTIGUOUS  # of the data
    mode: Mode = Mode.PLAIN
    gradient: Strides | None = None  # of what is sent back into each result, if anything is
    frozen: tuple[str, ...] = ()  # data that asks for no gradient
    retained: bool = False  # the graph is kept, and its second backward pass is judged
    index_dtype: str = "int64"
    # One position lies outside the table. The spec leaves the result open.
    stray: Literal["before", "after"] | None = None
    others: tuple[tuple[str, Strides], ...] = ()  # tensors with strides of their own

    def strides_of(self, name: str) -> Strides:
        usual = self.strides if name in DATA else Strides.CONTIGUOUS
        return dict(self.others).get(name, usual)

    def is_strided(self, name: str) -> bool:
        return self.strides_of(name) != Strides.CONTIGUOUS
