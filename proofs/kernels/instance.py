"""`Instance`: one way of calling a kernel, and the tensors that it is then given."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from ropespec.proofs.kernels.evidence import Suspect
from ropespec.proofs.kernels.polynomial import ZERO, Poly, poly
from ropespec.proofs.reading import Spec
from ropespec.spec.channels import TABLE_FORMS, columns
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import r

INDICES = ("positions", "offsets", "cu_seqlens")
# What a sliced tensor leaves out before each head's channels. Other axes lose one entry.
_MARGIN = 8


@dataclass(frozen=True)
class Instance:
    """The sizes are B rows of S tokens, and P rows of a cache. Packed, S counts every token."""

    rope: Rope
    heads: tuple[tuple[str, int], ...]  # for each tensor of data
    others: tuple[str, ...]  # the names of its tables and indices
    layout: str
    table: str
    dtype: str
    table_dtype: str | None = None
    index_dtype: str = "int64"
    memory: str = "contiguous"  # or transposed, head-major, fused, sliced
    gradient: bool = False
    inplace: bool = False
    shared_table: bool = False
    shared_key: bool = False
    sizes: tuple[tuple[str, int], ...] = ()  # none, for all sizes
    tuning: int | None = None  # which of an autotuner's configs, in a counterexample

    @property
    def data(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.heads)

    @property
    def packed(self) -> bool:
        return self.layout == "thd"

    @property
    def whole_cache(self) -> bool:
        return "positions" in self.others or "offsets" in self.others

    @property
    def size_names(self) -> tuple[str, ...]:
        rows = not self.packed or "cu_seqlens" in self.others
        return ("B",) * rows + ("S",) + ("P",) * self.whole_cache

    def rope_of(self, name: str) -> Rope:
        narrow = self.shared_key and name == "k"
        return replace(self.rope, head_dim=self.rope.rotary_dim) if narrow else self.rope

    @property
    def geometry(self) -> str:
        rope = self.rope
        rotated = f" ({rope.rotary_dim} rotated)" * (rope.rotary_dim < rope.head_dim)
        counts = "+".join(str(n) for _, n in self.heads)
        return f"{counts} head{'s' * (counts != '1')} of {rope.head_dim}{rotated}"

    @property
    def strides(self) -> str:
        """The memory layout, in the words of kernel authors."""
        if self.memory in ("fused", "sliced", "head-major") or self.layout == "sbhd":
            return self.memory
        major = "head" if (self.layout == "bhsd") == (self.memory == "contiguous") else "token"
        return f"{self.memory} ({major}-major)"

    @property
    def passes(self) -> str:
        return "forward and backward" if self.gradient else "forward"

    @property
    def manner(self) -> str:
        extras = ["int32 positions"] * (self.index_dtype == "int32") + [self.passes]
        extras += [f"the autotuner's configs[{self.tuning}]"] * (self.tuning is not None)
        return ", ".join([self.strides, self.dtype, *extras])


@dataclass(frozen=True)
class Operand:
    """A tensor, as a box inside a dense block of memory."""

    dtype: torch.dtype
    shape: tuple[Poly, ...]
    extents: tuple[Poly, ...]  # of the block, along the tensor's own axes
    starts: tuple[Poly, ...]
    order: tuple[int, ...]  # the axes, from the widest stride to the narrowest

    @staticmethod
    def dense(dtype: torch.dtype, shape: tuple[Poly, ...]) -> "Operand":
        return Operand(dtype, shape, shape, (ZERO,) * len(shape), tuple(range(len(shape))))

    def carve(self, size: Callable[[Poly], Any]) -> torch.Tensor:
        """An uninitialised tensor with these strides."""
        block = torch.empty([size(self.extents[axis]) for axis in self.order], dtype=self.dtype)
        strides = [block.stride(self.order.index(axis)) for axis in range(len(self.order))]
        offset = sum(size(start) * step for start, step in zip(self.starts, strides, strict=True))
        return block.as_strided([size(n) for n in self.shape], strides, offset).detach()


def operands(instance: Instance, sizes: Mapping[str, Poly]) -> dict[str, Operand]:
    """Every argument, and under `grad_q` and so on what is sent back into each result."""
    found = {name: _data(instance, name, sizes) for name in instance.data}
    if instance.gradient:
        found |= {f"grad_{name}": found[name] for name in instance.data}
    rope = instance.rope
    rows = poly(1) if instance.shared_table else sizes.get("B", poly(1))
    tokens = (sizes["S"],) if instance.packed else (rows, sizes["S"])
    axes = (poly(len(rope.axes.pairs(rope.rotary_dim))),) if rope.axes else ()
    indices = {
        "positions": (instance.index_dtype, (*axes, *tokens)),
        "offsets": (instance.index_dtype, (rows,)),
        "cu_seqlens": ("int32", (rows + 1,)),
    }
    formed = int(Spec((TABLE_FORMS[instance.table],))(columns, {r: rope.rotary_dim}))
    for name in instance.others:
        fixed = {"freqs_cis": "complex64", "angles": "float32"}.get(name)
        width = poly(rope.rotary_dim if name == "cos_sin" else formed)
        dtype, shape = indices.get(name) or (
            fixed or instance.table_dtype or instance.dtype,
            (sizes["P"], width) if instance.whole_cache else (*tokens, width),
        )
        found[name] = Operand.dense(getattr(torch, dtype), shape)
    return found


def _data(instance: Instance, name: str, sizes: Mapping[str, Poly]) -> Operand:
    layout, heads = instance.layout, dict(instance.heads)
    size = {"h": poly(heads[name]), "d": poly(instance.rope_of(name).head_dim)}
    size |= {"b": sizes.get("B", poly(1)), "s": sizes["S"], "t": sizes["S"]}
    start, extent, order = dict.fromkeys(layout, ZERO), dict(size), layout
    if instance.memory == "transposed":
        order = layout[:-3] + layout[-2] + layout[-3] + "d"
    elif instance.memory == "head-major":
        order = "bhsd"
    elif instance.memory == "fused":  # each token's heads side by side, and one more
        order = layout.replace("hs", "sh")
        start["h"] = poly(heads["q"] if name == "k" else 0)
        extent["h"] = poly(sum(heads.values()) + 1)
    elif instance.memory == "sliced":
        start = {axis: poly(_MARGIN if axis == "d" else 1) for axis in layout}
        extent = {axis: size[axis] + start[axis] for axis in layout}
    shape, extents, starts = (tuple(by[axis] for axis in layout) for by in (size, extent, start))
    dtype = getattr(torch, instance.dtype)
    return Operand(dtype, shape, extents, starts, tuple(map(layout.index, order)))


@dataclass(frozen=True)
class Bound:
    """A kernel that is ready to be called with tensors by name."""

    function: Callable[..., Any]
    keywords: Mapping[str, Any] = field(default_factory=dict)  # rope or config


class Subject(Protocol):
    """What the prover needs from the harness, which it may not import."""

    @property
    def declines(self) -> type[Exception]: ...

    def bind(self, instance: Instance) -> Bound: ...

    def surroundings(self) -> AbstractContextManager[object]:
        """Is entered round each call of a wrapper that was written for a GPU."""

    def confirm(self, suspect: Suspect) -> tuple[Suspect, str] | None:
        """The call that was really made and what went wrong in it, if anything did."""

    def disagreement(self, instance: Instance) -> str | None:
        """What goes wrong in a real call of an instance that is about to be called proved."""
