"""`Invocation`: one call of a kernel, in all but its values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Generic

from ropespec.spec.call.parameters import NORM_WEIGHTS, OF_KEYS, POSITIONS, PROJECTIONS
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.base import Extents, shape_of
from ropespec.spec.call.strides import Operand, Size, Strides, lay_out
from ropespec.spec.channels import TABLE_FORMS, columns
from ropespec.spec.rope import Rope
from ropespec.spec.rotation import r


@dataclass(frozen=True)
class Sizes(Generic[Size]):
    batch: Size  # rows, or packed sequences
    tokens: Size  # of one row, or of all packed sequences; for weights, the hidden width
    heads: int
    kv_heads: int
    cache_rows: Size | None = None  # of a whole cache
    key_tokens: Size | None = None  # where attention has cached keys
    # For the stages of a fused kernel.
    blocks: Size | int = 1  # of a KV cache
    block_size: int = 1
    latent: int | None = None  # the width of `v`, beside MLA's shared key
    cp_size: int = 1  # the ranks that share `tokens`


@dataclass(frozen=True)
class Invocation(Generic[Size]):
    signature: Signature
    rope: Rope
    sizes: Sizes[Size]
    dtype: str
    strides: Strides = Strides.CONTIGUOUS  # of the data
    gradient: Strides | None = None  # of what is sent back into each result, if anything is
    index_dtype: str = "int64"
    # Tensors with strides of their own. Otherwise all but the data is contiguous.
    others: tuple[tuple[str, Strides], ...] = ()
    numbers: tuple[tuple[str, float], ...] = ()  # what its stages are handed, such as eps

    def operands(self) -> dict[str, Operand[Size]]:
        """Every tensor that the kernel takes, by the name of its parameter."""
        signature = self.signature
        operands: dict[str, Operand[Size]] = {}
        strides = dict.fromkeys(signature.data, self.strides) | dict(self.others)
        for name in signature.tensors:
            if stage := signature.owner_of(name):
                dtype = signature.dtype_of(name, self.dtype, self.index_dtype)
                kind = strides.pop(name, Strides.CONTIGUOUS)
                operands[name] = stage.operand(name, replace(self.extents, dtype=dtype), kind)
        for kind in dict.fromkeys(strides.values()):
            operands |= self._data(kind, [n for n in signature.data if strides.get(n) == kind])
        for name in signature.tensors:
            if name not in operands:
                dtype = signature.dtype_of(name, self.dtype, self.index_dtype)
                kind, shapes = strides.get(name, Strides.CONTIGUOUS), {name: self._shape(name)}
                operands |= lay_out(dtype, shapes, signature.table_axes, kind)
        return {name: operands[name] for name in signature.tensors}

    def upstream(self) -> dict[str, Operand[Size]]:
        """The gradient that is sent back into each result, by the result's name."""
        if not self.gradient:
            return {}
        # Each result has the shape of the data in its place: attention's has the query's.
        names = dict(zip(self.signature.unpacked, self.signature.results, strict=False))
        return {names[name]: each for name, each in self._data(self.gradient, names).items()}

    def constants(self) -> dict[str, Any]:
        """What the parameters that are not tensors receive."""
        return {
            "rope": self.rope,
            "config": self.rope.to_config(),
            "heads": self.sizes.heads,
            "kv_heads": self.heads_of("k"),
            **dict(self.numbers),
        }

    def results_in(self, returned: Any, arguments: Mapping[str, Any]) -> list[Any]:
        """A call's results, and then its caches. A kernel may return new ones in their place."""
        signature = self.signature
        results = signature.results_in(returned, arguments)
        caches = [arguments[name] for name in signature.caches]
        last = results[max(len(results) - len(caches), 0) :]
        if list(map(shape_of, last)) == list(map(shape_of, caches)):
            results, caches = results[: len(results) - len(caches)], last
        for stage in signature.stages:
            results = stage.read(signature, results, arguments, self.extents)
        return results + caches

    @cached_property
    def extents(self) -> Extents:
        signature, sizes, tokens = self.signature, self.sizes, self._share_of("q")
        return Extents(
            self.dtype,
            signature.layout,
            (tokens,) if signature.packed else (sizes.batch, tokens),
            {name: self.heads_of(name) for name in signature.unpacked},
            {name: self._width_of(name) for name in signature.unpacked},
            sizes.blocks,
            sizes.block_size,
        )

    def heads_of(self, name: str) -> int:
        if name not in OF_KEYS:
            return self.sizes.heads
        return 1 if self.signature.shared_key else self.sizes.kv_heads

    def _tokens_of(self, name: str) -> Size:
        cached = self.sizes.key_tokens
        return cached if name in OF_KEYS and cached is not None else self.sizes.tokens

    def _share_of(self, name: str) -> Size:
        """The tokens that the data holds."""
        tokens: Any = self._tokens_of(name)
        share: Size = tokens if self.sizes.cp_size == 1 else tokens // self.sizes.cp_size
        return share

    def _width_of(self, name: str) -> int:
        latent = self.sizes.latent if name == "v" else None
        return latent or self.signature.rope_of(name, self.rope).head_dim

    def _data(self, strides: Strides, names: Iterable[str]) -> dict[str, Operand[Size]]:
        signature, shapes = self.signature, {}
        for name in names:
            tokens, width = self._share_of(name), self._width_of(name)
            size = {"b": self.sizes.batch, "s": tokens, "t": tokens}
            size_of: dict[str, Any] = {**size, "h": self.heads_of(name), "d": width}
            shapes[name] = [size_of[letter] for letter in signature.layout]
        return lay_out(self.dtype, shapes, signature.layout, strides) if shapes else {}

    def _shape(self, name: str) -> tuple[Any, ...]:
        signature, rope = self.signature, self.rope
        rows: Any = 1 if signature.shared_table else self.sizes.batch
        tokens = (self._tokens_of(name),) if signature.packed else (rows, self._tokens_of(name))
        if name in signature.permuted:
            channels = rope.head_dim * (1 if name in NORM_WEIGHTS else self.heads_of(name))
            return (channels, self.sizes.tokens) if name in PROJECTIONS else (channels,)
        if name in POSITIONS:
            return (len(rope.axes.pairs(rope.rotary_dim)), *tokens) if rope.axes else tokens
        if name == "grid" and rope.axes:
            return (rows, len(rope.axes.pairs(rope.rotary_dim)))
        if name == "offsets":
            return (rows,)
        if name == "cu_seqlens":
            return (rows + 1,)
        whole = name == "cos_sin" or signature.full_table
        width = rope.rotary_dim if whole else _columns(signature.table, rope.rotary_dim)
        return (self.sizes.cache_rows, width) if signature.whole_cache else (*tokens, width)


@cache
def _columns(form: str, rotary_dim: int) -> int:
    return int(TABLE_FORMS[form].defines[columns].subs(r, rotary_dim))
