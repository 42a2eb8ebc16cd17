"""The norm of q and k, before the rotation or after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ropespec.spec.call.parameters import BIAS_OF, WEIGHT_OF
from ropespec.spec.call.stages.base import Declaration, Extents, Stage
from ropespec.spec.call.strides import Operand, Strides, dense
from ropespec.spec.precision import FLOAT32, dtype_name
from ropespec.spec.qk_norm import QkNorm
from ropespec.spec.validation import flag, listed, number, one_of, settle

_DATA_OF = {name: data for each in (WEIGHT_OF, BIAS_OF) for data, name in each.items()}


@dataclass(frozen=True)
class Norm(Stage):
    norm: str = "rms"
    norm_order: str = "before"
    norm_eps: float | None = None  # for a kernel that has its own, or serves only one
    norm_of: tuple[str, ...] | None = None  # the data that is normalised, unless all has weights
    weight_dtype: str | None = None
    frozen_weights: bool = False  # its backward pass is for the data alone, as under LoRA

    name = "norm"
    parameters = (*_DATA_OF, "eps")
    needs = "has a norm: take its weight, and eps"

    def __post_init__(self) -> None:
        QkNorm(self.norm, self.norm_order)
        flag("frozen_weights", self.frozen_weights)
        if self.norm_eps is not None:
            settle(self, norm_eps=number("norm_eps", self.norm_eps, high=1))
        if self.norm_of is not None:
            given = (self.norm_of,) if isinstance(self.norm_of, str) else self.norm_of
            names = (one_of("norm_of", name, WEIGHT_OF) for name in listed("norm_of", given))
            settle(self, norm_of=tuple(sorted(set(names))))
        if self.weight_dtype is not None:
            settle(self, weight_dtype=dtype_name(self.weight_dtype))

    @classmethod
    def is_selected(cls, taken: frozenset[str], options: Any) -> bool:
        return super().is_selected(taken, options) or options.get("norm_eps") is not None

    @property
    def rule(self) -> QkNorm:
        return QkNorm(self.norm, self.norm_order)

    @property
    def weights(self) -> dict[str, str]:
        """The weights and biases that the kernel takes, and the data that each is for."""
        return {name: data for name, data in _DATA_OF.items() if self.takes(name)}

    def applies_to(self, data: str) -> bool:
        return data in (self.norm_of or WEIGHT_OF)

    def problems(self, call: Declaration) -> Iterator[str]:
        for name, data in self.weights.items():
            if data not in call.rotated:
                wanted = " and ".join(WEIGHT_OF[each] for each in call.rotated)
                yield f"{name} is for {data}: beside {' and '.join(call.rotated)}, take {wanted}"
            if not self.applies_to(data):
                yield f"{name} is for {data}, which norm_of leaves out"
            if name == BIAS_OF[data] and self.norm != "layer":
                yield f'{name} is for norm="layer"'
            if name == BIAS_OF[data] and not self.takes(WEIGHT_OF[data]):
                yield f"{name} needs {WEIGHT_OF[data]}"
        if self.norm_of is not None and not set(call.rotated) >= set(self.norm_of or [""]):
            yield f"norm_of must name some of {', '.join(call.rotated)}"
        if self.norm_of is None and not set(self.weights.values()) >= set(call.rotated):
            wanted = " and ".join(WEIGHT_OF[each] for each in call.rotated)
            yield f"a norm takes {wanted}: without them, name what is normalised in norm_of="
        if not self.takes("eps") and self.norm_eps is None:
            yield "a norm needs its eps: take `eps`, or state the kernel's own as norm_eps="
        if not self.weights and self.norm == "rms-offset":
            yield 'norm="rms-offset" multiplies by 1 + w, so the kernel must take a weight'
        if not self.weights and self.weight_dtype:
            yield "weight_dtype is for a kernel that takes a weight"
        if not self.weights and self.frozen_weights:
            yield "frozen_weights is for a kernel that takes a weight"
        if self.weight_dtype not in (None, FLOAT32.name):
            yield f"weights are in the data's dtype or in float32, and not in {self.weight_dtype}"

    def words(self) -> Iterator[str]:
        parts = [self.norm.replace("-", ""), *["after"] * (self.norm_order == "after")]
        for word, names in (("w", WEIGHT_OF), ("b", BIAS_OF)):
            data = "".join(each for each, name in names.items() if self.takes(name))
            parts += [word + data] if data else []
        parts += ["of" + "".join(self.norm_of)] if self.norm_of else []
        parts += [self.weight_dtype] if self.weight_dtype else []
        parts += ["frozen"] * self.frozen_weights
        parts += [f"eps{self.norm_eps:g}"] if self.norm_eps else []
        yield ".".join(parts)

    def operand(self, name: str, extents: Extents, strides: Strides) -> Operand[Any]:
        data = _DATA_OF[name]
        heads = extents.heads[data] if self.rule.all_heads else 1
        return dense(self.weight_dtype or extents.dtype, (heads * extents.widths[data],))
