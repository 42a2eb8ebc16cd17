"""A model's RoPE from a GGUF file's keys and frequency factors, as llama.cpp gives them meaning."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ropespec.spec.axes import MRope
from ropespec.spec.checkpoints.gguf import GgufFile, read_gguf
from ropespec.spec.config.attention import MAX_HEADS
from ropespec.spec.config.model import GGUF, Layer, Model
from ropespec.spec.config.reading import ConfigValue
from ropespec.spec.fit import same_base_ropes, with_divisors
from ropespec.spec.frequencies import Floats, Frequencies, float32_error, frequencies, per_pair
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.scalings.yarn import Yarn, softmax_gain
from ropespec.spec.validation import (
    MAX_PARAMETER,
    MAX_WIDTH,
    InputError,
    flag,
    listed,
    number,
    one_of,
    whole,
)

_LOCAL, _GLOBAL = "sliding_attention", "full_attention"
_YARN_KEYS = {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": True}


@dataclass(frozen=True)
class Architecture:
    """One row of gguf_architectures.toml."""

    pairing: str = "half"
    mla: bool = False
    indexer: str | None = None  # its pairing
    sections: str | None = None  # the style of M-RoPE, which ggml pairs by halves
    # Sliding-window layers are never scaled, and have this base by default, or share the other.
    local_base: float | str | None = None
    halves_global_width: bool = False
    softmax_scale: float | None = None
    # With this many blocks, the softmax scale goes by embedding_length / head_count.
    scaled_by_embedding: int | None = None


@cache
def architectures() -> Mapping[str, Architecture | None]:
    """None for those without RoPE."""
    table = tomllib.loads(files(__package__).joinpath("gguf_architectures.toml").read_text("utf-8"))
    plain = {name: Architecture(key) for key in ("half", "interleaved") for name in table[key]}
    others = {name: Architecture(**row) for name, row in table["architectures"].items()}
    return {**dict.fromkeys(table["no_rope"]), **plain, **others}


def gguf_model(path: Path) -> Model:
    file = read_gguf(path)
    name = file.keys.get("general.architecture")
    if not isinstance(name, str):
        raise InputError("it has no general.architecture, so it is not a model")
    if name not in architectures():
        raise InputError(f"the GGUF architecture {name} is not supported: its RoPE is not known")
    kind = architectures()[name]
    if kind is None or not _rotates(name, file.keys):
        raise InputError(f"this model, of the GGUF architecture {name}, has no RoPE")
    assumptions: list[str] = []
    windowed = kind.local_base and file.keys.get(f"{name}.attention.sliding_window")
    layers = tuple(
        _GgufReading(file, name, kind, layer_type, assumptions).layer()
        for layer_type in ((_GLOBAL, _LOCAL) if windowed else (None,))
    )
    indexer = _GgufReading(file, name, kind, None, assumptions).indexer(layers[0])
    parts = {"indexer": Model("indexer", (indexer,), format=GGUF)} if indexer else {}
    lists = (file.keys.get(f"{name}.attention.{key}_pattern") for key in ("rope", "sliding_window"))
    rotating, local = (found if isinstance(found, list) else [] for found in lists)
    return Model(
        name,
        layers,
        tuple(assumptions),
        parts=parts,
        format=GGUF,
        rotating=tuple(map(bool, rotating)),
        layer_types=tuple(_LOCAL if is_local else _GLOBAL for is_local in local if windowed),
    )


def _rotates(name: str, keys: Mapping[str, Any]) -> bool:
    if name == "baichuan":  # whose 13B model has ALiBi
        return keys.get("baichuan.block_count") != 40
    return not name.startswith("granite") or keys.get(f"{name}.rope.scaling.finetuned") is not False


@dataclass(frozen=True)
class _GgufReading:
    """Of one layer type. Keys are named without their first part, the architecture."""

    file: GgufFile
    name: str
    kind: Architecture
    layer_type: str | None
    assumptions: list[str]
    origins: dict[str, str] = field(default_factory=dict)

    def _find(self, *keys: str) -> ConfigValue | None:
        """The first of these keys that is there. Sliding-window layers may have their own."""
        suffixes = ("_swa", "") if self.layer_type == _LOCAL else ("",)
        names = (f"{self.name}.{key}{suffix}" for key in keys for suffix in suffixes)
        return next((ConfigValue(self.file.keys[n], n) for n in names if n in self.file.keys), None)

    def _whole(self, parameter: str, *keys: str, high: int = 2**31) -> int | None:
        if not (entry := self._find(*keys)):
            return None
        self.origins[parameter] = entry.origin
        return whole(entry.origin, entry.value, 1, high)

    def _number(self, parameter: str, *keys: str) -> float | None:
        """llama.cpp takes 0 for absent."""
        entry = self._find(*keys)
        if entry is None or entry.value == 0:
            return None
        self.origins[parameter] = entry.origin
        return number(entry.origin, entry.value)

    def layer(self) -> Layer:
        heads = self._heads("heads", "attention.head_count")
        kv_heads = self._heads("kv_heads", "attention.head_count_kv")
        if self.kind.mla or not self._find("attention.head_count_kv"):
            kv_heads, self.origins["kv_heads"] = heads, self.origins.get("heads", "default")
        if not heads or not kv_heads or heads % kv_heads:
            kv_heads = None
        rope = self._unscaled(heads)
        if self.layer_type != _LOCAL:
            rope = self._scaled(rope)
        scale = self._softmax_scale(rope, heads)
        if scale and math.isclose(scale, rope.head_dim**-0.5):
            scale = None
        return Layer(self.layer_type, rope, self.origins, self.kind.mla, heads, kv_heads, scale)

    def indexer(self, attention: Layer) -> Layer | None:
        self.origins.update(attention.origins)
        width = self._whole("head_dim", "attention.indexer.key_length")
        if not width or not self.kind.indexer:
            return None
        rope = replace(attention.rope, head_dim=width, pairing=self.kind.indexer, window="leading")
        heads = self._whole("heads", "attention.indexer.head_count", high=MAX_HEADS)
        return Layer(None, rope, self.origins, heads=heads, kv_heads=heads and 1)

    def _heads(self, parameter: str, key: str) -> int | None:
        """A list goes by layer, and has 0 for a layer without attention."""
        entry, pattern = self._find(key), self._find("attention.sliding_window_pattern")
        if not entry or not isinstance(entry.value, list):
            return self._whole(parameter, key, high=MAX_HEADS)
        counts = entry.value
        if self.layer_type and pattern and isinstance(pattern.value, list):
            local = self.layer_type == _LOCAL
            counts = [
                n for n, is_local in zip(counts, pattern.value, strict=False) if is_local == local
            ]
        self.origins[parameter] = entry.origin
        distinct = set(counts) - {0}
        return whole(entry.origin, distinct.pop(), 1, MAX_HEADS) if len(distinct) == 1 else None

    def _unscaled(self, heads: int | None) -> Rope:
        head_dim = self._whole("head_dim", "attention.key_length_mla", "attention.key_length")
        if head_dim is None:
            embedding = self._whole("head_dim", "embedding_length")
            if not embedding or not heads:
                raise InputError(
                    f"it needs {self.name}.attention.key_length, or embedding_length and head_count"
                )
            head_dim = embedding // heads
            self.origins["head_dim"] += f" / {self.origins['heads']}"
        self.origins["rotary_dim"] = self.origins["head_dim"]
        rotary_dim = self._whole("rotary_dim", "rope.dimension_count", high=MAX_WIDTH) or head_dim
        if self.kind.halves_global_width and self.layer_type != _LOCAL:
            rotary_dim //= 2
            self.origins["rotary_dim"] += " / 2"
        axes = self._axes()
        self.origins.update(dict.fromkeys(["pairing", "window"], f"architecture {self.name}"))
        return Rope(
            head_dim,
            self._base(),
            "half" if axes else self.kind.pairing,
            rotary_dim=rotary_dim,
            max_position_embeddings=self._whole("max_position_embeddings", "context_length"),
            window="trailing" if self.kind.mla else "leading",
            axes=axes,
        )

    def _base(self) -> float:
        key, usual = "rope.freq_base", 10000.0
        if self.layer_type == _LOCAL and isinstance(self.kind.local_base, int | float):
            key, usual = "rope.freq_base_swa", self.kind.local_base
        if (base := self._number("base", key)) is None:
            self.assumptions.append(
                f"{self.name}.{key} is not given, so llama.cpp's default, {usual:g}, was used."
            )
        return base or usual

    def _axes(self) -> MRope | None:
        entry, order = self._find("rope.dimension_sections"), self._find("rope.section_order")
        if not entry or not self.kind.sections:
            return None
        if order and order.value != "tyxz":
            raise InputError(f"{order} is not supported: the axes must be in their usual order")
        sections = [whole(entry.origin, size, 0) for size in listed(entry.origin, entry.value)]
        while sections and not sections[-1]:  # the list is padded to four
            sections.pop()
        self.origins["axes"] = entry.origin
        return MRope(tuple(sections), self.kind.sections == "interleaved") if sections else None

    def _scaled(self, rope: Rope) -> Rope:
        """ggml multiplies together a factor, a divisor for each pair and an amplitude."""
        typed = self._find("rope.scaling.type")
        types = ("none", "linear", "yarn", "longrope")
        rope_type = one_of(typed.origin, typed.value, types) if typed else "linear"
        factor = self._number("factor", "rope.scaling.factor", "rope.scale_linear") or 1.0
        factor = 1.0 if rope_type == "none" else factor
        amplitude = self._number("attention_factor", "rope.scaling.attn_factor") or 1.0
        original = self._whole(
            "original_max_position_embeddings",
            "rope.scaling.original_context_length",
            "context_length",
        )
        fixed, short, long = (
            self._divisors(name, rope)
            for name in ("rope_freqs", "rope_factors_short", "rope_factors_long")
        )
        self.origins["scaling"] = typed.origin if typed else self.origins.get("factor", "default")
        if rope_type == "yarn" and factor != 1:
            if any(divisors is not None for divisors in (fixed, short, long)):
                raise InputError("YaRN on top of a tensor of frequency factors is not supported")
            return self._yarn(rope, factor, original or rope.context("YaRN"), amplitude)
        if fixed is not None:
            return self._recognised(rope, fixed * factor, amplitude)
        if short is not None and long is not None:
            context = rope.context("LongRoPE")
            self.origins.update(
                scaling="rope_factors_long", factor="context_length over the original"
            )
            self.origins.update(short_factor="rope_factors_short", long_factor="rope_factors_long")
            self.assumptions.append(
                "llama.cpp chooses between the two lists of factors by the context that it is "
                "started with, and not by the length of a call."
            )
            original = original or context
            lists = tuple(short * factor), tuple(long * factor)
            return replace(rope, scaling=LongRope(*lists, original, context / original, amplitude))
        if short is not None or long is not None:
            raise InputError("rope_factors_short and rope_factors_long must be given together")
        if rope_type == "longrope" or (self.name == "phi3" and amplitude != 1):
            self.assumptions.append(
                "The keys tell of LongRoPE, but the file has no factors for it."
            )
        if amplitude != 1:
            return with_divisors(rope, np.full(rope.rotary_dim // 2, factor), amplitude)
        return rope if factor == 1 else replace(rope, scaling=Linear(factor))

    def _divisors(self, name: str, rope: Rope) -> Floats | None:
        tensor, pairs = self.file.tensors.get(f"{name}.weight"), rope.rotary_dim // 2
        if tensor is None:
            return None
        # A converter may write one for each pair of the head, of which ggml takes the first.
        if len(tensor.shape) != 1 or tensor.rows < pairs:
            raise InputError(f"{name} has the shape {list(tensor.shape)}, for {pairs} pairs")
        if not tensor.encoding or tensor.encoding.name != "F32":
            raise InputError(f"{name} must be F32")
        divisors = np.array([float(str(np.float32(x))) for x in tensor.read(range(pairs)).flat])
        if not ((divisors >= 1 / MAX_PARAMETER) & (divisors < math.inf)).all():
            raise InputError(f"damaged: every entry of {name} must be a positive number")
        return divisors

    def _recognised(self, rope: Rope, divisors: Floats, amplitude: float) -> Rope:
        """Converters write llama3's scaling, and Gemma 4's still pairs, as divisors."""
        stated = Frequencies(frequencies(rope).omega / divisors, amplitude)
        for proposal in same_base_ropes(rope, stated):
            theirs = frequencies(proposal)
            # A pair stands still if its divisor is huge: converters use 1e30.
            allowed = stated.omega * float32_error(proposal) + 1 / MAX_PARAMETER
            if (
                theirs.amplitude == amplitude
                and (abs(theirs.omega - stated.omega) <= allowed).all()
            ):
                break
        else:
            proposal = with_divisors(rope, divisors, amplitude)
            self.assumptions.append(
                "rope_freqs fits no named scaling, and is given as LongRoPE's lists."
            )
        self.origins.update(dict.fromkeys(["scaling", *vars(proposal.scaling)], "rope_freqs"))
        return proposal

    def _yarn(self, rope: Rope, factor: float, original: int, amplitude: float) -> Rope:
        stated: dict[str, Any] = {}
        for key, usual in _YARN_KEYS.items():
            if entry := self._find(f"rope.scaling.yarn_{key}"):
                check = flag if key == "truncate" else number
                stated[key], self.origins[key] = check(entry.origin, entry.value), entry.origin
                if entry.value != usual and (self.name != "mistral3" or key == "truncate"):
                    self.assumptions.append(f"{entry} was followed, although llama.cpp ignores it.")
        for key in ("attn_factor", "ext_factor"):
            if (entry := self._find(f"rope.scaling.yarn_{key}")) and entry.value != 1:
                self.assumptions.append(f"{entry} was ignored, as in llama.cpp.")
        reads_gain = self.kind.mla or self.name == "mistral3"
        if reads_gain and (
            gain := self._number("mscale_all_dim", "rope.scaling.yarn_log_multiplier")
        ):
            gain = float(f"{gain * 10:.7g}") if self.kind.mla else gain  # MLA's holds a tenth
            stated |= {"mscale": gain if self.name == "deepseek2" else 1.0, "mscale_all_dim": gain}
        yarn = Yarn(factor, original, **stated)
        if amplitude != 1:
            usual = frequencies(replace(rope, scaling=yarn)).amplitude
            yarn = replace(yarn, attention_factor=amplitude * usual)
        return replace(rope, scaling=yarn)

    def _softmax_scale(self, rope: Rope, heads: int | None) -> float | None:
        self.origins["softmax_scale"] = f"architecture {self.name}"
        if self.kind.mla and isinstance(rope.scaling, Yarn):
            # llama.cpp applies the amplitude to the softmax too, where that is not 1.
            gain = float(per_pair(softmax_gain, rope)[0]) * frequencies(rope).amplitude ** 2
            return gain / math.sqrt(rope.head_dim)
        blocks, embedding = self._find("block_count"), self._find("embedding_length")
        if blocks and embedding and heads and blocks.value == self.kind.scaled_by_embedding:
            return 1 / math.sqrt(whole(embedding.origin, embedding.value) / heads)
        return self.kind.softmax_scale or self._number("softmax_scale", "attention.scale")
