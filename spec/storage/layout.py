"""The order of a tensor's axes, and the position of a token that is addressed by its row."""

from ropespec.spec.clause import Clause
from ropespec.spec.notation import integer
from ropespec.spec.rotation import d, p

B = integer("B", "the number of batch rows")
H = integer("H", "the number of heads")
S = integer("S", "the number of tokens in a batch row")
T = integer("T", "the number of packed tokens")
row = integer("row", "the batch row")
head = integer("head", "the head")
token = integer("token", "the token's index: in its batch row, or among the packed tokens")
channel = integer("channel", "the channel")
address = integer("address", "the element's offset in a contiguous tensor")
offset = integer("offset", "the position of a sequence's first token")
boundary = integer("boundary", "the index of a sequence's first token: 0 unless it is packed")

# Each letter of a layout's name stands for an index and its extent.
AXES = {"b": (row, B), "h": (head, H), "s": (token, S), "t": (token, T), "d": (channel, d)}


def _layout(name: str, text: str) -> Clause:
    place = 0
    for letter in name:
        index, extent = AXES[letter]
        place = place * extent + index
    return Clause(f"layout.{name}", text, {address: place})


LAYOUTS = {
    "bhsd": _layout("bhsd", "Axes are batch, head, token, channel."),
    "bshd": _layout("bshd", "Axes are batch, token, head, channel."),
    "sbhd": _layout("sbhd", "Axes are token, batch, head, channel."),
    "thd": _layout("thd", "Axes are token, head, channel, with all sequences packed end to end."),
}

CONSECUTIVE = Clause(
    "positions.consecutive",
    "Given offsets or sequence boundaries, a token's position is its sequence's offset plus its "
    "place in that sequence.",
    {p: offset + token - boundary},
)
