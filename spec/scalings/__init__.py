"""The context-extension scalings, by their `rope_type`."""

from ropespec.spec.scalings.base import Scaling, Unscaled
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.scalings.ntk import Dynamic, Ntk
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.scalings.yarn import Yarn

SCALINGS: dict[str, type[Scaling]] = {
    scaling.rope_type: scaling
    for scaling in (Unscaled, Linear, Ntk, Dynamic, Yarn, Llama3, LongRope, Proportional)
}
