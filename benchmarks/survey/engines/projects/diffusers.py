from survey.engines.kernels import Project, Surveyed
from survey.releases import DIFFUSERS

KERNELS = (
    Surveyed("diffusers_eager", "embeddings.apply_rotary_emb", "--like diffusers"),
    Surveyed("diffusers_eager", "flux_table", title="FluxPosEmbed"),
    Surveyed("diffusers_eager", "wan_table", title="WanRotaryPosEmbed"),
)

FAULTS = ()

PROJECT = Project("diffusers", "diffusers", DIFFUSERS.version, KERNELS, FAULTS)
