"""Which tokens of a sequence one rank holds, when a long context is shared among several."""

from sympy import floor

from ropespec.spec.clause import Clause
from ropespec.spec.notation import either, integer
from ropespec.spec.rotation import p
from ropespec.spec.storage.layout import boundary, offset, token

cp_size = integer("cp_size", "the number of ranks that share each sequence")
cp_rank = integer("cp_rank", "the rank, from 0 to cp_size - 1")
whole_length = integer("whole_length", "a sequence's length on all ranks: a multiple of 2 cp_size")

chunk_length = integer("chunk_length", "the number of tokens in each chunk of the sequence")
local_place = integer("local_place", "the token's place among this rank's tokens of its sequence")

CONTEXT_PARALLEL = Clause(
    "positions.context-parallel",
    "A sequence is cut into 2 cp_size equal chunks. A rank holds the chunk of its own number, and "
    "then the one as far from the end, which evens out causal attention's work. Packed boundaries "
    "count the tokens of all ranks, and so are divided by cp_size.",
    {
        chunk_length: floor(whole_length / (2 * cp_size)),
        local_place: token - floor(boundary / cp_size),
        p: offset
        + either(
            local_place < chunk_length,
            cp_rank * chunk_length + local_place,
            (2 * cp_size - 1 - cp_rank) * chunk_length + local_place - chunk_length,
        ),
    },
)
