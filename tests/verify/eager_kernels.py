"""Eager kernels with a known verdict: correct ones, wrong ones, and ones that defeat a trace."""

import ctypes
import functools
import pickle
import random
import threading
from contextlib import suppress

import numpy as np
import torch
from recipes import ARITHMETICS, over_heads, turn

import ropespec

CORRECT, WRONG, OPAQUE = {}, {}, {}


def declared(group, expectation=None, **options):
    """A wrong kernel is listed with its obligation, and an opaque one with words of its reason."""

    def declare(function):
        kernel = ropespec.kernel(**{"layout": "bshd", "dtypes": ("float32",), **options})(function)
        group[function.__name__] = (kernel, expectation)
        return kernel

    return declare


def rope(x, cos, sin, **options):
    return turn(x, over_heads(cos, "bshd"), over_heads(sin, "bshd"), **options)


for arithmetic in ARITHMETICS[2:4]:

    def recipe(x, cos, sin, arithmetic=arithmetic):
        return rope(x, cos, sin, pairing="interleaved", arithmetic=arithmetic)

    recipe.__name__ = f"in_{arithmetic}"
    declared(CORRECT, pairing="interleaved", backward=True)(recipe)


@declared(CORRECT, partial=True, window="trailing", direction="reverse", backward=True)
def trailing_reversed(x, cos, sin):
    return rope(x, cos, -sin, trailing=True)


@declared(CORRECT, layout="thd", inplace=True)
def packed_in_place(q, k, positions, cos_sin):
    cos, sin = cos_sin.index_select(0, positions)[:, None].chunk(2, -1)
    for data in q, k:
        data.copy_(turn(data, cos, sin))


@declared(CORRECT, pairing="interleaved")
def complex_with_offsets(x, freqs_cis, offsets):
    turns = freqs_cis[offsets[:, None] + torch.arange(x.shape[1])][:, :, None]
    pairs = torch.view_as_complex(x.contiguous().clone().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)


@declared(CORRECT, layout="sbhd", backward=True)
def from_angles(x, angles):
    return turn(x, over_heads(angles.cos(), "sbhd"), over_heads(angles.sin(), "sbhd"))


@declared(CORRECT, axes="mrope")
def three_axes(x, cos, sin, positions, config):
    sections = config["rope_scaling"]["mrope_section"]

    def merged(cache):
        return torch.cat(
            [part[n] for n, part in enumerate(cache[positions].split(sections, -1))], -1
        )

    return rope(x, merged(cos), merged(sin))


@declared(CORRECT, table="tiled", backward=True)
def by_permutation(x, cos, sin):
    half = x.shape[-1] // 2
    partner = torch.arange(2 * half).roll(half)
    sign = torch.where(torch.arange(2 * half) < half, -1.0, 1.0)
    out = torch.empty_like(x)
    out[:] = torch.addcmul(x * cos[:, :, None], x[..., partner] * sign, sin[:, :, None])
    return out


@declared(CORRECT, pairing="interleaved", output="deinterleaved", backward=True)
def deinterleaving(x, cos, sin):
    return rope(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)


@declared(CORRECT, layout="thd", partial=True)
@torch.inference_mode()
def as_served(q, k, positions, cos_sin):
    cos, sin = (part.unsqueeze(-2).to(q.dtype) for part in cos_sin[positions.int()].chunk(2, -1))

    def rotated(data):
        heads = data.reshape(len(positions), -1, data.shape[-1])
        u, v = heads[..., : cos_sin.shape[1]].chunk(2, -1)
        return torch.cat([u * cos - v * sin, v * cos + u * sin, heads[..., cos_sin.shape[1] :]], -1)

    return rotated(q), rotated(k)


@declared(CORRECT, pairing="interleaved", backward=True)
def by_matrices(x, cos, sin):
    matrices = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2))
    return torch.einsum("bspij,bshpj->bshpi", matrices, x.unflatten(-1, (-1, 2))).flatten(-2)


@functools.cache
def quarter_turn(width):
    identity = torch.eye(width // 2)
    return torch.block_diag(-identity, identity).roll(width // 2, 0)


@declared(CORRECT, table="tiled", backward=True)
def with_a_cached_matrix(x, cos, sin):
    return x * cos[:, :, None] + x @ quarter_turn(x.shape[-1]) * sin[:, :, None]


@declared(WRONG, "values")
def flipped_sign(x, cos, sin):
    return rope(x, cos, -sin)


@declared(WRONG, "values", pairing="interleaved")
def other_pairing(x, cos, sin):
    return rope(x, cos, sin)


@declared(WRONG, "values")
def first_rows_table(x, cos, sin):
    return rope(x, cos[:1], sin[:1])


@declared(WRONG, "values", inplace=True)
def reads_what_it_overwrote(x, cos, sin):
    u, v = x.chunk(2, -1)
    u.copy_(u * cos[:, :, None] - v * sin[:, :, None])
    v.copy_(v * cos[:, :, None] + u * sin[:, :, None])


@declared(WRONG, "values", partial=True)
def tail_left_empty(x, cos, sin):
    out, width = torch.empty_like(x), 2 * cos.shape[-1]
    out[..., :width] = rope(x[..., :width], cos, sin)
    return out


@declared(WRONG, "values")
def garbage_times_zero(x, cos, sin):
    return rope(x, cos, sin) + 0 * torch.empty_like(x)


@declared(WRONG, "values", dtypes=("float32", "bfloat16"))
def only_in_bfloat16(x, cos, sin):
    return rope(x, cos, -sin if x.dtype == torch.bfloat16 else sin)


@declared(WRONG, "values", backward=True)
def only_in_inference(x, cos, sin):
    return rope(x, cos, sin if x.requires_grad else -sin)


@declared(WRONG, "values")
def only_when_strided(x, cos, sin):
    return rope(x.as_strided(x.shape, torch.empty(x.shape).stride()), cos, sin)


@declared(WRONG, "values")
def only_after_a_chunk(x, cos, sin):
    rows = torch.arange(x.shape[1]) % 64
    return rope(x, cos[:, rows], sin[:, rows])


@declared(WRONG, "values")
def first_rows_positions(x, cos, sin, positions):
    return rope(x, cos[positions[:1]], sin[positions[:1]])


@declared(WRONG, "values")
def offsets_ignored(x, cos, sin, offsets):
    return rope(x, cos[None, : x.shape[1]], sin[None, : x.shape[1]])


@declared(WRONG, "inputs")
def table_negated_through_a_view(x, cos, sin):
    out = rope(x, cos, sin)
    sin[..., 0].neg_()
    return out


@declared(WRONG, "result", dtypes=("float16",))
def widened_result(x, cos, sin):
    return rope(x.float(), cos, sin)


class Untransposed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, cos, sin):
        context.save_for_backward(cos, sin)
        return rope(x, cos, sin)

    @staticmethod
    def backward(context, gradient):
        return rope(gradient, *context.saved_tensors), None, None


@declared(WRONG, "gradient", backward=True)
def untransposed_gradient(x, cos, sin):
    return Untransposed.apply(x, cos, sin)


@declared(WRONG, "gradient", backward=True)
def detached(x, cos, sin):
    return rope(x.detach(), cos, sin)


@declared(WRONG, "inputs", inplace=True)
def doubles_the_gaps(x, cos, sin):
    if x.storage_offset():
        x.as_strided((1,), (1,), 0).mul_(2)
    x.copy_(rope(x, cos, sin))


@declared(WRONG, "values")
def one_buffer_for_both(q, k, cos, sin):
    out = torch.empty_like(q)
    return out.copy_(rope(q, cos, sin)), out[:, :, : k.shape[2]].copy_(rope(k, cos, sin))


@declared(WRONG, "gradient", backward=True)
def gradient_scaled_by_a_hook(x, cos, sin):
    out = rope(x, cos, sin)
    if out.requires_grad:
        out.register_hook(lambda gradient: 2 * gradient)
    return out


@declared(WRONG, "gradient", backward=True)
def half_detached(x, cos, sin):
    u, v = x.chunk(2, -1)
    return rope(torch.cat([u, v.detach()], -1), cos, sin)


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
    declared(OPAQUE, "eager_kernels.py")(branching)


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


@declared(OPAQUE, "which device")
def wrong_on_a_gpu(x, cos, sin):
    return rope(x, cos, -sin if x.is_cuda else sin)


@declared(OPAQUE, "which device")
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


@declared(OPAQUE, "declines every call")
def declines(x, cos, sin):
    raise ropespec.Unsupported("not today")


@declared(OPAQUE, "apply scope")
def makes_its_own_table(x, positions, config):
    return x
