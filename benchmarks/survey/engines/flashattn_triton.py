"""flash-attn's Triton kernel, whose two wrappers have presets."""

import ropespec
from survey.releases import FLASH_ATTN

(root,) = FLASH_ATTN.unpacked().iterdir()
rotary = ropespec.import_isolated(
    "flash_attn.layers.rotary", root, also=["flash_attn.ops.triton.rotary"]
)
