"""`Signature`: the parameters that a kernel takes, and the form in which it takes them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import lcm
from typing import Any, TypeVar

from ropespec.spec.call.parameters import (
    BIASES,
    CACHES,
    DATA,
    INDICES,
    NORM_WEIGHTS,
    NUMBERS,
    PLACES,
    PROJECTIONS,
    RANKS,
    SCALE_CACHES,
    SETTINGS,
    TABLE_KINDS,
    TABLES,
    TENSORS,
    WEIGHTS,
)
from ropespec.spec.call.scopes import Scope, scope_of, scopes_allowing
from ropespec.spec.call.stages import STAGE_OPTIONS, stages_of
from ropespec.spec.call.stages.base import Stage
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.stages.packing import PARTS
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.call.strides import Strides, views_of
from ropespec.spec.channels import TABLE_FORMS
from ropespec.spec.precision import FLOAT32, FORMATS, Format, dtype_name
from ropespec.spec.rope import Rope
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import InputError, flag, one_of, settle, whole

AnyStage = TypeVar("AnyStage", bound=Stage)


@dataclass(frozen=True)
class Signature:
    """Every field but the first and the last is an option of `@ropespec.kernel`."""

    parameters: frozenset[str]
    layout: str = "bhsd"
    table: str = "compact"
    table_dtype: str | None = None
    shared_table: bool = False
    shared_key: bool = False
    real_positions: bool = False
    inplace: bool = False
    merge: int = 1  # the side of the squares of a grid whose tokens lie together
    stages: tuple[Stage, ...] = ()

    @classmethod
    def options(cls) -> tuple[str, ...]:
        return (*(each.name for each in fields(cls)[1:-1]), *STAGE_OPTIONS)

    @classmethod
    def declared(cls, parameters: Iterable[str], **options: Any) -> "Signature":
        """With the stages that these parameters and options select."""
        taken = frozenset(parameters)
        own = {name: value for name, value in options.items() if name not in STAGE_OPTIONS}
        usual: dict[str, Any] = {"layout": "thd"} if "qkv" in taken else {}
        stated = {name: value for name, value in options.items() if value is not None}
        return cls(taken, **usual | own, stages=stages_of(taken, stated))

    def __post_init__(self) -> None:
        one_of("layout", self.layout, LAYOUTS)
        one_of("table", self.table, (*TABLE_FORMS, "full"))
        settle(self, merge=whole("merge", self.merge, high=16))
        if self.table_dtype is not None:
            settle(self, table_dtype=dtype_name(self.table_dtype))
        for name in ("shared_table", "shared_key", "real_positions", "inplace"):
            flag(name, getattr(self, name))
        if problem := next(self._problems(), None):
            raise InputError(problem)

    def takes(self, *names: str) -> bool:
        """Whether the kernel takes any of these."""
        return not self.parameters.isdisjoint(names)

    def among(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those of these that the kernel takes."""
        return tuple(name for name in names if name in self.parameters)

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.parameters)

    @cached_property
    def tensors(self) -> tuple[str, ...]:
        return self.among(TENSORS)

    @cached_property
    def data(self) -> tuple[str, ...]:
        return self.among(DATA)

    @cached_property
    def unpacked(self) -> tuple[str, ...]:
        """The data, with a packed projection as its parts."""
        return PARTS if self.takes("qkv") else self.data

    @cached_property
    def rotated(self) -> tuple[str, ...]:
        return tuple(name for name in self.unpacked if name != "v")

    @cached_property
    def returned(self) -> tuple[str, ...]:
        """The rotated data, but for a key that goes only to the cache."""
        cache = self.stage(CacheWrite)
        kept = cache.cached if cache and cache.key == "cached" else ()
        return tuple(name for name in self.rotated if name not in kept)

    @cached_property
    def cached(self) -> Mapping[str, str]:
        """The cache that each tensor of data is written to, if any."""
        cache = self.stage(CacheWrite)
        return cache.cached if cache else {}

    @cached_property
    def caches(self) -> tuple[str, ...]:
        return self.among((*CACHES, *SCALE_CACHES))

    @cached_property
    def permuted(self) -> tuple[str, ...]:
        """The weights that the kernel converts, as opposed to those that it multiplies by."""
        return () if self.scope.has_data else self.among(WEIGHTS)

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The V of a packed projection counts as one, since it must come through unchanged."""
        quantisation = self.stage(Quantisation)
        scales = quantisation.returned_scales(self) if quantisation else ()
        fused = (*self.returned, *["v"] * self.takes("qkv"), *scales)
        return self.permuted or self.scope.results or fused

    @cached_property
    def writable(self) -> tuple[str, ...]:
        """The arguments that a call may change."""
        data = [name for name in self.data if name != "v" or not self.cached]
        return (*data * self.inplace, *self.caches)

    @property
    def views(self) -> tuple[Strides, ...]:
        """The strided data that the kernel must take, unless it declares `contiguous`."""
        return (Strides.SLICED,) if self.takes("qkv") else views_of(self.layout)

    @property
    def width_step(self) -> int:
        return lcm(*(stage.width_step() for stage in self.stages))

    def stage(self, kind: type[AnyStage]) -> AnyStage | None:
        return next((stage for stage in self.stages if isinstance(stage, kind)), None)

    def owner_of(self, name: str) -> Stage | None:
        """The stage that a parameter belongs to."""
        return next((stage for stage in self.stages if name in stage.parameters), None)

    @property
    def table_kind(self) -> str | None:
        return next(iter(self.among(TABLE_KINDS)), None)

    @property
    def packed(self) -> bool:
        """Whether sequences lie end to end along one axis, with no batch axis."""
        return self.layout == "thd"

    @property
    def whole_cache(self) -> bool:
        """Whether the table has a row for every position, and the kernel looks its rows up."""
        return self.scope.given_table and self.takes("positions", "offsets", "grid")

    @property
    def full_table(self) -> bool:
        """Whether each channel has entries of its own, and not each pair."""
        return self.table == "full"

    @property
    def consecutive(self) -> bool:
        """Whether the kernel can only be told of positions that count up by one."""
        return self.takes("offsets") or self.from_zero

    @property
    def from_zero(self) -> bool:
        """Whether no position of a sequence is past its length."""
        told = self.takes("positions", "offsets", *TABLES)
        return self.takes("grid") or (self.takes("cu_seqlens", *RANKS) and not told)

    @property
    def table_axes(self) -> str:
        """The axes of a table that has one row for each token."""
        return "td" if self.packed else "bsd"

    def results_in(self, returned: Any, arguments: Mapping[str, Any]) -> list[Any]:
        """A call's results. A kernel that works in place may return nothing."""
        if returned is None and (self.inplace or not self.results) and self.scope.returns_rotated:
            return [arguments[name] for name in self.among((*self.returned, "qkv"))]
        return list(returned) if isinstance(returned, tuple | list) else [returned]

    def axes_of(self, name: str) -> str:
        """The axes of a tensor of data or of weights, or of a result."""
        if name in self.permuted:
            return "td" if name in PROJECTIONS else "t"
        return self.table_axes if name in TABLES else self.layout

    def rope_of(self, name: str, rope: Rope) -> Rope:
        """MLA's shared key has only the channels that rotate."""
        return replace(rope, head_dim=rope.rotary_dim) if self.shared_key and name == "k" else rope

    def table_format(self, dtype: str) -> Format:
        """Of a table's entries, beside data of this dtype."""
        return FLOAT32 if self.takes("freqs_cis", "angles") else FORMATS[self.table_dtype or dtype]

    def dtype_of(self, name: str, dtype: str, index_dtype: str) -> str:
        """Of any tensor, beside data of this dtype."""
        if name == "cu_seqlens":
            return "int32"
        if name in INDICES:
            return "float32" if self.real_positions else index_dtype
        if name == "freqs_cis":
            return "complex64"
        if name in CACHES and (quantisation := self.stage(Quantisation)):
            return quantisation.cache_dtype or dtype
        return self.table_format(dtype).name if name in TABLES else dtype

    def _problems(self) -> Iterator[str]:
        scope, takes = self.scope, self.takes
        pairs = ("cos", "sin"), PROJECTIONS, BIASES, *[NORM_WEIGHTS] * (not scope.has_stages)
        for one, other in pairs:
            if takes(one) != takes(other):
                yield f"{one} and {other} come together"
        if len(self.among(TABLE_KINDS)) > 1:
            yield f"take one table only, of {', '.join(TABLE_KINDS)}"
        if takes("qkv") and len(self.data) > 1:
            yield "qkv holds all the data, so take no other beside it"
        if takes("x") and takes("v") and self.cached:
            yield "beside v the data must be named q and k"
        if scope.has_data and (self.rotated if self.stages else self.data) not in scope.data:
            wanted = ", or ".join(" and ".join(names) for names in scope.data)
            yield f"in the {scope.name} scope the data must be named {wanted}"
        allowed = {*scope.others, *(name for names in scope.data for name in names)}
        allowed |= {name for stage in self.stages for name in stage.parameters}
        allowed |= {"v"} if self.stage(CacheWrite) else set()
        if strangers := [name for name in self.among((*TENSORS, *NUMBERS)) if name not in allowed]:
            yield f"the {scope.name} scope takes no {' or '.join(strangers)}"
        if scope.computes_table and not takes(*SETTINGS):
            yield "a kernel that is handed no table must take `rope` or `config`"
        if scope.computes_table and not takes(*PLACES, *RANKS):
            places = ", ".join(name for name in PLACES if name in scope.others)
            yield f"a kernel that is handed no table must take one of {places}"
        if not scope.has_tokens:  # the other options then have nothing to bear on
            return
        if takes("grid") and len(self.among(PLACES)) > 1:
            yield f"grid says where every token is, so take no {self.among(PLACES)[0]} beside it"
        if self.merge > 1 and not takes("grid"):
            yield "merge is for a kernel that takes `grid`"
        if self.full_table and not takes("cos"):
            yield 'table="full" is for a kernel that is handed cos and sin'
        if self.full_table and self.stages:
            yield f'table="full" is not tested together with a {self.stages[0].name}'
        if takes("grid") and takes(*RANKS):
            yield "context parallelism cuts up sequences, and not grids"
        if takes("cu_seqlens") and not self.packed:
            yield 'cu_seqlens needs layout="thd"'
        if self.packed and takes("offsets") and not takes("cu_seqlens"):
            yield 'offsets in layout "thd" need cu_seqlens'
        if self.shared_table and self.packed:
            yield 'layout "thd" has no batch rows to share a table'
        if self.shared_key and (self.data[:2] != ("q", "k") or scope.mixes_tokens):
            yield "shared_key is for a kernel that rotates q and k"
        for stage in self.stages:
            yield from stage.problems(self)
        if self.real_positions and ("real_positions" not in scope.options or self.consecutive):
            yield f"real_positions is for {scopes_allowing('real_positions')}, with `positions`"
