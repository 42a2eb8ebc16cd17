"""Finds the order in which a layer hands its channels to attention.

Scores do not depend on an order that q and k share, and DeepSeek's code changes it while it
rotates. The baseline is reordered too, so it cannot show which of the projection's channels were
paired. That is found by matching it with what the projections returned.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from ropespec.conformance.audit.recorder import Attention
from ropespec.oracle.evaluate.arrays import Integers
from ropespec.oracle.geometry import pairs_of
from ropespec.spec.rope import Rope

# The least correlation, over a call's tokens, between a channel and the one that it is a copy of.
_ALIKE = 0.999


@dataclass(frozen=True)
class ChannelOrder:
    of: Mapping[str, Integers]  # for q and k: where each channel of the projection's head is
    seen: bool  # else it is the config's
    gain: float = 1.0  # of the scores, from the factors on q and k before the rotation


def channel_order(baseline: Attention, rope: Rope) -> ChannelOrder:
    pairs = pairs_of(rope)
    if not (found := _source(baseline, "q", np.arange(rope.head_dim))):
        stated = np.arange(rope.head_dim)
        stated[pairs.read] = pairs.written
        return ChannelOrder({"q": stated, "k": stated}, seen=False)
    # Under MLA the rest of a key is from another projection, and a shared key is from none here.
    (queries, q_gain), window = found, np.sort(pairs.read.ravel())
    keys = queries.copy()
    keys[window], k_gain = _source(baseline, "k", queries[window]) or (queries[window], 1.0)
    return ChannelOrder({"q": queries, "k": keys}, seen=True, gain=q_gain * k_gain)


def turned_from_projection(baseline: Attention, name: str, rope: Rope) -> bool:
    """Whether the first head's pairs are no copy of a projection's, and yet have their lengths."""
    pairs = pairs_of(rope)
    if _source(baseline, name, np.sort(pairs.written.ravel())):
        return False

    def lengths(heads: torch.Tensor, channels: Integers) -> torch.Tensor:
        """Squared, and ready to be correlated over the tokens."""
        first, second = (heads[..., each] for each in channels)
        squares = first.square() + second.square()
        return normalize(squares - squares.mean(0), dim=0)

    wanted = lengths(_columns(baseline.tensors[name][:, :1].transpose(1, 2)), pairs.written)
    for given in map(_columns, baseline.projections):
        if len(given) == len(wanted) and given.shape[1] >= rope.head_dim:
            heads = given.unfold(1, rope.head_dim, rope.head_dim)
            if ((lengths(heads, pairs.read) * wanted).sum(0) > _ALIKE).all(-1).any():
                return True
    return False


def _source(baseline: Attention, name: str, channels: Integers) -> tuple[Integers, float] | None:
    """These channels of the first head in the order that some projection has them in, and how
    many times larger they are than there."""
    wanted = _columns(baseline.tensors[name][:, 0][..., channels])
    for given in map(_columns, baseline.projections):
        if len(given) != len(wanted):  # such as with keys that stand for no one token
            continue
        alike, columns = (normalize(wanted, dim=0).T @ normalize(given, dim=0)).abs().max(1)
        if alike.min() > _ALIKE and (columns.sort().values.diff() == 1).all():
            gain = float(wanted.norm() / given[:, columns].norm())
            return channels[columns.argsort().numpy()], gain
    return None


def _columns(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten(0, 1).double()
