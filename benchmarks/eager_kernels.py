"""Correct eager kernels of several scopes, for timing a default `ropespec check`."""

from recipes import ALL_SCALINGS, attend, over_heads, rotate, turn

import ropespec


@ropespec.kernel
def plain(q, k, positions, config):
    return rotate(q, positions, config), rotate(k, positions, config)


@ropespec.kernel
def given_table(q, k, cos, sin):
    return tuple(turn(x, over_heads(cos), over_heads(sin)) for x in (q, k))


@ropespec.kernel(partial=True)
def whole_cache(q, k, positions, cos, sin):
    return given_table(q, k, cos[positions], sin[positions])


@ropespec.kernel(scalings=ALL_SCALINGS, partial=True, backward=True)
def every_claim(q, k, positions, config):
    return plain(q, k, positions, config)


@ropespec.kernel
def attention(q, k, v, positions, config):
    return attend(*plain(q, k, positions, config), v, positions, positions)


@ropespec.kernel(layout="thd", table_dtype="float32", precision="fp32")
def unfused(q, k, cos_sin, positions):
    """examples/fused_eager.py with no stages."""
    cos, sin = cos_sin[positions][:, None].chunk(2, dim=-1)
    return tuple(turn(x.float(), cos, sin).to(x.dtype) for x in (q, k))
