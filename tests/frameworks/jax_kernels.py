"""JAX kernels, written as their authors would write them."""

import jax
import jax.numpy as jnp

import ropespec


def turn(x, angles):
    first, second = jnp.split(x.astype(jnp.float32), 2, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, -1).astype(x.dtype)


def apply_rope(x, positions, base):
    """Layout bshd."""
    timescale = base ** (jnp.arange(0, x.shape[-1], 2) / x.shape[-1])
    return turn(x, positions[..., None, None] / timescale)


@ropespec.kernel(framework="jax", layout="bshd", backward=True)
def eager(x, positions, rope):
    return apply_rope(x, positions, rope.base)


_jitted = jax.jit(apply_rope, static_argnums=2)


@ropespec.kernel(framework="jax", layout="bshd", backward=True)
def jitted(x, positions, rope):
    return _jitted(x, positions, rope.base)


@ropespec.kernel(framework="jax", table="tiled")
@jax.jit
def given_table(q, k, cos, sin):
    def one(x):
        first, second = jnp.split(x, 2, -1)
        return x * cos[:, None] + jnp.concatenate([-second, first], -1) * sin[:, None]

    return one(q), one(k)


@ropespec.kernel(framework="jax", layout="bshd")
def attention(q, k, v, positions, rope):
    return _attention(q, k, v, positions, rope.base)


@jax.jit(static_argnums=4)
def _attention(q, k, v, positions, base):
    wide = [apply_rope(x, positions, base).astype(jnp.float32) for x in (q, k)]
    output = jax.nn.dot_product_attention(*wide, v.astype(jnp.float32), is_causal=True)
    return output.astype(q.dtype)


@ropespec.kernel(framework="jax", layout="thd", cache_dtype="float8_e4m3fn", key="cached")
@jax.jit(donate_argnames=("k_cache", "v_cache"))
def fused(q, k, v, q_weight, k_weight, eps, angles, k_cache, v_cache, slots, k_scale, v_scale):
    def rotated(x, weight):
        x = x.astype(jnp.float32)
        normed = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + eps) * weight
        return turn(normed, angles[:, None])

    def stored(cache, x, scale):
        codes = (x.astype(jnp.float32) / scale).clip(-448, 448).astype(cache.dtype)
        blocks = jnp.where(slots < 0, len(cache), slots // cache.shape[1])
        return cache.at[blocks, slots % cache.shape[1]].set(codes, mode="drop")

    caches = stored(k_cache, rotated(k, k_weight), k_scale), stored(v_cache, v, v_scale)
    return rotated(q, q_weight).astype(q.dtype), *caches
