from survey.engines.kernels import Project, Surveyed
from survey.releases import UNSLOTH

KERNELS = (Surveyed("unsloth_triton", "fast_qk_norm_rope"),)

FAULTS = ()

PROJECT = Project("unsloth", "Unsloth", UNSLOTH.version, KERNELS, FAULTS)
