"""Norms and rotations in real float32 and 16-bit arithmetic, and a way to judge what they give."""

from dataclasses import dataclass

import numpy as np
import torch

from ropespec import Rope
from ropespec.conformance.judge import judge
from ropespec.oracle.angles import Angles
from ropespec.oracle.references import Output
from ropespec.oracle.references.normalisation import Weights, with_norm
from ropespec.oracle.references.rotation import Rotated
from ropespec.oracle.rounding import numpy_dtype
from ropespec.spec.precision import FORMATS, PROFILES
from ropespec.spec.qk_norm import QkNorm


def finding(reference, got, profile="storage"):
    if isinstance(got, torch.Tensor):
        got = got.detach().double().numpy().astype(numpy_dtype(reference.format.name))
    output = Output("x", "bhsd", reference)
    return judge("x", [output], [got.reshape(reference.shape)], PROFILES[profile], profile)


def passes(reference, got, profile="storage"):
    return finding(reference, got, profile).status == "pass"


@dataclass
class Call:
    """Random inputs. The first head is 0, and the others' sizes run from far below sqrt(eps) up."""

    kind: str = "rms"
    order: str = "before"
    dtype: str = "bfloat16"
    seed: int = 0
    width: int = 16
    rotary: int = 12
    tokens: int = 12
    eps: float = 1e-5
    sizes: tuple = (-14, 6)

    def __post_init__(self):
        torch.manual_seed(self.seed)
        self.format, dtype = FORMATS[self.dtype], getattr(torch, self.dtype)
        shape = (2, 3, self.tokens, self.width)
        sizes = 2 ** torch.linspace(*self.sizes, self.tokens)[:, None]
        self.x = ((torch.randn(shape, dtype=torch.float64) + 0.5) * sizes).to(dtype)
        self.x[0, 0, 0] = 0
        heads = (3, 1) if self.kind == "rms-all-heads" else ()
        self.weight, self.bias = torch.randn(2, *heads, self.width, dtype=torch.float64).to(dtype)
        angles = 7 * torch.rand(2, 1, self.tokens, self.rotary // 2, dtype=torch.float64)
        self.cos, self.sin = angles.cos().to(dtype), angles.sin().to(dtype)

    @property
    def reference(self):
        x, weight, bias, cos, sin = (
            each.detach().double().numpy()
            for each in (self.x, self.weight, self.bias, self.cos, self.sin)
        )
        angles = Angles.by_table(Rope(self.width, rotary_dim=self.rotary), cos, sin, self.format)
        weights = Weights(np.squeeze(weight), self.eps, bias if self.kind == "layer" else None)
        return with_norm(Rotated(angles, x, self.format), QkNorm(self.kind, self.order), weights)

    @property
    def wide(self):
        return torch.promote_types(self.x.dtype, torch.float32)

    def mean(self, terms):
        return terms.mean((1, 3) if self.kind == "rms-all-heads" else 3, keepdim=True)

    def rstd(self, centred):
        return torch.rsqrt(self.mean(centred * centred) + self.eps)

    def normalise(self, x, roundings):
        """With no rounding to the data's format, one after the weight, or also one before it."""
        x = x.to(x.dtype if roundings == "every" else self.wide)
        centred = x - self.mean(x) if self.kind == "layer" else x
        unit = centred * self.rstd(centred)
        unit = unit.to(self.x.dtype) if roundings == 2 else unit
        weight = self.weight.to(unit.dtype)
        out = unit * (1 + weight if self.kind == "rms-offset" else weight)
        out = out + self.bias if self.kind == "layer" else out
        return out.to(self.x.dtype) if roundings else out

    def rotate(self, x, narrow):
        x = x.to(self.x.dtype if narrow else self.wide)
        first, second, tail = x.split([self.rotary // 2] * 2 + [self.width - self.rotary], -1)
        turned = first * self.cos - second * self.sin, first * self.sin + second * self.cos
        return torch.cat([*turned, tail], -1)

    def result(self, roundings=0, narrow=False):
        """Before it is stored."""
        if self.order == "before":
            return self.rotate(self.normalise(self.x, roundings), narrow)
        return self.normalise(self.rotate(self.x, narrow), roundings)

    def stored(self, roundings=0, narrow=False):
        return self.result(roundings, narrow).to(self.x.dtype)
