"""Attention in the ways that people write it, in plain torch, with a switch for each fault."""

import math

import recipes
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import ropespec

DTYPES = ("float32", "float16", "bfloat16")


def wide(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def spread(q, *shared):
    return [tensor.repeat_interleave(q.shape[1] // tensor.shape[1], 1) for tensor in shared]


# Each style takes rotated bhsd tensors, and a float32 bias that is -inf for a hidden key.
def eager(q, k, v, bias, scale):
    k, v = spread(q, k, v)
    return (q @ k.mT * scale + bias.to(q.dtype)).softmax(-1) @ v


def float32_softmax(q, k, v, bias, scale):
    k, v = spread(q, k, v)
    return (wide((q * scale) @ k.mT) + bias).softmax(-1).to(q.dtype) @ v


def written_out(q, k, v, bias, scale):
    """Autograd goes through the peak and the total, all in the data's dtype."""
    k, v = spread(q, k, v)
    scores = (q * scale**0.5) @ (k * scale**0.5).mT + bias.to(q.dtype)
    mass = (scores - scores.amax(-1, keepdim=True)).exp()
    return mass / mass.sum(-1, keepdim=True) @ v


def divided_last(q, k, v, bias, scale):
    k, v = spread(q, k, v)
    scores = q @ k.mT * scale + bias.to(q.dtype)
    mass = (scores - scores.amax(-1, keepdim=True)).exp()
    return mass @ v / mass.sum(-1, keepdim=True)


def sdpa(q, k, v, bias, scale):
    with torch.autocast("cpu", enabled=False):
        return scaled_dot_product_attention(q, *spread(q, k, v), bias.to(q.dtype), scale=scale)


def sdpa_math(q, k, v, bias, scale):
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(q, k, v, bias.to(q.dtype), scale=scale, enable_gqa=True)


@torch.autocast("cpu", enabled=False)
def _online(q, k, v, bias, scale):
    """The output, and the logsumexp."""
    k, v = spread(q, k, v)
    peak, total, out = torch.tensor(-1e30), 0, 0
    block = max(3, k.shape[2] // 5)
    for start in range(0, k.shape[2], block):
        keys = slice(start, start + block)
        scores = wide(q) @ wide(k[:, :, keys]).mT * scale + bias[..., keys]
        higher = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        mass, shrink, peak = (scores - higher).exp(), (peak - higher).exp(), higher
        total = total * shrink + mass.sum(-1, keepdim=True)
        out = out * shrink + wide(mass.to(v.dtype)) @ wide(v[:, :, keys])
    return (out / total).to(q.dtype), peak + total.log()


def online(q, k, v, bias, scale):
    return _online(q, k, v, bias, scale)[0]


class Flash(torch.autograd.Function):
    @staticmethod
    def forward(node, q, k, v, bias, scale, fault):
        out, logsumexp = _online(q, k, v, bias, scale)
        node.save_for_backward(q, k, v, bias, out, logsumexp)
        node.scale, node.fault = scale, fault
        return out

    @staticmethod
    def backward(node, sent):
        q, k, v, bias, out, logsumexp = node.saved_tensors
        dtype, key_heads, fault = q.dtype, k.shape[1], node.fault
        q, k, v, sent = map(wide, (q, *spread(q, k, v), sent))
        scores = q @ k.mT * node.scale + bias
        weights = ((scores - logsumexp) * math.log2(math.e)).exp2()
        if fault == "raw-exp":
            weights = scores.exp() / logsumexp.exp()
        delta = (sent * wide(out)).sum(-1, keepdim=True) * (fault != "no-delta")
        d_scores = wide((weights * (sent @ v.mT - delta)).to(dtype))
        scale = 1 if fault == "no-scale" else node.scale

        def gathered(each_head):
            heads = each_head.to(dtype).unflatten(1, (key_heads, -1)).unbind(2)
            return heads[-1] if fault == "one-head" else sum(heads)

        d_values = gathered(wide(weights.to(dtype)).mT @ sent) * (fault != "no-values")
        d_queries = (d_scores @ k * scale).to(dtype)
        return d_queries, gathered(d_scores.mT @ q * scale), d_values, None, None, None


def flash(q, k, v, bias, scale, fault=None):
    return Flash.apply(q, k, v, bias, scale, fault)


STYLES = (eager, float32_softmax, written_out, divided_last, sdpa, sdpa_math, online, flash)


@torch.autocast("cpu", enabled=False)
def without_peak(q, k, v, bias, scale):
    k, v = spread(q, k, v)
    mass = (wide(q) @ wide(k).mT * scale + bias).exp()
    return (mass / mass.sum(-1, keepdim=True) @ wide(v)).to(q.dtype)


def scaled_by(factor, style=float32_softmax):
    return lambda q, k, v, bias, scale: style(q, k, v, bias, scale * factor)


def slopes(heads):
    whole = 2 ** int(math.log2(heads))
    first = [2 ** (-8 * (h + 1) / whole) for h in range(whole)]
    return torch.tensor(first + [2 ** (-4 * (2 * h + 1) / whole) for h in range(heads - whole)])


def rotated(x, positions, rope, side, back):
    """The backward pass turns by `back` times the angle."""
    if rope.alibi:
        return x
    cos, sin = recipes.tables(positions, rope.to_config())
    if xpos := rope.xpos:
        width = rope.rotary_dim
        zeta = xpos.zeta or (torch.arange(0, width, 2) + 0.4 * width) / (1.4 * width)
        gain = zeta ** (side * (positions[..., None] - xpos.centre) / xpos.scale_base)
        cos, sin = cos * gain, sin * gain
    result = recipes.turn(x, cos[:, None], sin[:, None], rope.pairing)
    if back == 1:
        return result
    other = recipes.turn(x, cos[:, None], -sin[:, None], rope.pairing) if back else x
    return result.detach() + (other - other.detach())


def kernel_of(style, form="plain", back=1, spread_first=False, **options):
    """`form` is plain, cached or packed."""

    def attend(q, k, v, positions, k_positions, rope, apart=False):
        if spread_first:
            k, v = spread(q, k, v)
        q, k = rotated(q, positions, rope, 1, back), rotated(k, k_positions, rope, -1, back)
        distance = (positions[:, :, None] - k_positions[:, None])[:, None]
        bias = torch.zeros(distance.shape)
        if rope.alibi:
            bias = -slopes(q.shape[1])[:, None, None] * distance.abs()
        bias = bias.masked_fill((distance < 0) & rope.causal | apart, -math.inf)
        return style(q, k, v, bias, rope.softmax_scale or rope.head_dim**-0.5)

    def plain(q, k, v, positions, rope):
        return attend(q, k, v, positions, positions, rope)

    def cached(q, k, v, positions, k_positions, rope):
        return attend(q, k, v, positions, k_positions, rope)

    def packed(q, k, v, positions, cu_seqlens, rope):
        sequence = torch.bucketize(torch.arange(len(q)), cu_seqlens, right=True)
        q, k, v = (tensor.transpose(0, 1)[None] for tensor in (q, k, v))
        apart = sequence[:, None] != sequence
        return attend(q, k, v, positions[None], positions[None], rope, apart)[0].transpose(0, 1)

    function = {"plain": plain, "cached": cached, "packed": packed}[form]
    return ropespec.kernel(function, layout="thd" if form == "packed" else "bhsd", **options)
