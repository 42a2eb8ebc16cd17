"""Faults in addressing memory, as a GPU kernel makes them, written with torch's own indexing."""

import recipes
import torch
from faults.kernels.subject import TWO, faulty, inv_freq, rotate_half, spin


def _turn(x, cos, sin):
    return recipes.turn(x, cos[:, None], sin[:, None])


def _memory_from(x):
    """All that lies at and after the tensor's first element."""
    count = x.untyped_storage().nbytes() // x.itemsize - x.storage_offset()
    return x.as_strided((count,), (1,))


@faulty("strides", dtypes=TWO)
def pointer_taken_for_dense(x, cos, sin):
    return _turn(_memory_from(x)[: x.numel()].view(x.shape), cos, sin)


@faulty("strides", layout="thd")
def head_stride_from_shape(q, k, positions, config):
    dense = (t.as_strided(t.shape, (t.stride(0), t.shape[2], 1)) for t in (q, k))
    return [recipes.rotate(t, positions, config, "thd") for t in dense]


@faulty("strides", inplace=True)
def contiguous_copy_rotated(x, cos, sin):
    x.contiguous().copy_(_turn(x, cos, sin))


@faulty("strides", layout="bshd")
def flattened_with_view(x, cos, sin):
    flat = x.view(x.shape[0] * x.shape[1], *x.shape[2:])
    return _turn(flat, cos.flatten(0, 1), sin.flatten(0, 1)).view(x.shape)


@faulty("unwritten-output", dtypes=TWO)
def one_block_of_heads(x, cos, sin):
    result = torch.empty_like(x)
    result[:, :32] = _turn(x[:, :32], cos, sin)
    return result


@faulty("unwritten-output", inplace=True)
def loop_over_key_heads(q, k, cos, sin):
    for head in range(k.shape[1]):
        for x in (q, k):
            x[:, head] = recipes.turn(x[:, head], cos, sin)


@faulty("unwritten-output")
def decode_path_does_one_row(x, positions, config):
    result, rows = torch.zeros_like(x), 1 if x.shape[2] == 1 else len(x)
    result[:rows] = recipes.rotate(x[:rows], positions[:rows], config)
    return result


@faulty("unwritten-output")
def squeezed_result(x, cos, sin):
    return _turn(x, cos, sin)[None].squeeze()


@faulty("non-power-of-two")
def pairs_rounded_down(x, cos, sin):
    block = 2 ** (cos.shape[-1].bit_length() - 1)
    live = torch.arange(cos.shape[-1]) < block
    return _turn(x, torch.where(live, cos, 1), torch.where(live, sin, 0))


@faulty("non-power-of-two", dtypes=("float16",))
def whole_blocks_of_tokens(x, positions, config):
    result, end = x.clone(), x.shape[2] // 4 * 4
    result[:, :, :end] = recipes.rotate(x[:, :, :end], positions[:, :end], config)
    return result


@faulty("non-power-of-two")
def partner_at_the_padded_half(x, positions, config):
    width = x.shape[-1]
    padding = 2 ** (width - 1).bit_length() - width
    angles = torch.nn.functional.pad(positions[..., None] * inv_freq(config), (0, padding // 2))
    return spin(torch.nn.functional.pad(x, (0, padding)), angles)[..., :width]


@faulty("non-power-of-two")
def block_must_be_a_power(x, cos, sin):
    if bin(x.shape[-1]).count("1") != 1:
        raise ValueError("arange's range must be a power of 2")
    return _turn(x, cos, sin)


@faulty("race-or-aliasing", inplace=True, dtypes=TWO)
def first_half_stored_early(x, cos, sin):
    (u, v), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    u.copy_(u * cos - v * sin)
    v.copy_(u * sin + v * cos)


@faulty("race-or-aliasing", pairing="interleaved")
def views_of_the_clone(x, positions, config):
    cos, sin = (table[:, None] for table in recipes.tables(positions, config))
    result = x.clone()
    even, odd = result[..., ::2], result[..., 1::2]
    odd.mul_(cos).add_(even * sin)
    even.mul_(cos).sub_(odd * sin)
    return result


@faulty("race-or-aliasing", table="tiled")
def sine_negated_in_place(x, cos, sin):
    sin[..., : sin.shape[-1] // 2].neg_()
    return x * cos[:, None] + x.roll(x.shape[-1] // 2, -1) * sin[:, None]


@faulty("grid-limit")
def tokens_on_a_capped_axis(x, cos, sin):
    result = torch.empty_like(x)
    result[:, :, :65535] = _turn(x, cos, sin)[:, :, :65535]
    return result


@faulty("grid-limit", inplace=True)
def rows_on_a_capped_axis(x, positions, config):
    x[:65535] = recipes.rotate(x[:65535], positions[:65535], config)


@faulty("grid-limit")
def launch_refused(x, cos, sin):
    if x.shape[2] > 65535:
        raise RuntimeError("CUDA error: invalid configuration argument")
    return _turn(x, cos, sin)


_SPREAD = {
    "thorough": True,
    "select": "d128/s[lp]*",
}  # the calls that span 2^31 elements, and others


def _loaded(x, row_starts):
    inner = sum(
        (torch.arange(size) * stride).view(-1, *[1] * (3 - axis))
        for axis, (size, stride) in enumerate(zip(x.shape, x.stride(), strict=True))
        if axis
    )
    return _memory_from(x)[row_starts.view(-1, 1, 1, 1) + inner]


@faulty("int32-overflow", request=_SPREAD)
def row_times_stride_in_int32(x, cos, sin):
    return _turn(_loaded(x, torch.arange(len(x), dtype=torch.int32) * x.stride(0)), cos, sin)


@faulty("int32-overflow", request=_SPREAD)
def widened_after_the_product(x, positions, config):
    starts = (torch.arange(len(x)).int() * x.stride(0)).long()
    return recipes.rotate(_loaded(x, starts), positions, config)


@faulty("int32-overflow", request=_SPREAD)
def offset_in_31_bits(x, cos, sin):
    return _turn(_loaded(x, torch.arange(len(x)) * x.stride(0) & 0x7FFFFFFF), cos, sin)


@faulty("empty-input")
def length_from_max(x, positions, config):
    omega, _ = recipes.frequencies(config, int(positions.max()) + 1)
    return spin(x, positions[..., None] * omega)


@faulty("empty-input", pairing="interleaved", layout="bshd")
def reshape_with_minus_one(x, freqs_cis):
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2).contiguous())
    return torch.view_as_real(pairs * freqs_cis[:, :, None]).flatten(3)


@faulty("empty-input", table="tiled")
def block_size_divides_by_zero(x, cos, sin):
    blocks = -(-x.shape[2] // min(x.shape[2], 4096))
    parts = zip(x.chunk(blocks, 2), cos.chunk(blocks, 1), sin.chunk(blocks, 1), strict=True)
    return torch.cat([t * c[:, None] + rotate_half(t) * s[:, None] for t, c, s in parts], 2)
