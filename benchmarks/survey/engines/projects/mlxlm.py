from survey.engines.kernels import Project, Surveyed
from survey.releases import MLX_LM

KERNELS = (Surveyed("mlxlm_mlx", "rope_utils.initialize_rope", "--like mlx-lm"),)

FAULTS = ()

PROJECT = Project("mlxlm", "mlx-lm", MLX_LM.version, KERNELS, FAULTS)
