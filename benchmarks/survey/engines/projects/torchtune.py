from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import TORCHTUNE

KERNELS = (
    Surveyed("torchtune_eager", "modules.RotaryPositionalEmbeddings", f"--like torchtune {ROWS}"),
)

FAULTS = ()

PROJECT = Project("torchtune", "torchtune", TORCHTUNE.version, KERNELS, FAULTS)
