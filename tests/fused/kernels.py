"""One eager kernel that can be declared with any stages, and can make any one of many mistakes.

It is written from the manual, and uses nothing of the oracle.
"""

import inspect
from types import SimpleNamespace

import torch

import ropespec

LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "float8_e4m3fnuz": 240.0}


def declared(parameters, mistake=None, style=None, **options):
    """`style` is a way of being right: how it rounds, or what it returns."""

    def fused(**arguments):
        return Fused(arguments, options, mistake, style).run()

    kind = inspect.Parameter.KEYWORD_ONLY
    fused.__signature__ = inspect.Signature(
        [inspect.Parameter(n, kind) for n in parameters.split()]
    )
    return ropespec.kernel(**options)(fused)


class Fused:
    """Inside, tensors are [batch, token, head, channel]."""

    def __init__(self, arguments, options, mistake, style):
        self.given, self.mistake, self.style = arguments, mistake, style
        usual = dict.fromkeys(["cache_dtype", "out_dtype", "group_size", "fp8_max", "norm_of"])
        usual |= {"norm": "rms", "norm_order": "before", "cache_layout": "paged", "key": "returned"}
        usual |= {"layout": "thd" if "qkv" in arguments else "bhsd", "scales": "static"}
        usual |= {"inplace": False, "power_of_two": False, "min_amax": None, "norm_eps": None}
        self.options = SimpleNamespace(**usual | options)

    def inward(self, x):
        layout = self.options.layout
        return x[None] if layout == "thd" else torch.einsum(f"{layout}->bshd", x)

    def outward(self, x):
        layout = self.options.layout
        return x[0] if layout == "thd" else torch.einsum(f"bshd->{layout}", x)

    def run(self):
        given, options = self.given, self.options
        data = {name: given[name] for name in "xqkv" if name in given}
        if "qkv" in given:
            counts = [given["heads"], given["kv_heads"], given["kv_heads"]]
            width = given["qkv"].shape[-1] // sum(counts)
            heads = given["qkv"].unflatten(-1, (sum(counts), width))
            data = dict(zip("qkv", heads.split(counts, -2), strict=True))
        data = {name: self.inward(x) for name, x in data.items()}
        self.dtype = next(iter(data.values())).dtype
        table = self.table(next(iter(data.values())).shape[1])
        done = {name: self.transformed(name, x, table) for name, x in data.items()}
        if "slots" in given:
            self.write(done, data)
        cached = ("x", "k") if options.key == "cached" else ()
        returned = [name for name in done if name not in ("v", *cached)]
        results = self.results({name: done[name] for name in returned}, data)
        if self.style == "returns-caches":
            return *results, *(given[name] for name in ("k_cache", "v_cache") if name in given)
        return results or None

    def results(self, done, data):
        if self.mistake == "first-live-token-skipped" and "slots" in self.given:
            done = {name: torch.cat([data[name][:, :1], x[:, 1:]], 1) for name, x in done.items()}
        if self.style == "skips-padding":
            live = torch.atleast_2d(self.given["slots"] >= 0)[..., None, None]
            done = {name: x.where(live, torch.nan) for name, x in done.items()}
        if dtype := self.options.out_dtype:
            coded = [self.quantised(name, x, dtype) for name, x in done.items()]
            scales = [self.outward(scale).squeeze() for _, scale in coded if scale is not None]
            return *(self.outward(codes) for codes, _ in coded), *scales
        done = {name: x.to(self.dtype) for name, x in done.items()}
        if self.mistake == "v-rounded" and self.options.inplace:
            data["v"].copy_(data["v"].bfloat16())
        if self.options.inplace:
            for name, x in done.items():
                data[name].copy_(x)
            return ()
        if "qkv" in self.given and self.style != "apart":
            v = data["v"].flip(-1) if self.mistake == "v-reversed" else data["v"]
            return (self.outward(torch.cat([*done.values(), v], 2)).flatten(-2),)
        flat = self.style == "apart"
        return tuple(
            self.outward(x).flatten(-2) if flat else self.outward(x) for x in done.values()
        )

    def share(self, tokens):
        """Each local token's index among all tokens, and its place in its sequence."""
        rank, size = self.given.get("cp_rank", 0), self.given.get("cp_size", 1)
        bounds = self.given.get("cu_seqlens", torch.tensor([0, tokens * size]))
        lengths, local = bounds.diff(), torch.arange(tokens)
        sequence = torch.arange(len(lengths)).repeat_interleave(lengths // size)
        first, chunk = bounds[sequence], lengths[sequence] // (2 * size)
        place = local - first // size
        if self.mistake == "one-chunk-length" and tokens:
            chunk = chunk.min()
        if "cp_size" in self.given:
            mirror = {"no-mirror": rank + size, "mirror-of-two": 3 - rank if size > 1 else 1}
            second = mirror.get(self.mistake, 2 * size - 1 - rank) % (2 * size)
            place = torch.where(place < chunk, rank * chunk + place, (second - 1) * chunk + place)
        return first + place, place, sequence

    def table(self, tokens):
        given = self.given
        index, positions, sequence = self.share(tokens)
        if "positions" in given:
            positions = given["positions"][..., index]
        elif "offsets" in given:
            offsets = given["offsets"]
            positions = positions + (
                offsets[sequence] if "cu_seqlens" in given else offsets[:, None]
            )
        if "config" in given:
            width = given["config"]["rotary_dim"]
            rates = given["config"]["rope_theta"] ** -(torch.arange(0, width, 2) / width)
            angles = positions[..., None] * rates
            parts = angles.cos(), angles.sin()
        elif "positions" in given or "offsets" in given:
            parts = given["cos"][positions], given["sin"][positions]
        else:
            parts = given["cos"][..., index, :], given["sin"][..., index, :]
        return [part[..., None, :].float() for part in parts]

    def transformed(self, name, x, table):
        x = x.float()
        if name == "v":
            return self.rotated(x, table) if self.mistake == "v-rotated" else x
        before = (self.options.norm_order == "before") != (self.mistake == "other-order")
        if before:
            return self.rotated(self.normalised(name, x, table), table)
        return self.normalised(name, self.rotated(x, table), table)

    def rotated(self, x, table):
        (cos, sin), pairs = table, table[0].shape[-1]
        if self.style == "narrow":
            x, cos, sin = x.to(self.dtype), cos.to(self.dtype), sin.to(self.dtype)
        a, b, rest = x.split([pairs, pairs, x.shape[-1] - 2 * pairs], -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).float()

    def normalised(self, name, x, table):
        given, options, mistake = self.given, self.options, self.mistake
        prefix = "" if name == "x" else "q_" if mistake == "q-weight-for-k" else f"{name}_"
        weight, bias = given.get(f"{prefix}weight"), given.get(f"{prefix}bias")
        eps, rotated = given.get("eps", options.norm_eps), 2 * table[0].shape[-1]
        if eps is None or name not in (options.norm_of or "xqk"):
            return x
        eps = {"fixed-eps": 1e-6, "no-eps": 0}.get(mistake, eps)
        axes = (-2, -1) if (options.norm == "rms-all-heads") != (mistake == "other-axes") else -1
        y = (
            x - x.mean(-1, keepdim=True)
            if (options.norm == "layer") != (mistake == "other-mean")
            else x
        )
        squares = {"rotated-mean": y[..., :rotated], "narrow-squares": y.to(self.dtype)}.get(
            mistake, y
        ).square()
        mean = squares.mean(axes, keepdim=True).float()
        if mistake == "detached-rms":
            mean = mean.detach()
        if mistake == "eps-outside":
            y = y / (mean.sqrt() + eps)
        else:
            y = y * torch.rsqrt(mean.clamp(min=eps) if mistake == "eps-as-floor" else mean + eps)
        if weight is not None:
            weight = narrow = weight.unflatten(0, (-1, x.shape[-1]))
            if mistake == "one-weight-for-a-pair":
                weight = weight[:, : rotated // 2].repeat(1, 2)
            if mistake == "first-heads-weight":
                weight = weight[:1]
            weight = weight.float() + (
                (options.norm == "rms-offset") != (mistake == "other-offset")
            )
            if mistake == "weight-gradient-of-first-rows":
                early = (torch.arange(x.shape[1]) < 256)[:, None, None]
                weight = torch.where(early, weight, weight.detach())
            if mistake == "narrow-weight-gradient":  # autograd adds the tiles' up, the last first
                tile = max(32 // x.shape[2], 1)
                copies = [narrow.float().expand(tile, 1, -1) for _ in range(0, x.shape[1], tile)]
                weight = torch.cat(copies[::-1])[: x.shape[1]]
            y = (y.to(self.dtype).float() if self.style == "narrow" else y) * weight
        if bias is not None and mistake != "no-bias":
            y = y + bias
        return torch.cat([y[..., :rotated], x[..., rotated:]], -1) if mistake == "raw-tail" else y

    def quantised(self, name, x, dtype):
        given, mistake = self.given, self.mistake
        name = (
            "k" if name == "v" and (mistake == "k-scale-for-v" or "v_cache" not in given) else name
        )
        names = {"x": ["scale", "k_scale"], "q": ["q_scale"]}.get(
            name, [f"{name}_scale", "kv_scale"]
        )
        largest = self.options.fp8_max or LARGEST[dtype]
        scale, computed = next((given[each] for each in names if each in given), None), None
        if scale is None and self.options.scales != "static":
            computed = self.computed_scale(x, largest)
            scale = computed.repeat_interleave(x.shape[-1] // computed.shape[-1], -1)
        scale = 1.0 if scale is None else scale
        if self.style == "narrow":
            x = x.to(self.dtype).float() * (1 / scale)
        else:
            x = x * scale if mistake == "times-scale" else x / scale
        if mistake == "nan-past-range":
            x = x.where(x.abs() <= largest, torch.nan)
        if mistake == "flushed-codes":
            x = x * (x.abs() >= 2**-6)
        if mistake == "truncated-codes":
            x = (x.view(torch.int32) & -(2**20)).view(torch.float32)
        largest = 240.0 if mistake == "ends-at-240" else largest
        return x.clamp(-largest, largest).to(getattr(torch, dtype)), computed

    def computed_scale(self, x, largest):
        options, mistake = self.options, self.mistake
        group = options.group_size or x.shape[-1]
        sizes = x if mistake == "signed-amax" else x.abs()
        amax = sizes.unflatten(-1, (x.shape[-1] // group, group)).amax(-1)
        if options.scales == "per-token":
            amax = amax[:, :, :1] if mistake == "first-heads-amax" else amax.amax(2, keepdim=True)
        floor = 0 if mistake == "no-floor" else options.min_amax or 1e-4
        scale = amax.clamp(min=floor) / largest
        if options.power_of_two:
            fraction, exponent = torch.frexp(scale)
            below = fraction < 0.7 if mistake == "nearest-power" else fraction == 0.5
            scale = torch.ldexp(torch.ones_like(scale), exponent - below.int())
        return scale

    def write(self, done, data):
        given, options = self.given, self.options
        key = "x" if "x" in done else "k"
        if self.mistake == "raw-key":
            done = done | {key: data[key].float()}
        entries = {}
        for name, cache in ((key, "k"), ("v", "v")):
            if name in done and (cache == "k" or "v" in given or "v_cache" in given):
                x, scale = done[name].to(self.dtype), None
                if options.cache_dtype:
                    x, scale = self.quantised(name, done[name], options.cache_dtype)
                entries[f"{cache}_cache"] = x
                entries |= {} if scale is None else {f"{cache}_scale_cache": scale}
        if options.cache_layout == "mla":
            parts = [entries.pop("v_cache"), entries["k_cache"]]
            entries["k_cache"] = torch.cat(
                parts[::-1] if self.mistake == "rotary-first" else parts, -1
            )
        for name, x in entries.items():
            if self.style == "returns-caches":
                given[name] = given[name].clone()
            self.store(name, x.flatten(0, 1))

    def store(self, name, x):
        cache, slots, mistake = self.given[name], self.given["slots"].flatten(), self.mistake
        if self.options.cache_layout == "split" and "scale" not in name:
            cache = cache.movedim(3, 1)
        if mistake == "k-strides-for-v":
            cache = cache.as_strided(cache.shape, self.dense_or(self.given["k_cache"], cache))
        if mistake == "contiguous-cache":
            cache = cache.contiguous()
        size = cache.shape[1]
        live = {"padding-wraps": slots > -2, "slot-0-is-padding": slots > 0}.get(
            mistake, slots >= 0
        )
        if mistake == "padding-to-slot-0":
            live, slots = slots > -2, slots.clamp(min=0)
        if mistake in ("padding-restores-first", "padding-restores-last") and not live.all():
            end = 0 if mistake.endswith("first") else len(cache) * size - 1
            live &= slots != end  # its old value is written last
        if mistake == "stops-at-padding":
            live = live.cummin(0).values
        slots, x = slots[live], x[live]
        block, entry = (
            slots // size,
            slots & size - 1 if mistake == "masked-entry" else slots % size,
        )
        if mistake == "int32-offset":
            block = (block * cache.stride(0)).int().long().clamp(min=0) // cache.stride(0)
        if mistake == "clears-its-blocks":
            cache[block] = torch.zeros((), dtype=cache.dtype)
        if mistake == "first-32-heads":
            cache, x = cache[:, :, :32], x[:, :32]
        if mistake != "no-v" or name != "v_cache":
            cache[block, entry] = x.reshape(len(x), *cache.shape[2:])

    @staticmethod
    def dense_or(k_cache, cache):
        """Strides that stay inside the memory of `cache`."""
        return k_cache.stride() if k_cache.is_contiguous() else cache.stride()
