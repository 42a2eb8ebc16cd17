"""The write of each token's K and V to its slot of a paged cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from ropespec.spec.call.parameters import CACHES
from ropespec.spec.call.stages.base import Declaration, Extents, Stage
from ropespec.spec.call.strides import Operand, Strides, dense, lay_out
from ropespec.spec.rotation import d
from ropespec.spec.storage.addressing import page_size
from ropespec.spec.storage.cache import CACHE_LAYOUTS, pack, page_entry
from ropespec.spec.storage.layout import H
from ropespec.spec.validation import MAX_WIDTH, InputError, flag, listed, one_of, settle, whole

# The split layout keeps a head's channels together in runs of this many bytes.
_RUN_BYTES = 16
_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
_MOST_BLOCK_SIZE = 4096


@dataclass(frozen=True)
class CacheWrite(Stage):
    cache_layout: str = "paged"
    key: str = "returned"
    padding: bool = True  # slots of -1
    block_sizes: tuple[int, ...] | None = None  # the only ones that the kernel serves
    latent_dims: tuple[int, ...] | None = None  # the same, for the width of MLA's latent

    name = "cache write"
    parameters = (*CACHES, "slots")
    needs = "takes k_cache and slots"
    has_gradients = False

    def __post_init__(self) -> None:
        one_of("cache_layout", self.cache_layout, CACHE_LAYOUTS)
        one_of("key", self.key, ("returned", "cached"))
        flag("padding", self.padding)
        for name, most in (("block_sizes", _MOST_BLOCK_SIZE), ("latent_dims", MAX_WIDTH)):
            if (given := getattr(self, name)) is not None:
                sizes = listed(name, [given] if isinstance(given, int) else given)
                if not sizes:
                    raise InputError(f"{name} is empty")
                settle(self, **{name: tuple(sorted({whole(name, n, high=most) for n in sizes}))})

    @property
    def cached(self) -> dict[str, str]:
        """The cache that each tensor of data goes to, in the order of an entry's channels."""
        key = "x" if self.takes("x") else "k"
        if self.cache_layout == "mla":
            return {"v": "k_cache", key: "k_cache"}
        return {key: "k_cache"} | ({"v": "v_cache"} if self.takes("v_cache") else {})

    @property
    def entry_axis(self) -> int:
        """Of a cache. The first is the block, and the others run through heads and channels."""
        return CACHE_LAYOUTS[self.cache_layout].index.index(page_entry)

    @property
    def views(self) -> tuple[Strides, ...]:
        """The strided caches that a kernel must take, unless it declares `contiguous`."""
        return {
            "paged": (Strides.HEAD_MAJOR, Strides.ALTERNATE, Strides.SLICED),
            "split": (Strides.ALTERNATE,),
            "mla": (Strides.ALTERNATE, Strides.SLICED),
        }[self.cache_layout]

    def problems(self, call: Declaration) -> Iterator[str]:
        if not (self.takes("k_cache") and self.takes("slots")):
            yield "a cache write needs both k_cache and slots"
        if self.cache_layout == "mla":
            if not call.shared_key:
                yield 'cache_layout="mla" stores the one rotary key, so it needs shared_key=True'
            if self.takes("v_cache") or not self.takes("v"):
                yield 'cache_layout="mla" stores the latent `v` and the key in k_cache alone'
        elif self.takes("v_cache") and "v" not in call.unpacked:
            yield "v_cache stores v, so the kernel must take q, k and v, or qkv"
        elif self.takes("v") and not self.takes("v_cache"):
            yield "v is only stored, so the kernel must take v_cache"
        if self.cache_layout == "split" and call.shared_key:
            yield 'a shared key is cached in the layout "mla" or "paged", and not "split"'
        if self.latent_dims and not (call.shared_key and self.takes("v")):
            yield "latent_dims is for MLA's latent, which is `v` beside shared_key=True"

    def words(self) -> Iterator[str]:
        parts = [self.cache_layout, *["v"] * self.takes("v_cache")]
        parts += ["cachedkey"] * (self.key == "cached") + ["unpadded"] * (not self.padding)
        for word, sizes in (("block", self.block_sizes), ("latent", self.latent_dims)):
            parts += [word + "+".join(map(str, sizes))] if sizes else []
        yield ".".join(parts)

    def width_step(self) -> int:
        return _RUN_BYTES if self.cache_layout == "split" else 1

    def operand(self, name: str, extents: Extents, strides: Strides) -> Operand[Any]:
        """`extents.dtype` is the cache's own."""
        if name == "slots":
            return dense("int64", extents.tokens)
        held = [data for data, where in self.cached.items() if where == name]
        width = sum(extents.widths[data] for data in held)
        run = _RUN_BYTES // _BYTES.get(extents.dtype, 1) if name == "k_cache" else 1
        block = _block(self.cache_layout, extents.block_size, extents.heads[held[0]], width, run)
        if self.cache_layout == "split" and name == "v_cache":
            block = block[:-1]  # its runs are single channels
        # Blocks and their entries lie in memory as batch rows and their tokens do.
        return lay_out(extents.dtype, {name: (extents.blocks, *block)}, "bshd", strides)[name]


@cache
def _block(layout: str, block_size: int, heads: int, width: int, run: int) -> tuple[int, ...]:
    sizes = {page_size: block_size, H: heads, d: width, pack: run}
    return tuple(int(extent.subs(sizes)) for extent in CACHE_LAYOUTS[layout].shape[1:])
