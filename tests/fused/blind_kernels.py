"""Thirty fused kernels, written from the manual alone and model-labelled before any was checked.

Each faulty one has one fault. Each label was confirmed against a separate float64 reference.
"""

import torch
import triton
import triton.language as tl

KERNELS = {}  # name: (kernel, options of its declaration, its fault or None)
E4M3, E5M2, FNUZ = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"


def entry(fault=None, **options):
    def add(kernel):
        KERNELS[kernel.__name__] = kernel, options, fault
        return kernel

    return add


def neox(x, cos, sin):
    """In float32. The leading channels rotate, by a compact table with no axis for heads."""
    x, cos, sin = x.float(), cos.float().unsqueeze(-2), sin.float().unsqueeze(-2)
    n = cos.shape[-1]
    a, b = x[..., :n], x[..., n : 2 * n]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, x[..., 2 * n :]], -1)


def gptj(x, cos, sin):
    x, cos, sin = x.float(), cos.float().unsqueeze(-2), sin.float().unsqueeze(-2)
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


def rms(x, weight, eps):
    x = x.float()
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight.float()


def store(cache, slots, values):
    live = slots >= 0
    cache[slots[live] // cache.shape[1], slots[live] % cache.shape[1]] = values[live]


def fp8(x, dtype, top=448.0):
    return x.clamp(-top, top).to(dtype)


# Correct kernels


@entry(table="tiled", backward=True)
def qwen3_eager(q, k, q_weight, k_weight, eps, cos, sin):
    def one(x, weight):
        h = x.to(torch.float32)
        h = weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)
        a, b = h.chunk(2, -1)
        return h * cos.unsqueeze(1) + torch.cat((-b, a), -1) * sin.unsqueeze(1)

    return one(q, q_weight), one(k, k_weight)


class RotateThenLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps, cos, sin):
        y = gptj(x, cos, sin)
        y = y - y.mean(-1, keepdim=True)
        rstd = 1 / torch.sqrt((y * y).mean(-1, keepdim=True) + eps)
        ctx.save_for_backward(y * rstd, rstd, weight, cos, sin)
        return torch.addcmul(bias, y * rstd, weight).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        unit, rstd, weight, cos, sin = ctx.saved_tensors
        g = grad.float()
        gw = g * weight
        dy = (gw - gw.mean(-1, keepdim=True) - unit * (gw * unit).mean(-1, keepdim=True)) * rstd
        dx = gptj(dy, cos, -sin).to(grad.dtype)
        return dx, (g * unit).sum((0, 1, 2)), g.sum((0, 1, 2)), None, None, None


@entry(
    layout="bshd",
    pairing="interleaved",
    norm="layer",
    norm_order="after",
    weight_dtype="float32",
    table_dtype="float32",
    backward=True,
)
def layer_norm_after(x, weight, bias, eps, cos, sin):
    return RotateThenLayerNorm.apply(x, weight, bias, eps, cos, sin)


@entry(norm="rms-offset", partial=True, inplace=True)
def gemma_packed(qkv, heads, kv_heads, q_weight, k_weight, eps, positions, cos_sin):
    rows = qkv.unflatten(-1, (heads + 2 * kv_heads, q_weight.numel()))
    cos, sin = cos_sin.index_select(0, positions).chunk(2, -1)
    for x, weight in ((rows[:, :heads], q_weight), (rows[:, heads : heads + kv_heads], k_weight)):
        x.copy_(rms(x, 1.0 + weight.float(), eps))
        x.copy_(neox(x, cos, sin))


@entry(layout="thd", cache_layout="split", cache_dtype=E5M2, inplace=True)
def split_cache_reciprocal(q, k, v, positions, cos_sin, k_cache, v_cache, slots, k_scale, v_scale):
    cos, sin = cos_sin[positions].chunk(2, -1)
    q.copy_(neox(q, cos, sin))
    k.copy_(neox(k, cos, sin))
    tokens = torch.nonzero(slots != -1).flatten()
    block, offset = slots[tokens] // v_cache.shape[-1], slots[tokens] % v_cache.shape[-1]
    keys = fp8(k[tokens].float() * k_scale.reciprocal(), k_cache.dtype, 57344.0)
    values = fp8(v[tokens].float() * v_scale.reciprocal(), v_cache.dtype, 57344.0)
    keys = keys.view(torch.uint8).unflatten(-1, (k_cache.shape[2], k_cache.shape[4]))
    k_cache.view(torch.uint8)[block, :, :, offset, :] = keys
    v_cache.view(torch.uint8)[block, :, :, offset] = values.view(torch.uint8)


@entry(
    layout="thd",
    pairing="interleaved",
    shared_key=True,
    partial=True,
    window="trailing",
    cache_layout="mla",
    cache_dtype=E4M3,
    out_dtype=E4M3,
    key="cached",
    table_dtype="float32",
)
def mla_quantised(q, k, v, positions, cos_sin, k_cache, slots, q_scale, k_scale):
    cos, sin = cos_sin[positions].chunk(2, -1)
    nope = q.shape[-1] - k.shape[-1]
    query = torch.cat([q[..., :nope].float(), gptj(q[..., nope:], cos, sin)], -1)
    row = torch.cat([v, gptj(k, cos, sin).to(k.dtype)], -1).squeeze(1)
    store(k_cache, slots, fp8(row.float() / k_scale, k_cache.dtype))
    return fp8(query * (1.0 / q_scale), k_cache.dtype)


@entry(
    layout="thd",
    partial=True,
    norm="layer",
    norm_of=("k",),
    norm_eps=1e-6,
    weight_dtype="float32",
    cache_dtype=E4M3,
    out_dtype=E4M3,
    key="cached",
    scales="per-group",
    group_size=32,
    power_of_two=True,
    min_amax=1e-4,
)
def indexer_ue8m0(q, k, k_weight, k_bias, cos, sin, k_cache, k_scale_cache, slots):
    def quantise(x):
        groups = x.to(q.dtype).float().unflatten(-1, (x.shape[-1] // 32, 32))
        amax = groups.abs().amax(-1, keepdim=True).clamp(min=1e-4)
        scale = torch.exp2(torch.ceil(torch.log2(amax / 448.0)))
        return fp8(groups / scale, k_cache.dtype).flatten(-2), scale.squeeze(-1)

    key = torch.nn.functional.layer_norm(k.float(), k.shape[-1:], k_weight, k_bias, 1e-6)
    codes, scales = quantise(neox(key.to(k.dtype), cos, sin))
    store(k_cache, slots, codes)
    store(k_scale_cache, slots, scales)
    return quantise(neox(q, cos, sin))


def zigzag(tokens, cu_seqlens, cp_rank, cp_size):
    """For each of the rank's tokens: its sequence, its place there, and if it is in the back."""
    local = cu_seqlens.long() // cp_size
    index = torch.arange(tokens, device=local.device)
    sequence = torch.searchsorted(local[1:].contiguous(), index, right=True)
    place, chunk = index - local[sequence], local.diff()[sequence] // 2
    back = place >= chunk
    return sequence, place + chunk * torch.where(back, 2 * cp_size - 2 - cp_rank, cp_rank), back


@entry(layout="thd", norm="rms-all-heads", backward=True)
def olmo_context_parallel(q, k, q_weight, k_weight, eps, cu_seqlens, cp_rank, cp_size, config):
    _, place, _ = zigzag(len(q), cu_seqlens, cp_rank, cp_size)
    d = config["head_dim"]
    inverse = 1.0 / config["rope_theta"] ** (torch.arange(0, d, 2, device=q.device).float() / d)
    angles = place.float()[:, None] * inverse
    return tuple(
        neox(rms(x.flatten(1), w, eps).view(x.shape), angles.cos(), angles.sin()).to(x.dtype)
        for x, w in ((q, q_weight), (k, k_weight))
    )


@entry(
    layout="bshd",
    cache_dtype=FNUZ,
    fp8_max=224.0,
    scales="per-token",
    norm_order="after",
    norm_of=("q", "k"),
)
def per_token_fnuz(q, k, v, eps, cos, sin, k_cache, v_cache, k_scale_cache, v_scale_cache, slots):
    q, k = (rms(neox(x, cos, sin), torch.ones(()), eps).to(x.dtype) for x in (q, k))
    for x, cache, scales in ((k, k_cache, k_scale_cache), (v, v_cache, v_scale_cache)):
        amax = x.abs().amax((-2, -1)).float().clamp_min(1e-10)
        store(cache, slots, fp8(x.float() * (224.0 / amax)[..., None, None], cache.dtype, 224.0))
        live = slots.flatten() >= 0
        scale = amax.flatten() * (1 / 224.0)
        scales.view(-1).scatter_(0, slots.flatten()[live], scale[live])
    return q, k


@triton.jit
def rope_and_cache(
    q, k, v, out, cos, sin, k_cache, v_cache, slots, k_scale, v_scale,
    kb, ks, kh, vb, vs, vh, heads, kv_heads, block_size,
    HALF: tl.constexpr, BLOCK: tl.constexpr, FP8: tl.constexpr,
):  # fmt: skip
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1)
    i = tl.arange(0, BLOCK)
    mask = i < HALF
    c = tl.load(cos + token * HALF + i, mask).to(tl.float32)
    s = tl.load(sin + token * HALF + i, mask).to(tl.float32)
    if head < heads:
        at = (token * heads + head) * 2 * HALF + i
        a, b = tl.load(q + at, mask).to(tl.float32), tl.load(q + at + HALF, mask).to(tl.float32)
        tl.store(out + at, a * c - b * s, mask)
        tl.store(out + at + HALF, b * c + a * s, mask)
    else:
        slot = tl.load(slots + token)
        if slot >= 0:
            h = (head - heads).to(slot.dtype)
            at = (token * kv_heads + h) * 2 * HALF + i
            a, b = tl.load(k + at, mask).to(tl.float32), tl.load(k + at + HALF, mask).to(tl.float32)
            k1, k2 = a * c - b * s, b * c + a * s
            v1 = tl.load(v + at, mask).to(tl.float32)
            v2 = tl.load(v + at + HALF, mask).to(tl.float32)
            if FP8:
                k1 = tl.clamp(k1 / tl.load(k_scale), -448.0, 448.0)
                k2 = tl.clamp(k2 / tl.load(k_scale), -448.0, 448.0)
                v1 = tl.clamp(v1 / tl.load(v_scale), -448.0, 448.0)
                v2 = tl.clamp(v2 / tl.load(v_scale), -448.0, 448.0)
            block, offset = slot // block_size, slot % block_size
            to_k = k_cache + (block * kb + offset * ks + h * kh) + i
            to_v = v_cache + (block * vb + offset * vs + h * vh) + i
            tl.store(to_k, k1, mask)
            tl.store(to_k + HALF, k2, mask)
            tl.store(to_v, v1, mask)
            tl.store(to_v + HALF, v2, mask)


def launch(q, k, v, cos, sin, k_cache, v_cache, slots, v_strides, scales=(None, None)):
    q, k, v, cos, sin = (t.contiguous() for t in (q, k, v, cos, sin))
    out, half = torch.empty_like(q), q.shape[2] // 2
    if len(q):
        rope_and_cache[len(q), q.shape[1] + k.shape[1]](
            q, k, v, out, cos, sin, k_cache, v_cache, slots, *scales,
            *k_cache.stride()[:3], *v_strides[:3], q.shape[1], k.shape[1], k_cache.shape[1],
            half, triton.next_power_of_2(half), scales[0] is not None,
        )  # fmt: skip
    return out


@entry(layout="thd", key="cached", cache_dtype=E4M3)
def triton_fp8_cache(q, k, v, cos, sin, k_cache, v_cache, slots, k_scale, v_scale):
    return launch(q, k, v, cos, sin, k_cache, v_cache, slots, v_cache.stride(), (k_scale, v_scale))


@triton.jit
def packed_norm_rope(
    qkv, q_weight, k_weight, positions, table, eps, stride, heads, kv_heads, divisor,
    HALF: tl.constexpr, BLOCK: tl.constexpr, GROUP: tl.constexpr, HOISTED: tl.constexpr,
):  # fmt: skip
    token, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * GROUP
    head, i = first + tl.arange(0, GROUP)[:, None], tl.arange(0, BLOCK)[None, :]
    lane = i < HALF
    mask = lane & (head < heads + kv_heads)
    at = qkv + token * stride + head * 2 * HALF + i
    a = tl.load(at, mask, other=0.0).to(tl.float32)
    b = tl.load(at + HALF, mask, other=0.0).to(tl.float32)
    rstd = tl.rsqrt(tl.sum(a * a + b * b, 1) / divisor + eps)[:, None]
    is_q = (first if HOISTED else head) < heads
    a *= rstd * tl.where(is_q, tl.load(q_weight + i, lane), tl.load(k_weight + i, lane))
    j = i + HALF
    b *= rstd * tl.where(is_q, tl.load(q_weight + j, lane), tl.load(k_weight + j, lane))
    row = table + tl.load(positions + token) * 2 * HALF
    c, s = tl.load(row + i, lane).to(tl.float32), tl.load(row + j, lane).to(tl.float32)
    tl.store(at, a * c - b * s, mask)
    tl.store(at + HALF, b * c + a * s, mask)


def launch_packed(qkv, heads, kv_heads, weights, eps, positions, table, divisor, hoisted=False):
    half = table.shape[-1] // 2
    if len(qkv):
        packed_norm_rope[len(qkv), triton.cdiv(heads + kv_heads, 2)](
            qkv, *weights, positions.contiguous(), table.contiguous(), eps, qkv.stride(0),
            heads, kv_heads, float(divisor), half, triton.next_power_of_2(half), 2, hoisted,
        )  # fmt: skip


@entry(inplace=True)
def triton_packed(qkv, heads, kv_heads, q_weight, k_weight, eps, positions, cos_sin):
    weights = q_weight, k_weight
    launch_packed(qkv, heads, kv_heads, weights, eps, positions, cos_sin, len(q_weight))


# Faulty kernels: the norm


@entry("eps is a floor under the mean square, and is not added to it", layout="thd")
def eps_as_floor(x, weight, eps, cos, sin):
    h = x.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True).clamp_min(eps)) * weight
    return neox(h, cos, sin).to(x.dtype)


@entry("squares overflow float16 before they are widened", layout="bshd", norm="rms-offset")
def squares_in_half(x, weight, eps, cos, sin):
    rstd = torch.rsqrt((x * x).float().mean(-1, keepdim=True) + eps)
    return neox(x.float() * rstd * (1 + weight.float()), cos, sin).to(x.dtype)


@entry("torch.var divides by n - 1", layout="bshd", norm="layer", dtypes=("float16", "bfloat16"))
def unbiased_variance(x, weight, bias, eps, cos, sin):
    h = x.float()
    h = (h - h.mean(-1, keepdim=True)) * torch.rsqrt(h.var(-1, keepdim=True) + eps)
    return neox(h * weight + bias, cos, sin).to(x.dtype)


@entry("the mean covers only the first 4,096 channels", layout="thd", norm="rms-all-heads")
def all_heads_one_tile(q, k, q_weight, k_weight, eps, cos, sin):
    def one(x, weight):
        row = x.flatten(1).float()
        rstd = torch.rsqrt(row[:, :4096].pow(2).mean(-1, keepdim=True) + eps)
        return neox((row * rstd * weight).view(x.shape), cos, sin).to(x.dtype)

    return one(q, q_weight), one(k, k_weight)


class NormThenRotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps, cos, sin):
        ctx.save_for_backward(x, weight, cos, sin)
        ctx.eps = eps
        return neox(rms(x, weight, eps), cos, sin).to(x.dtype)

    @staticmethod
    def parts(ctx, grad, eps):
        x, weight, cos, sin = ctx.saved_tensors
        rstd = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)
        unit, g = x.float() * rstd, neox(grad, cos, -sin)
        dx = (g * weight - unit * (g * weight * unit).mean(-1, keepdim=True)) * rstd
        return dx.to(x.dtype), (g * unit).flatten(0, -2)


class NarrowAtomics(NormThenRotate):
    @staticmethod
    def backward(ctx, grad):
        dx, terms = NormThenRotate.parts(ctx, grad, ctx.eps)
        dw = grad.new_zeros(grad.shape[-1])
        for tile in terms.split(16):
            dw += tile.sum(0).to(dw.dtype)
        return dx, dw, None, None, None


class DefaultEps(NormThenRotate):
    @staticmethod
    def backward(ctx, grad):
        dx, terms = NormThenRotate.parts(ctx, grad, 1e-6)
        return dx, terms.sum(0).to(grad.dtype), None, None, None


@entry("tiles of the weight's gradient are added up in 16 bits", layout="thd", backward=True)
def weight_gradient_in_half(x, weight, eps, cos, sin):
    return NarrowAtomics.apply(x, weight, eps, cos, sin)


@entry("the backward pass recomputes rstd with the default eps", layout="bshd", backward=True)
def backward_default_eps(x, weight, eps, cos, sin):
    return DefaultEps.apply(x, weight, eps, cos, sin)


# Faulty kernels: the cache


@entry("padding rewrites slot 0's old value, over a live token's", layout="thd", key="cached")
def padding_rewrites_slot_zero(q, k, v, cos, sin, k_cache, v_cache, slots):
    safe, live = slots.clamp(min=0), (slots >= 0)[:, None, None]
    where = safe // k_cache.shape[1], safe % k_cache.shape[1]
    k_cache[where] = torch.where(live, neox(k, cos, sin).to(k.dtype), k_cache[where])
    v_cache[where] = torch.where(live, v, v_cache[where])
    return neox(q, cos, sin).to(q.dtype)


@entry("V is stored by K's strides (as in aiter 4531)", layout="thd", key="cached")
def triton_shared_strides(q, k, v, cos, sin, k_cache, v_cache, slots):
    return launch(q, k, v, cos, sin, k_cache, v_cache, slots, k_cache.stride())


@entry("int32 slots wrap in a large cache (tokenspeed 748)", layout="thd", key="cached")
def triton_int32_slots(q, k, v, cos, sin, k_cache, v_cache, slots):
    return launch(q, k, v, cos, sin, k_cache, v_cache, slots.int(), v_cache.stride())


@entry("x is 8 in every dtype", layout="thd", cache_layout="split", contiguous=("k_cache",))
def split_x_is_eight(q, k, v, cos, sin, k_cache, v_cache, slots):
    q, k = neox(q, cos, sin).to(q.dtype), neox(k, cos, sin).to(k.dtype)
    blocks, heads, d, size = v_cache.shape
    live = slots >= 0
    block, offset = slots[live] // size, slots[live] % size
    keys = k[live].unflatten(-1, (d // 8, 8))
    k_cache.view(blocks, heads, d // 8, size, 8)[block, :, :, offset] = keys
    v_cache[block, :, :, offset] = v[live]
    return q, k


@entry("the key's unrotated channels are not cached (SGLang 22868)", layout="thd", partial=True)
def tail_not_cached(q, k, v, cos, sin, k_cache, v_cache, slots):
    q, k, r = neox(q, cos, sin).to(q.dtype), neox(k, cos, sin).to(k.dtype), 2 * cos.shape[-1]
    store(k_cache[..., :r], slots, k[..., :r])
    store(v_cache, slots, v)
    return q, k


@entry(
    "reshape copies a strided cache, so the write is lost",
    layout="thd",
    pairing="interleaved",
    shared_key=True,
    cache_layout="mla",
    key="cached",
)
def mla_reshape_copies(q, k, v, cos, sin, k_cache, slots):
    row, live = torch.cat([v, gptj(k, cos, sin).to(k.dtype)], -1)[:, 0], slots >= 0
    k_cache.reshape(-1, k_cache.shape[-1]).index_copy_(0, slots[live], row[live])
    return gptj(q, cos, sin).to(q.dtype)


# Faulty kernels: fp8


@entry("the first call's scale is kept (as in SGLang 20705)", layout="thd", cache_dtype=E4M3)
class StaleScale:
    def __init__(self, config):
        d = config["head_dim"]
        self.inverse = config["rope_theta"] ** -(torch.arange(0, d, 2).double() / d)
        self.scale = None

    def __call__(self, q, k, v, positions, k_cache, v_cache, slots, kv_scale):
        if self.scale is None:
            self.scale = kv_scale.item()
        angles = positions[:, None] * self.inverse.to(q.device)
        q, k = (neox(x, angles.cos(), angles.sin()).to(x.dtype) for x in (q, k))
        store(k_cache, slots, fp8(k.float() / self.scale, k_cache.dtype))
        store(v_cache, slots, fp8(v.float() / self.scale, v_cache.dtype))
        return q, k


@entry("subnormal codes are flushed to zero", layout="bshd", out_dtype=E4M3)
def flushes_subnormals(x, weight, eps, cos, sin, scale):
    y = neox(rms(x, weight, eps), cos, sin) / scale
    return fp8(torch.where(y.abs() < 2**-6, 0.0, y), torch.float8_e4m3fn)


@entry(
    "a scale that is a power of two already is doubled",
    layout="thd",
    key="cached",
    cache_dtype=E4M3,
    scales="per-head",
    power_of_two=True,
    min_amax=1e-4,
)
def exponent_plus_one(q, k, v, cos, sin, k_cache, v_cache, k_scale_cache, v_scale_cache, slots):
    pairs = (neox(k, cos, sin), k_cache, k_scale_cache), (v.float(), v_cache, v_scale_cache)
    for x, cache, scales in pairs:
        bits = (x.abs().amax(-1).clamp_min(1e-4) / 448.0).view(torch.int32)
        scale = (((bits >> 23) + 1) << 23).view(torch.float32)
        store(cache, slots, fp8(x / scale[..., None], cache.dtype))
        store(scales, slots, scale)
    return neox(q, cos, sin).to(q.dtype)


@entry(
    "padding's scale is written to the last slot",
    layout="thd",
    key="cached",
    cache_dtype=E4M3,
    scales="per-token",
)
def scale_of_padding(q, k, cos, sin, k_cache, k_scale_cache, slots):
    key = neox(k, cos, sin)
    scale = key.abs().amax((1, 2)).clamp_min(1e-6) / 448.0
    store(k_cache, slots, fp8(key / scale[:, None, None], k_cache.dtype))
    k_scale_cache.view(-1)[slots] = scale
    return neox(q, cos, sin).to(q.dtype)


# Faulty kernels: packed QKV and context parallelism


@entry("the mean is over the padded tile, not the head", inplace=True)
def triton_mean_over_tile(qkv, heads, kv_heads, q_weight, k_weight, eps, positions, cos_sin):
    tile = triton.next_power_of_2(len(q_weight))
    launch_packed(qkv, heads, kv_heads, (q_weight, k_weight), eps, positions, cos_sin, tile)


@entry("a program's two heads take the first one's weight (as in vLLM 51049)", inplace=True)
def triton_hoisted_weight(qkv, heads, kv_heads, q_weight, k_weight, eps, positions, cos_sin):
    weights = q_weight, k_weight
    launch_packed(qkv, heads, kv_heads, weights, eps, positions, cos_sin, len(q_weight), True)


@entry("every sequence reads the first one's rows (Megatron-LM 5243)", layout="thd")
def packed_table_no_offset(x, cos, sin, cu_seqlens, cp_rank, cp_size):
    sequence, place, _ = zigzag(len(x), cu_seqlens, cp_rank, cp_size)
    rows = place + cu_seqlens[sequence] if cp_size == 1 else place
    return neox(x, cos[rows], sin[rows]).to(x.dtype)


@entry("a sequence's offset is added to its front chunk alone", layout="thd")
def offset_in_front_only(x, cos, sin, cu_seqlens, offsets, cp_rank, cp_size):
    sequence, place, back = zigzag(len(x), cu_seqlens, cp_rank, cp_size)
    rows = torch.where(back & (cp_size > 1), place, place + offsets[sequence])
    return neox(x, cos[rows], sin[rows]).to(x.dtype)
