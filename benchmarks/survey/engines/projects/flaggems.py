from survey.engines.faults import Fault, Kind, script
from survey.engines.kernels import Project, Surveyed
from survey.releases import FLAGGEMS

KERNELS = (
    Surveyed("flaggems_triton", "out_of_place", title="apply_rotary_pos_emb_kernel"),
    Surveyed("flaggems_triton", "in_place", title="apply_rotary_pos_emb_inplace_kernel"),
)

FAULTS = (
    Fault(
        "flaggems-race",
        Kind.PRACTICAL,
        {"inplace": "compiled for an H100.* in a race"},
        "The in-place kernel loads each channel's partner and then stores the channel, with no "
        "barrier. In a head of 64 channels or more, the two belong to different warps, so a warp "
        "that runs late reads a partner that is already rotated. How often that happens on a card"
        " was not measured.",
        script("flaggems_race"),
    ),
    Fault(
        "flaggems-offsets",
        Kind.OVERFLOW,
        {"flaggems": "memory.overflow"},
        "A head's offset, if the data is stored head-major: from 132,105 tokens.",
        "`fused/rotary_embedding.py`, lines 81 and 161",
    ),
)

PROJECT = Project("flaggems", "FlagGems", FLAGGEMS.version, KERNELS, FAULTS)
