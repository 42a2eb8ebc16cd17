"""Results that are stored in fp8, under a scale that the kernel is handed or that it computes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ropespec.spec.call.parameters import SCALE_CACHES, SCALES
from ropespec.spec.call.stages.base import Declaration, Extents, Stage, shape_of
from ropespec.spec.call.strides import Operand, Strides, dense
from ropespec.spec.precision import FLOAT8, FLOAT32, Format, dtype_name
from ropespec.spec.quantisation import DynamicScale
from ropespec.spec.validation import MAX_WIDTH, flag, number, one_of, settle, whole

# The parameters that may hold the scale of each tensor of data.
_SCALES_OF = {
    "x": ("scale", "q_scale", "k_scale"),
    "q": ("q_scale",),
    "k": ("k_scale", "kv_scale"),
    "v": ("v_scale", "kv_scale"),
}
# The axes that computed scales have besides those of the tokens. The last of two counts groups.
_SCALE_AXES = {"static": "", "per-token": "", "per-head": "h", "per-group": "hd"}


@dataclass(frozen=True)
class Quantisation(Stage):
    cache_dtype: str | None = None
    out_dtype: str | None = None
    scales: str = "static"  # of each quantised tensor whose scale the kernel is not handed
    group_size: int | None = None
    power_of_two: bool = False
    min_amax: float | None = None
    fp8_max: float | None = None  # where it saturates, if not at the format's largest value

    name = "quantisation"
    parameters = (*SCALES, *SCALE_CACHES)
    needs = "has a quantised result: declare out_dtype or cache_dtype"
    has_gradients = False

    def __post_init__(self) -> None:
        for name in ("cache_dtype", "out_dtype"):
            if (dtype := getattr(self, name)) is not None:
                settle(self, **{name: dtype_name(dtype, name, FLOAT8)})
        one_of("scales", self.scales, _SCALE_AXES)
        flag("power_of_two", self.power_of_two)
        if self.group_size is not None:
            settle(self, group_size=whole("group_size", self.group_size, 2, MAX_WIDTH))
        if self.min_amax is not None:
            settle(self, min_amax=number("min_amax", self.min_amax, high=1))
        if self.fp8_max is not None:
            dtypes = filter(None, (self.cache_dtype, self.out_dtype))
            largest = min((FLOAT8[dtype].largest for dtype in dtypes), default=FLOAT32.largest)
            settle(self, fp8_max=number("fp8_max", self.fp8_max, 1, largest))

    @classmethod
    def is_selected(cls, taken: frozenset[str], options: Mapping[str, Any]) -> bool:
        stated = any(options.get(name) is not None for name in ("cache_dtype", "out_dtype"))
        return stated or super().is_selected(taken, options)

    @property
    def dynamic(self) -> DynamicScale | None:
        if self.scales == "static":
            return None
        group = self.group_size or self.scales.removeprefix("per-")
        return DynamicScale(group, self.min_amax, self.power_of_two)

    @property
    def scale_axes(self) -> str:
        return _SCALE_AXES[self.scales]

    def limit_of(self, format: Format) -> float:
        return self.fp8_max or format.largest

    def quantised(self, call: Declaration) -> tuple[str, ...]:
        """The data that is returned in fp8, or cached in it."""
        names = [*call.returned * bool(self.out_dtype), *(call.cached if self.cache_dtype else ())]
        return tuple(dict.fromkeys(names))

    def scale_of(self, data: str) -> str | None:
        """The parameter that holds it. A latent that is cached beside the key shares the key's."""
        shared = _SCALES_OF["k"] if data == "v" and not self.takes("v_cache") else ()
        return next(iter(self.among((*_SCALES_OF[data], *shared))), None)

    def computes_scale(self, data: str) -> bool:
        return self.scales != "static" and not self.scale_of(data)

    def returned_scales(self, call: Declaration) -> dict[str, str]:
        """The results that follow the data, and the data that each is for."""
        names = filter(self.computes_scale, call.returned if self.out_dtype else ())
        return {_SCALES_OF[data][0]: data for data in names}

    def cached_scales(self, call: Declaration) -> dict[str, str]:
        """The caches of scales, and the data that each is for."""
        names = filter(self.computes_scale, call.cached if self.cache_dtype else ())
        return {call.cached[data].replace("_", "_scale_"): data for data in names}

    def problems(self, call: Declaration) -> Iterator[str]:
        quantised = self.quantised(call)
        if self.cache_dtype and not call.cached:
            yield "cache_dtype is for a kernel that takes k_cache and slots"
        if self.out_dtype and not call.returned:
            yield "out_dtype is for a kernel that returns some of its data"
        for name in self.among(SCALES):
            if name not in map(self.scale_of, quantised):
                advice = "declare out_dtype or cache_dtype"
                if quantised:
                    advice = f"what is quantised is {' and '.join(quantised)}, by one scale each"
                yield f"{name} is the scale of no quantised result: {advice}"
        if self.scales == "static":
            yield from self._static_problems(call)
        else:
            yield from self._dynamic_problems(call)

    def _static_problems(self, call: Declaration) -> Iterator[str]:
        for name in ("group_size", "power_of_two", "min_amax", *SCALE_CACHES):
            if getattr(self, name, None) or self.takes(name):
                yield f'{name} is for scales that the kernel computes, such as scales="per-head"'
        stored = [data for data in call.cached if self.cache_dtype]
        if len({bool(self.scale_of(data)) for data in stored}) > 1:
            yield "K and V are both quantised: take k_scale and v_scale, or kv_scale for both"

    def _dynamic_problems(self, call: Declaration) -> Iterator[str]:
        wanted = tuple(self.cached_scales(call))
        if not any(map(self.computes_scale, self.quantised(call))):
            yield f"scales={self.scales!r} is for a quantised result that is handed no scale"
        if (self.scales == "per-group") != bool(self.group_size):
            yield 'scales="per-group" and group_size come together'
        if call.shared_key and (self.group_size or wanted):
            yield "beside shared_key, computed scales can be neither cached nor in groups"
        if wanted != self.among(SCALE_CACHES):
            yield f"the caches of computed scales must be: {' and '.join(wanted) or 'none'}"

    def words(self) -> Iterator[str]:
        dtypes = {"cache": self.cache_dtype, "out": self.out_dtype}
        parts = [where + dtype.removeprefix("float8") for where, dtype in dtypes.items() if dtype]
        if given := [name.removesuffix("_scale") for name in self.among(SCALES)]:
            parts.append("+".join(given))
        if self.scales != "static":
            parts += [f"{self.scales.replace('-', '')}{self.group_size or ''}"]
        parts += ["pow2"] * self.power_of_two
        numbers = {"min": self.min_amax, "max": self.fp8_max}
        yield ".".join([*parts, *(f"{word}{n:g}" for word, n in numbers.items() if n)])

    def width_step(self) -> int:
        return self.group_size or 1

    def operand(self, name: str, extents: Extents, strides: Strides) -> Operand[Any]:
        if name in SCALES:
            return dense(FLOAT32.name, (1,))
        data = "x" if self.takes("x") else name[0]
        size = {"h": extents.heads[data], "d": self._groups(extents.widths[data])}
        entry = [size[letter] for letter in self.scale_axes]
        return dense(FLOAT32.name, (extents.blocks, extents.block_size, *entry))

    def read(
        self, call: Declaration, results: list[Any], arguments: Mapping[str, Any], extents: Extents
    ) -> list[Any]:
        """Computed scales may leave out any axis of size 1."""
        wanted, results = self.returned_scales(call).values(), list(results)
        for at, data in enumerate(wanted, len(results) - len(wanted)):
            size = {"h": 1, "d": self._groups(extents.widths[data])}
            size["h"] = extents.heads[data] if self.scale_axes else 1
            full = zip(extents.layout, extents.shape_of(data), strict=True)
            shape = tuple(size.get(letter, extent) for letter, extent in full)
            got = shape_of(results[at]) if at >= 0 else None
            if got is not None and [n for n in got if n != 1] == [n for n in shape if n != 1]:
                results[at] = results[at].reshape(shape)
        return results

    def _groups(self, width: int) -> int:
        return width // (self.group_size or width)
