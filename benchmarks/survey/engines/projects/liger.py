from survey.engines.kernels import Project, Surveyed
from survey.releases import installed

FUNCTIONS = {
    "liger": "LigerRopeFunction",
    "liger-strided": "LigerStridedRopeFunction",
    "liger-mrope": "LigerQwen2VLMRopeFunction",
    "liger-llama4": "LigerLlama4RopeFunction",
}
KERNELS = (
    *(
        Surveyed("liger_triton", f"ops.{name}.apply", f"--like {preset}", name)
        for preset, name in FUNCTIONS.items()
    ),
)

FAULTS = ()

PROJECT = Project("liger", "Liger", installed("liger_kernel"), KERNELS, FAULTS)
