"""The function that builds each of mlx-lm's modules. It has a preset."""

import ropespec
from survey.releases import MLX_LM

rope_utils = ropespec.import_isolated("mlx_lm.models.rope_utils", MLX_LM.unpacked())
