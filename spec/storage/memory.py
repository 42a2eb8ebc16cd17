"""What a Triton or CUDA kernel may do with memory, whatever values it computes."""

from ropespec.spec.clause import Clause

# The most blocks, or programs, that CUDA launches along each axis of a grid.
GRID_LIMITS = (2**31 - 1, 65_535, 65_535)

BOUNDS = Clause(
    "memory.bounds",
    "A kernel reads and writes only elements of the tensor that a pointer came from, even if it "
    "discards what it read. The gaps in a strided view belong to other tensors.",
)

OVERFLOW = Clause(
    "memory.overflow",
    "An offset is computed in a type that holds it. Real batches pass 2^31 elements, where an "
    "int32 wraps.",
)

RACE = Clause(
    "memory.race",
    "Programs, blocks and threads run in any order. Unless a barrier orders them, none changes an "
    "element whose value another uses, and no two leave different bits in one element.",
)

GRID = Clause(
    "memory.grid",
    "A launch keeps to CUDA's limits: 2^31 - 1 blocks on the grid's first axis, 65,535 on the "
    "other two, and 1,024 threads in a block.",
)
