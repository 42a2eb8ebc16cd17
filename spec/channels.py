"""Which channels rotate, which of them form a pair, and which table column serves which pair."""

from sympy import Mod, floor

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer
from ropespec.spec.rotation import d, i, r

start = integer("start", "the first rotated channel")
first = integer("first", "the channel that u is read from")
second = integer("second", "the channel that v is read from")
first_out = integer("first_out", "the channel that u_out is written to")
second_out = integer("second_out", "the channel that v_out is written to")
column = integer("column", "a column of a table")
columns = integer("columns", "the table's width")
served = integer("served", "the pair whose entry the column holds")

WINDOWS = {
    "leading": Clause(
        "window.leading",
        "The first r channels rotate. The others pass through unchanged.",
        {start: 0},
    ),
    "trailing": Clause(
        "window.trailing",
        "The last r channels rotate, as in MLA. The others pass through unchanged.",
        {start: d - r},
    ),
}

PAIRINGS = {
    "half": Clause(
        "pairing.half",
        "A channel in the window's first half pairs with the same channel of its second half.",
        {first: start + i, second: start + i + r / 2},
    ),
    "interleaved": Clause(
        "pairing.interleaved",
        "Neighbouring channels pair.",
        {first: start + 2 * i, second: start + 2 * i + 1},
    ),
}

OUTPUTS = {
    "same": Clause(
        "output.same",
        "A pair is written to the channels that it was read from.",
        {first_out: first, second_out: second},
    ),
    "deinterleaved": Clause(
        "output.deinterleaved",
        "Pairs are written in half order, as transformers' DeepSeek-V3 does. Scores are the "
        "same, and the tensors are not.",
        {
            first_out: PAIRINGS["half"].defines[first],
            second_out: PAIRINGS["half"].defines[second],
        },
    ),
}

TABLE_FORMS = {
    "compact": Clause(
        "table.compact",
        "One column for each pair.",
        {columns: r / 2, served: column},
    ),
    "tiled": Clause(
        "table.tiled",
        "The compact table twice, side by side: c0 c1 .. c0 c1 ..",
        {columns: r, served: Mod(column, r / 2, evaluate=False)},
    ),
    "repeated": Clause(
        "table.repeated",
        "Each column of the compact table twice: c0 c0 c1 c1 ..",
        {columns: r, served: floor(column / 2)},
    ),
}

FULL_TABLE = Clause(
    "table.full",
    "One column for each rotated channel, in the channels' order. u_out is computed with the "
    "entries of u's channel and v_out with those of v's, which may differ.",
)

WEIGHTS = Clause(
    "pairing.weights",
    "To serve a checkpoint under the other pairing, the rows of its query and key projections "
    "move, head by head, from each pair's old channels to its new ones. No value changes.",
)

CHANNEL_WEIGHTS = Clause(
    "pairing.channel-weights",
    "The biases of those projections, and the weights of a norm on queries or keys, have an entry "
    "for each channel. It moves as that channel's row does.",
)

SHARED_KEY = Clause(
    "shared-key",
    "In MLA the key's rotated channels are a tensor of their own, r wide, whose one head serves "
    "every query head.",
)
