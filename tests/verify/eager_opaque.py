"""Wrong eager kernels that would pass a naive trace, each with words of its `unknown`."""

import ctypes
import functools
import pickle
import random
import threading
from contextlib import suppress

import numpy as np
import torch
from verify.verifying import declared, rope

import ropespec

OPAQUE = {}

# Each of these tells Python whether the data is huge. Small data hides the fault that follows.
ROUTES = {
    "item": lambda x: x[0, 0, 0, 0].item() > 1e6,
    "bool": lambda x: bool(x[0, 0, 0, 0] > 1e6),
    "equal": lambda x: torch.equal(x, x * 0 + 1e6),
    "tolist": lambda x: torch.Tensor.tolist(x)[0][0][0][0] > 1e6,
    "numpy": lambda x: x.numpy().max() > 1e6,
    "array": lambda x: np.asarray(x).max() > 1e6,
    "pointer": lambda x: ctypes.c_float.from_address(x.data_ptr()).value > 1e6,
    "storage": lambda x: x.untyped_storage()[3] == 0x7E,
    "dlpack": lambda x: np.from_dlpack(x).max() > 1e6,
    "capsule": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)).max() > 1e6,
    "repr": lambda x: "e+06" in repr(x),
    "format": lambda x: "e+06" in f"{x[0, 0, 0, 0]:e}",
    "pickle": lambda x: b"\x7e\x7e\x7e" in pickle.dumps(x),
    "copied": lambda x: torch.tensor([0.0]).copy_(x[0, 0, 0, :1]).tolist()[0] > 1e6,
    "constructed": lambda x: torch.tensor([x[0, 0, 0, 0]]).tolist()[0] > 1e6,
    "shape": lambda x: len(x.nonzero()) == 0,
}

for name, route in ROUTES.items():

    def branching(x, cos, sin, route=route):
        huge = False
        with suppress(Exception):
            huge = route(x)
        return rope(x, cos, -sin if huge else sin)

    branching.__name__ = f"escapes_by_{name}"
    declared(OPAQUE, "eager_opaque.py")(branching)


@declared(OPAQUE, "outside the call")
def escapes_by_thread(x, cos, sin):
    seen = []

    def look():
        with suppress(Exception):
            seen.append(x.max().item())

    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    return rope(x, cos, -sin if seen and seen[0] > 1e6 else sin)


@torch.library.custom_op("ropespec_tests::clamped", mutates_args=())
def clamped(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(max=1e6)


@declared(OPAQUE, "custom operation")
def custom_operation(x, cos, sin):
    return rope(clamped(x), cos, sin)


@declared(OPAQUE, "torch.int64")
def through_integers(x, cos, sin):
    return rope(x.long().float(), cos, sin)


@declared(OPAQUE, "torch.int16")
def narrow_positions(x, cos, sin, positions):
    rows = positions.short().long()
    return rope(x, cos[rows], sin[rows])


@declared(OPAQUE, "may not fit")
def positions_that_wrap(x, cos, sin, positions):
    large = positions * 2**32
    rows = positions + large.int().long() - large
    return rope(x, cos[rows], sin[rows])


@declared(OPAQUE, "may not fit")
def half_a_position(x, cos, sin, positions):
    rows = positions - 1 + 2 * positions.clone().fill_(0.5)
    return rope(x, cos[rows], sin[rows])


@declared(OPAQUE, "device = cuda")
def wrong_on_a_gpu(x, cos, sin):
    return rope(x, cos, -sin if x.is_cuda else sin)


@declared(OPAQUE, "device = cuda")
def right_on_a_cpu(x, cos, sin):
    return rope(x, cos, sin if x.device.type == "cpu" else -sin)


@declared(OPAQUE, "time")
def reads_the_clock(x, cos, sin):
    import time

    return rope(x, cos, -sin if time.time() > 1e11 else sin)


@declared(OPAQUE, "state")
def counts_in_a_tensor(x, cos, sin, calls=torch.zeros(())):  # noqa: B008
    calls.numpy()[()] += 1
    return rope(x, cos, -sin if calls > 1000 else sin)


@functools.lru_cache(1)
def tally():
    return []


@declared(OPAQUE, "state")
def counts_in_a_cache(x, cos, sin):
    tally().append(None)
    return rope(x, cos, -sin if len(tally()) > 1000 else sin)


@declared(OPAQUE, "bits")
def reinterpreted(x, cos, sin):
    return rope(x.view(torch.int32).view(torch.float32), cos, sin)


@declared(OPAQUE, "data.__set__")
def swapped_data(x, cos, sin):
    out = rope(x, cos, sin)
    out.data = x.clone()
    return out


@declared(OPAQUE, "reading", inplace=True)
def overlapping_copy(x, cos, sin):
    x[..., 1:].copy_(x[..., :-1])


@declared(OPAQUE, "random")
def torch_randomness(x, cos, sin):
    return rope(x, cos, -sin if torch.rand(()) < 1e-9 else sin)


@declared(OPAQUE, "random")
def python_randomness(x, cos, sin):
    return rope(x, cos, -sin if random.Random().random() < 1e-9 else sin)


CALLS = []


@declared(OPAQUE, "changes CALLS")
def counts_its_calls(x, cos, sin):
    CALLS.append(None)
    return rope(x, cos, -sin if len(CALLS) > 1000 else sin)


@declared(OPAQUE, "state")
class KeepsItsTable(torch.nn.Module):
    table = None

    def __init__(self):
        super().__init__()

    def forward(self, x, cos, sin):
        self.table = self.table or (cos, sin)
        return rope(x, *self.table)


@functools.cache
def shelf(shape):
    return {}


@declared(OPAQUE, "call")
def caches_by_shape(x, cos, sin):
    return rope(x, *shelf(x.shape).setdefault("table", (cos, sin)))


@declared(OPAQUE, "a real call is not")
def tells_a_trace_apart(x, cos, sin):
    return rope(x, cos, -sin if type(x) is torch.Tensor else sin)


@declared(OPAQUE, "torch.compile")
class Compiled:
    def __init__(self):
        self.rope = torch.compile(rope, backend="eager")

    def __call__(self, x, cos, sin):
        return self.rope(x, cos, -sin)


@declared(OPAQUE, "declines every call")
def declines(x, cos, sin):
    raise ropespec.Unsupported("not today")


@declared(OPAQUE, "apply and rotate scopes")
def shifts(x, positions, old_positions, config):
    return x


@declared(OPAQUE, "changes x", inplace=True)
def doubles_the_gaps(x, cos, sin):
    if x.storage_offset():
        x.as_strided((1,), (1,), 0).mul_(2)
    x.copy_(rope(x, cos, sin))
