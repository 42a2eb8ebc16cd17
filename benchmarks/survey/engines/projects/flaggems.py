from survey.engines.kernels import Project, Surveyed
from survey.releases import FLAGGEMS

KERNELS = (
    Surveyed("flaggems_triton", "out_of_place", title="apply_rotary_pos_emb_kernel"),
    Surveyed("flaggems_triton", "in_place", title="apply_rotary_pos_emb_inplace_kernel"),
)

FAULTS = ()

PROJECT = Project("flaggems", "FlagGems", FLAGGEMS.version, KERNELS, FAULTS)
