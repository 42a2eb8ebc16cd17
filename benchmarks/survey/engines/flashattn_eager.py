"""flash-attn's PyTorch form."""

import ropespec
from survey.engines.flashattn_triton import rotary


@ropespec.kernel(layout="bshd", partial=True, backward=True)
def apply_rotary_emb_torch(x, cos, sin):
    return rotary.apply_rotary_emb_torch(x, cos, sin)
