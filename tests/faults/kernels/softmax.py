"""Attention that rotates correctly, and goes wrong in its softmax."""

import math

import torch
from faults.kernels.subject import TWO, faulty, inv_freq, spin


def _operands(q, k, v, positions, config):
    angles = positions[..., None].float() * inv_freq(config)
    heads = torch.arange(q.shape[1]) * k.shape[1] // q.shape[1]
    seen = (positions[:, None] <= positions[..., None])[:, None]
    return spin(q, angles).float(), spin(k, angles)[:, heads].float(), v[:, heads].float(), seen


@faulty("softmax", dtypes=TWO)
def exp_of_raw_scores(q, k, v, positions, config):
    queries, keys, values, seen = _operands(q, k, v, positions, config)
    with torch.autocast(q.device.type, enabled=False):
        mass = (queries @ keys.mT / math.sqrt(q.shape[-1])).exp() * seen
        return (mass / mass.sum(-1, keepdim=True) @ values).to(q.dtype)


@faulty("softmax", dtypes=TWO)
def exp2_without_log2e(q, k, v, positions, config):
    queries, keys, values, seen = _operands(q, k, v, positions, config)
    with torch.autocast(q.device.type, enabled=False):
        scores = torch.where(seen, queries @ keys.mT / math.sqrt(q.shape[-1]), -math.inf)
        mass = (scores - scores.amax(-1, keepdim=True)).exp2()
        return (mass @ values / mass.sum(-1, keepdim=True)).to(q.dtype)


@faulty("softmax", dtypes=("float16",))
def exp_in_half_precision(q, k, v, positions, config):
    queries, keys, values, seen = _operands(q, k, v, positions, config)
    scores = (queries @ keys.mT / math.sqrt(q.shape[-1])).half()
    mass = scores.masked_fill(~seen, -math.inf).exp().float()
    return (mass @ values / mass.sum(-1, keepdim=True)).half()
