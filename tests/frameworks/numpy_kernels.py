"""Kernels in NumPy alone."""

import numpy as np

import ropespec


def rotate(x, positions, config):
    pairs = config["rotary_dim"] // 2
    angles = positions[:, None, :, None] * config["rope_theta"] ** -(np.arange(pairs) / pairs)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    u, v = np.split(x.astype(np.float32), 2, -1)
    return np.concatenate([u * cos - v * sin, v * cos + u * sin], -1).astype(x.dtype)


declared = ropespec.kernel(framework="numpy")(rotate)


@ropespec.kernel(framework="numpy", layout="thd", inplace=True)
def in_place_in_storage(q, k, positions, cos_sin):
    """Its arithmetic is in the data's own dtype, bfloat16 included."""
    cos, sin = np.split(cos_sin[positions][:, None], 2, -1)
    for u, v in (np.split(q, 2, -1), np.split(k, 2, -1)):
        u[...], v[...] = u * cos - v * sin, v * cos + u * sin
