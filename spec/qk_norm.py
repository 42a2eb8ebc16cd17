"""The norm that many models apply to each query and key, next to the rotation, and its gradient."""

from dataclasses import dataclass

from sympy import Expr, sqrt

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer, real, sum_channels, sum_rows
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import H
from ropespec.spec.validation import one_of

z = real("z", "one channel of what is normalised or quantised")
norm_weight = real("norm_weight", "the norm's weight for that channel")
norm_bias = real("norm_bias", "a layer norm's bias for that channel")
norm_eps = real("norm_eps", "the norm's eps, above 0")
d_normed = real("d_normed", "the gradient of the norm's result")

n_normed = integer("n_normed", "the number of channels that are normalised together")
z_mean = real("z_mean", "what the norm subtracts from each channel")
centred = real("centred", "the channel after that")
radicand = real("radicand", "the mean square, with eps")
rms = real("rms", "its root")
rstd = real("rstd", "the reciprocal of that root")
unit = real("unit", "the normalised channel, before the weight")
norm_gain = real("norm_gain", "the factor that the weight stands for")
normed = real("normed", "one channel of the norm's result")
d_unit = real("d_unit", "the gradient of unit")
d_along = real("d_along", "the part of d_unit that lies along unit, and so changes nothing")
d_across = real("d_across", "the rest of d_unit")
d_centred = real("d_centred", "the gradient of centred")
d_z = real("d_z", "the gradient of z")
d_norm_weight = real("d_norm_weight", "the gradient of the norm's weight")
d_norm_bias = real("d_norm_bias", "the gradient of a layer norm's bias")


def mean(term: Expr) -> Expr:
    return sum_channels(term) / n_normed


RMS = Clause(
    "qk-norm.rms",
    "Each head is divided by the root of its mean square, with eps inside the root, and multiplied "
    "by a weight for each channel. The mean is over the whole head, and channels outside the "
    "rotated window are normalised too.",
    {
        n_normed: d,
        centred: z,
        radicand: mean(centred**2) + norm_eps,
        rms: sqrt(radicand),
        rstd: 1 / rms,
        unit: centred * rstd,
        norm_gain: norm_weight,
        normed: unit * norm_gain,
    },
)

OFFSET = Clause(
    "qk-norm.offset",
    "The weight is stored as its distance from 1, as in Gemma.",
    {norm_gain: 1 + norm_weight},
)

ALL_HEADS = Clause(
    "qk-norm.all-heads",
    "A token's heads are joined end to end and normalised as one, as in OLMo 2. Sums over "
    "channels then run over all of them.",
    {n_normed: H * d},
)

LAYER = Clause(
    "qk-norm.layer",
    "A layer norm subtracts the head's mean first, and adds a bias last.",
    {z_mean: mean(z), centred: z - z_mean, normed: unit * norm_gain + norm_bias},
)

NORM_GRADIENT = Clause(
    "qk-norm.gradient",
    "The norm ignores a head's length, so the data's gradient loses its part along the head. The "
    "weight's gradient is a sum over every token, and every head that shares the weight.",
    {
        d_unit: d_normed * norm_gain,
        d_along: mean(d_unit * unit),
        d_across: d_unit - unit * d_along,
        d_centred: d_across * rstd,
        d_z: d_centred,
        d_norm_weight: sum_rows(d_normed * unit),
    },
)

LAYER_GRADIENT = Clause(
    "qk-norm.layer-gradient",
    "A layer norm ignores a head's mean too, so the data's gradient loses its own.",
    {d_z: d_centred - mean(d_centred), d_norm_bias: sum_rows(d_normed)},
)

NORMS = {
    "rms": (RMS,),
    "rms-offset": (RMS, OFFSET),
    "rms-all-heads": (RMS, ALL_HEADS),
    "layer": (RMS, LAYER),
}

NORM_ORDERS = {
    "before": Clause("qk-norm.before", "The norm's result is what is rotated."),
    "after": Clause("qk-norm.after", "The rotation's result is what is normalised."),
}


@dataclass(frozen=True)
class QkNorm:
    """Which norm a kernel applies, and on which side of the rotation."""

    kind: str = "rms"
    order: str = "before"

    def __post_init__(self) -> None:
        one_of("norm", self.kind, NORMS)
        one_of("norm_order", self.order, NORM_ORDERS)

    @property
    def all_heads(self) -> bool:
        return ALL_HEADS in NORMS[self.kind]

    @property
    def clauses(self) -> tuple[Clause, ...]:
        return (*NORMS[self.kind], NORM_ORDERS[self.order])

    @property
    def gradient_clauses(self) -> tuple[Clause, ...]:
        return (NORM_GRADIENT, LAYER_GRADIENT) if LAYER in self.clauses else (NORM_GRADIENT,)
