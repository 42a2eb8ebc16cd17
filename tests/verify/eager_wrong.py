"""Eager kernels with a planted fault, each declared with the obligation that it breaks."""

import torch
from verify.verifying import declared, rope

WRONG = {}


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
