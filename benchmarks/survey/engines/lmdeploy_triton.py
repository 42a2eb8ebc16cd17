"""LMDeploy's Triton kernel."""

import ropespec
from survey.releases import LMDEPLOY

kernels = ropespec.import_isolated(
    "lmdeploy.pytorch.kernels.cuda.apply_rotary_pos_emb", LMDEPLOY.unpacked()
)


@ropespec.kernel(layout="thd", table="tiled", partial=True, inplace=True)
def apply_rotary_pos_emb(q, k, cos, sin):
    """In place, as its backend calls it by default."""
    kernels.apply_rotary_pos_emb(q, k, cos, sin, q, k)
