"""`Stage`, and what a stage may ask of the call that it is part of."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol

from ropespec.spec.call.strides import Operand, Strides


class Declaration(Protocol):
    """A `Signature`."""

    @property
    def layout(self) -> str: ...
    @property
    def shared_key(self) -> bool: ...
    @property
    def unpacked(self) -> tuple[str, ...]: ...
    @property
    def rotated(self) -> tuple[str, ...]: ...
    @property
    def returned(self) -> tuple[str, ...]: ...
    @property
    def results(self) -> tuple[str, ...]: ...
    @property
    def cached(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class Extents:
    """The sizes of one call."""

    dtype: str  # of the data
    layout: str
    tokens: tuple[Any, ...]  # the shape of a tensor with one element for each token
    heads: Mapping[str, int]  # of each tensor of data
    widths: Mapping[str, int]  # of its heads
    blocks: Any  # of a cache
    block_size: int

    def shape_of(self, name: str, axes: str | None = None) -> tuple[Any, ...]:
        """Of a tensor of data, or of some of its axes."""
        size = {"b": self.tokens[0], "s": self.tokens[-1], "t": self.tokens[-1]}
        size |= {"h": self.heads[name], "d": self.widths[name]}
        return tuple(size[letter] for letter in axes or self.layout)


@dataclass(frozen=True)
class Stage:
    """Every field but the first is an option of `@ropespec.kernel`."""

    taken: frozenset[str]  # all of the kernel's parameters

    name: ClassVar[str]  # for reports
    parameters: ClassVar[tuple[str, ...]]  # any one of them selects it
    needs: ClassVar[str] = ""  # ends the sentence "this option is for a kernel that ..."
    has_gradients: ClassVar[bool] = True

    @classmethod
    def options(cls) -> tuple[str, ...]:
        return tuple(each.name for each in fields(cls)[1:])

    @classmethod
    def is_selected(cls, taken: frozenset[str], options: Mapping[str, Any]) -> bool:
        return not taken.isdisjoint(cls.parameters)

    def takes(self, *names: str) -> bool:
        return not self.taken.isdisjoint(names)

    def among(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self.taken)

    def problems(self, call: Declaration) -> Iterator[str]:
        """Why the declaration makes no sense, if it does not."""
        yield from ()

    def words(self) -> Iterator[str]:
        """For the ids of cases. Stages that draw other inputs must have other words."""
        yield from ()

    def width_step(self) -> int:
        """Every head's width is a multiple of this."""
        return 1

    def operand(self, name: str, extents: Extents, strides: Strides) -> Operand[Any]:
        """One of its tensors."""
        raise NotImplementedError

    def read(
        self, call: Declaration, results: list[Any], arguments: Mapping[str, Any], extents: Extents
    ) -> list[Any]:
        """Brings what a kernel returned, in any form that the stage allows, into the usual one."""
        return results


def shape_of(result: object) -> tuple[int, ...] | None:
    """A kernel may have returned anything."""
    return tuple(result.shape) if hasattr(result, "shape") else None
