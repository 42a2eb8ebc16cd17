from survey.engines.kernels import Project, Surveyed
from survey.releases import FLA

KERNELS = (Surveyed("fla_triton", "ops.rotary_embedding", "--like flash-attn"),)

FAULTS = ()

PROJECT = Project("fla", "FLA", FLA.version, KERNELS, FAULTS)
