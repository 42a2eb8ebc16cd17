from survey.engines.kernels import Project
from survey.releases import GGML

KERNELS = ()

FAULTS = ()

PROJECT = Project("ggml", "ggml", GGML.version, KERNELS, FAULTS)
