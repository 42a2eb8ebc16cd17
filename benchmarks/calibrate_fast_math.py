"""Measures a GPU's approximate maths against what the `fast-math` profile assumes of it.

    python benchmarks/calibrate_fast_math.py [--json FILE]

Exit status: 0 if every assumption held, 1 if one did not, and 3 with no GPU. The errors are
sampled, so a pass is evidence and not proof.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import sympy
import torch

import ropespec
from ropespec.spec.budget import angle, rounding
from ropespec.spec.clause import merge, unfold
from ropespec.spec.precision import FAST_LIBRARY, FLOAT32, PROFILES
from ropespec.spec.rotation import b, e, r

BLOCK = 256
ROUNDOFF = FLOAT32.roundoff
ASSUMED = merge([*PROFILES["fast-math"].clauses, angle.FREQUENCY])

# A kernel of fast_math.cu, by name, on one or two arrays.
Compute = Callable[..., np.ndarray]


@dataclass(frozen=True)
class Measurement:
    constant: str
    what: str
    measured: float  # the worst, in float32 roundoffs
    assumed: float

    @property
    def holds(self) -> bool:
        return self.measured <= self.assumed  # false for NaN


def on_device(device: str) -> Compute:
    module = ropespec.cuda.load("fast_math.cu", options=["--use_fast_math"])

    def compute(name: str, *inputs: np.ndarray) -> np.ndarray:
        x, y = (torch.tensor(inputs[i], dtype=torch.float32, device=device) for i in (0, -1))
        out = torch.empty_like(x)
        module.get_function(name)((len(x) // BLOCK,), (BLOCK,), (x, y, out))
        return out.cpu().double().numpy()

    return compute


def measure(compute: Compute, samples: int) -> list[Measurement]:
    """Against NumPy's float64, whose own error is some 2^-29 of a float32 roundoff."""
    random = np.random.default_rng(0)

    def draw(low: float, high: float, logarithmic: bool = False) -> np.ndarray:
        ends = np.log([low, high]) if logarithmic else (low, high)
        values = random.uniform(*ends, samples)
        return np.float32(np.exp(values) if logarithmic else values).astype(np.float64)

    def trig_error(x: np.ndarray) -> np.ndarray:
        errors = abs(compute("sine", x) - np.sin(x)), abs(compute("cosine", x) - np.cos(x))
        return np.maximum(*errors) / ROUNDOFF

    def relative(name: str, exact: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        return abs(compute(name, *inputs) / exact - 1) / ROUNDOFF

    def worst(constant: sympy.Symbol, what: str, *errors: np.ndarray) -> Measurement:
        return Measurement(constant.name, what, float(np.max(errors)), float(ASSUMED[constant]))

    near, far = draw(-math.pi, math.pi), draw(math.pi, 2**21, logarithmic=True)
    base, divisor = draw(2, 1e12, logarithmic=True), draw(1, 1e12, logarithmic=True)
    power, exponent = draw(-60, 60), draw(0, 1)
    drift = (trig_error(far) - float(ASSUMED[rounding.k_trig_abs])) / far
    logs = relative("logarithm", np.log(base), base), relative("logarithm2", np.log2(base), base)
    quotient = relative("quotient", base / divisor, base, divisor)
    # With r = 0, the bound leaves out what it allows for a running product.
    bound = unfold(angle.kappa_w, ASSUMED).subs(r, 0)
    allowed = np.vectorize(sympy.lambdify((b, e), bound, "math"))(base, exponent)
    frequencies = [
        relative(name, base**-exponent, base, exponent) / allowed
        for name in ("frequency_by_pow", "frequency_by_exp")
    ]
    return [
        worst(rounding.k_trig_abs, "__sinf and __cosf, up to pi", trig_error(near)),
        worst(angle.k_reduce, "their drift per radian, up to 2^21", drift),
        worst(angle.k_log, "__logf and __log2f, from 2", *logs),
        worst(angle.k_div, "__fdividef", quotient),
        worst(angle.k_pow, "exp2f", relative("power_of_two", 2**power, power)),
        Measurement("kappa_w", "a frequency, over its bound", float(np.max(frequencies)), 1.0),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = Path(__file__).with_name("fast_math_calibration.json")
    parser.add_argument("--json", type=Path, default=default, help="where to record the result")
    target = parser.parse_args().json
    if not torch.cuda.is_available():
        print(
            "not calibrated: there is no GPU, and emulation shows nothing of one", file=sys.stderr
        )
        return 3
    samples = 2**22
    measurements = measure(on_device("cuda"), samples)
    record = {
        "card": torch.cuda.get_device_name(),
        "capability": "sm_{}{}".format(*torch.cuda.get_device_capability()),
        "cuda": torch.version.cuda,
        "clause": {"id": FAST_LIBRARY.id, "digest": FAST_LIBRARY.digest},
        "samples": samples,
        "measurements": [asdict(m) | {"holds": m.holds} for m in measurements],
    }
    target.write_text(json.dumps(record, indent=2) + "\n")
    print(f"{record['card']} ({record['capability']}), in float32 roundoffs:")
    for m in measurements:
        verdict = "holds" if m.holds else "EXCEEDED"
        print(f"  {m.constant:11}{m.what:37}{m.measured:7.2f} of {m.assumed:<3g}{verdict}")
    return 0 if all(m.holds for m in measurements) else 1


if __name__ == "__main__":
    sys.exit(main())
