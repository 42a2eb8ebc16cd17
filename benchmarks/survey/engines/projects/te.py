from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import TRANSFORMER_ENGINE

KERNELS = (
    Surveyed("te_eager", "attention.apply_rotary_pos_emb", "--like transformer-engine"),
    Surveyed("te_eager", "RotaryPositionEmbedding", ROWS),
)

FAULTS = ()

PROJECT = Project("te", "Transformer Engine", TRANSFORMER_ENGINE.version, KERNELS, FAULTS)
