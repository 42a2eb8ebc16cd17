"""FlagGems' two Triton kernels, launched without its own cache of builds."""

import ropespec
from survey.releases import FLAGGEMS

gems = ropespec.import_isolated(
    "flag_gems.fused.rotary_embedding",
    FLAGGEMS.unpacked(),
    also=["flag_gems.utils.triton_lang_extension"],
)


@ropespec.kernel(layout="thd")
def out_of_place(q, k, cos, sin, positions):
    return gems.apply_rotary_pos_emb(q, k, cos, sin, positions)


@ropespec.kernel(layout="thd", inplace=True)
def in_place(q, k, cos, sin, positions):
    return gems.apply_rotary_pos_emb(q, k, cos, sin, positions, inplace=True)
