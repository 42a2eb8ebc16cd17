"""How engines find an element, a table row or a cached key in memory."""

from sympy import Function, Mod, ceiling, floor

from ropespec.spec.clause import Clause
from ropespec.spec.notation import either, integer
from ropespec.spec.rotation import d
from ropespec.spec.storage.layout import AXES, address, channel, token

STRIDES = {
    "b": integer("row_stride", "the distance in memory between batch rows"),
    "h": integer("head_stride", "the distance in memory between heads"),
    "s": integer("token_stride", "the distance in memory between tokens"),
    "d": integer("channel_stride", "the distance in memory between channels"),
}

page_size = integer("page_size", "the number of tokens in a page, or block, of the KV cache")
page_index = integer("page_index", "the token's page, counted within its sequence")
slot = integer("slot", "the token's place in the paged cache")
tile = integer("tile", "the number of channels that one program handles")
tiles = integer("tiles", "the number of programs for one head")
program = integer("program", "the program's index")
lane = integer("lane", "the index within a tile")
active = integer("active", "1 if the lane's mask lets it read and write, else 0")
parent_hash = integer("parent_hash", "the hash of the block before, or the root for the first")
block_tokens = integer("block_tokens", "the tokens of a full block, as one number")
extra_keys = integer("extra_keys", "the block's adapter, images and salt, as one number")
block_hash = integer("block_hash", "the key under which a prefix cache holds the block")

# The sequence's block table, and the prefix cache's hash function.
page_of = Function("page_of", integer=True)
hash_of = Function("hash_of", integer=True)

STRIDED = Clause(
    "address.strided",
    "In a view, each index has a stride of its own. Packed tokens are a single batch row.",
    {address: sum(AXES[letter][0] * stride for letter, stride in STRIDES.items())},
)

PAGED = Clause(
    "address.paged",
    "A paged cache keeps a sequence's tokens in pages, which its block table lists.",
    {
        page_index: floor(token / page_size),
        slot: page_of(page_index) * page_size + Mod(token, page_size, evaluate=False),
    },
)

TILED = Clause(
    "address.tiled",
    "Programs cover a head in tiles, usually a power of two wide. A mask turns off the lanes "
    "past its end.",
    {tiles: ceiling(d / tile), channel: program * tile + lane, active: either(channel < d, 1, 0)},
)

BLOCK_HASH = Clause(
    "address.block-hash",
    "A prefix cache keys a full block by the hash of the block before it, its tokens, and its "
    "extra keys: whatever else decides what is cached, such as an adapter or an image.",
    {block_hash: hash_of(parent_hash, block_tokens, extra_keys)},
)
