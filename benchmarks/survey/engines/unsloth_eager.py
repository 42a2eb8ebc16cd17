"""Unsloth's PyTorch form."""

import ropespec
from survey.engines.unsloth_triton import plain, require_rows


@ropespec.kernel(layout="bshd", table="tiled", inplace=True)
def inplace_rope_embedding(q, k, cos, sin, positions):
    require_rows(cos)
    return plain.inplace_rope_embedding(q, k, cos, sin, positions)
