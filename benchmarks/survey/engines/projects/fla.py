from survey.engines.faults import Fault, Kind
from survey.engines.kernels import Project, Surveyed
from survey.releases import FLA

KERNELS = (Surveyed("fla_triton", "ops.rotary_embedding", "--like flash-attn"),)

FAULTS = (
    Fault(
        "fla-empty",
        Kind.EMPTY,
        {"fla": "/empty/.*ZeroDivisionError"},
        "It raises `ZeroDivisionError`.",
        "`modules/rotary/ops.py`, line 230, divides by a tile of no tokens.",
    ),
    Fault(
        "fla-grid",
        Kind.GRID,
        {"fla": "memory.grid"},
        "The batch is on the second axis: 65,536 sequences.",
        "`modules/rotary/ops.py`, line 232",
    ),
)

PROJECT = Project("fla", "FLA", FLA.version, KERNELS, FAULTS)
