"""From the sizes of an image or a video to the position of each of its tokens."""

from sympy import Mod, floor

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer
from ropespec.spec.rotation import p

patch = integer("patch", "the token's index within its grid")
extent = integer("extent", "the grid's size along the axis")
side = integer("tile_side", "the size along the axis of a tile of tokens that will be merged")
tile = integer("tile_tokens", "the number of tokens in a tile")
later_tiles = integer("later_tiles", "the product of extent / tile_side over the later axes")
later_sides = integer("later_sides", "the product of tile_side over the later axes")

GRID = Clause(
    "positions.grid",
    "Given a grid, a token's position on an axis is its coordinate there, from 0. Tiles follow one "
    "another with the last axis running fastest, and so do the tokens in a tile. A tile is one "
    "token, or with `merge` a square in the last two axes, as in Qwen's vision towers.",
    {
        p: side * Mod(floor(patch / (tile * later_tiles)), extent / side, evaluate=False)
        + Mod(floor(Mod(patch, tile, evaluate=False) / later_sides), side, evaluate=False)
    },
)
