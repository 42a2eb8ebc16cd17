from survey.engines.faults import Fault, Kind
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

FAULTS = (
    Fault(
        "liger-one-token",
        Kind.STRIDES,
        {
            "LigerRopeFunction": "/mix-b3s1h.*cos.sin.transposed.* memory.bounds",
            "LigerLlama4": "/mix-b3s1h.*transposed.* memory.race",
        },
        "With one token in each row, `contiguous()` leaves a transposed tensor's token stride as "
        "it was. `LigerRopeFunction` then reads past `cos`. In Llama 4's kernel, the rows of the "
        "data or of a gradient overlap.",
        "`rope.py`, lines 183 and 193; `llama4_rope.py`, lines 13 and 141",
    ),
    Fault(
        "liger-offsets",
        Kind.OVERFLOW,
        {"LigerStrided": "memory.overflow"},
        "A head's offset, if the data is stored head-major: from 132,105 tokens.",
        "`rope.py`, line 336",
    ),
)

PROJECT = Project("liger", "Liger", installed("liger_kernel"), KERNELS, FAULTS)
