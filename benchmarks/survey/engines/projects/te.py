from survey.engines.faults import Fault, Kind
from survey.engines.kernels import ROWS, Project, Surveyed
from survey.releases import TRANSFORMER_ENGINE

KERNELS = (
    Surveyed("te_eager", "attention.apply_rotary_pos_emb", "--like transformer-engine"),
    Surveyed("te_eager", "RotaryPositionEmbedding", ROWS),
)

FAULTS = (
    Fault(
        "te-cast",
        Kind.CAST,
        {"RotaryPositionEmbedding": "/cast/"},
        "The positions are then counted in 16 bits too, so in bfloat16 they are wrong from 257.",
        "`attention/rope.py`, lines 61 and 81",
    ),
)

PROJECT = Project("te", "Transformer Engine", TRANSFORMER_ENGINE.version, KERNELS, FAULTS)
