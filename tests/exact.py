"""The whole family in mpmath, written from each engine's source and without ropespec.

Everything takes a config in the spelling of `Rope.to_config`. Use it under `mpmath.workdps(60)`.
"""

from mpmath import ceil, cos, floor, log, mpf, pi, sin, sqrt


def _axis_and_depth(config, pair):
    """The pair's axis, and the exponent of its frequency."""
    width, keys = config["rotary_dim"], config["rope_scaling"] or {}
    depth = mpf(2 * pair) / width
    if widths := keys.get("axes_dims_rope"):
        return [(a, mpf(c) / w) for a, w in enumerate(widths) for c in range(0, w, 2)][pair]
    if keys.get("axes_alternating"):
        rungs = [(a, mpf(2 * j) / width) for a in (0, 1) for j in range(a, width // 2, 2)]
        return rungs[pair]
    if keys.get("axes_woven"):
        return [(a, mpf(c) / width) for c in range(0, width, 4) for a in (1, 0)][pair]
    sections = keys.get("mrope_section")
    if not sections:
        return None, depth
    if not keys["mrope_interleaved"]:
        return [a for a, count in enumerate(sections) for _ in range(count)][pair], depth
    owners = {j: a for a in (0, 1, 2) for j in range(a, 3 * sections[a], 3)}
    return owners.get(pair, 3 if len(sections) == 4 else 0), depth


def frequency(config, pair, length):
    width, base = config["rotary_dim"], mpf(config["rope_theta"])
    keys, dialect = config["rope_scaling"] or {}, config.get("rope_dialect", "transformers")
    kind, vllm = keys.get("rope_type", "default"), dialect.startswith("vllm")
    factor, context = mpf(keys.get("factor", 1)), config["max_position_embeddings"]
    original = keys.get("original_max_position_embeddings")
    depth = _axis_and_depth(config, pair)[1]
    plain = 1 / base**depth
    if config.get("alibi"):
        return mpf(0)
    if kind == "linear":
        return plain / factor
    if kind == "ntk" and vllm:
        return 1 / (base * factor) ** depth / factor ** (mpf(2) / width)
    if kind in ("ntk", "dynamic"):
        if kind == "dynamic":
            served = (
                context
                if vllm
                else context * factor
                if dialect == "sglang"
                else max(length, context)
            )
            trained = min(keys.get("max_trained_positions", context), context) if vllm else context
            factor = factor * served / trained - factor + 1
        return 1 / (base * factor ** (mpf(width) / (width - 2))) ** depth
    if kind == "proportional":
        live = pair < int(keys["partial_rotary_factor"] * width // 2)
        return live * plain / (1 if dialect == "sglang" else factor)
    if kind == "longrope":
        deciding = context if vllm else length - 1 if dialect == "sglang" else length
        return plain / keys["long_factor" if deciding > original else "short_factor"][pair]
    if kind == "llama3":
        return _by_wavelength(
            plain, factor, original, keys["low_freq_factor"], keys["high_freq_factor"]
        )
    if kind == "yarn" and dialect == "yarn-paper":
        return _by_wavelength(plain, factor, original, keys["beta_slow"], keys["beta_fast"])
    if kind == "yarn":
        ends = [
            width * log(original / (2 * pi * keys[b])) / log(base**2)
            for b in ("beta_fast", "beta_slow")
        ]
        if keys["truncate"] or dialect in ("ggml", "vllm-deepseek"):
            ends = [floor(ends[0]), ceil(ends[1])]
        start, end = max(ends[0], 0), min(ends[1], width - 1)
        span = max(end - start, mpf("0.001")) if dialect == "ggml" else end - start or mpf("0.001")
        share = min(max((pair - start) / span, 0), 1)
        return share * plain / factor + (1 - share) * plain
    return plain


def _by_wavelength(plain, factor, original, low, high):
    wavelength = 2 * pi / plain
    if wavelength < mpf(original) / high:
        return plain
    if wavelength > mpf(original) / low:
        return plain / factor
    smooth = (original / wavelength - low) / (mpf(high) - low)
    return (1 - smooth) * plain / factor + smooth * plain


def amplitude(config):
    keys, dialect = config["rope_scaling"] or {}, config.get("rope_dialect", "transformers")
    kind, given = keys.get("rope_type"), keys.get("attention_factor")
    if kind == "longrope":
        original, factor = keys["original_max_position_embeddings"], keys["factor"]
        if dialect in ("vllm", "vllm-deepseek", "sglang"):
            given, factor = None, mpf(config["max_position_embeddings"]) / original
        return mpf(given or (sqrt(1 + log(factor) / log(original)) if factor > 1 else 1))
    if kind != "yarn":
        return mpf(1)

    def gain(strength=1):
        return 1 + strength * log(keys["factor"]) / 10 if keys["factor"] > 1 else mpf(1)

    top, bottom = keys["mscale"], keys["mscale_all_dim"]
    if dialect == "vllm-deepseek":
        return gain(1 if top is None else top) / gain(bottom or 0)
    if dialect == "sglang":
        return gain() if None in (top, bottom) else gain(top) / gain(bottom)
    if dialect == "yarn-paper":
        return gain()
    return mpf(given or (gain(top) / gain(bottom) if top and bottom else gain()))


def entry(config, pair, position, length, role="query"):
    """The table's cosine and sine. `position` is a sequence where there are several axes."""
    axis = _axis_and_depth(config, pair)[0]
    position = mpf(float(position if axis is None else position[axis]))
    angle, size = position * frequency(config, pair, length), amplitude(config)
    if xpos := config.get("rope_xpos"):
        width = config["rotary_dim"]
        zeta = mpf(xpos["zeta"] or mpf(20 * pair + 4 * width) / (14 * width))
        power = (position - xpos["centre"]) / xpos["scale_base"]
        size = zeta ** (power if role == "query" else -power)
    return size * cos(angle), size * sin(angle)


def rotated(config, head, position, length, role="query"):
    """One head's channels, rotated."""
    width, result = config["rotary_dim"], [mpf(float(value)) for value in head]
    start = len(head) - width if config.get("rope_window") == "trailing" else 0
    window = list(range(start, start + width))
    halves = list(zip(window[: width // 2], window[width // 2 :], strict=True))
    read = (
        list(zip(window[::2], window[1::2], strict=True)) if config["rope_interleave"] else halves
    )
    written = halves if config.get("rope_output") == "deinterleaved" else read
    for pair, ((a, b), (real, imaginary)) in enumerate(zip(read, written, strict=True)):
        c, s = entry(config, pair, position, length, role)
        turn = c + (-1j if config.get("rope_direction") == "reverse" else 1j) * s
        product = (mpf(float(head[a])) + 1j * mpf(float(head[b]))) * turn
        result[real], result[imaginary] = product.real, product.imag
    return result
