"""Finds the order in which a layer hands its channels to attention.

Scores do not depend on an order that q and k share, and DeepSeek's code changes it while it
rotates. The baseline is reordered too, so it cannot show which of the projection's channels were
paired. That is found by matching it with what the projections returned.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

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


def channel_order(baseline: Attention, rope: Rope) -> ChannelOrder:
    pairs = pairs_of(rope)
    queries = _sorted_by_source(baseline, "q", np.arange(rope.head_dim))
    if queries is None:
        stated = np.arange(rope.head_dim)
        stated[pairs.read] = pairs.written
        return ChannelOrder({"q": stated, "k": stated}, seen=False)
    # Under MLA the rest of a key is from another projection, and a shared key is from none here.
    keys, window = queries.copy(), np.sort(pairs.read.ravel())
    if (own := _sorted_by_source(baseline, "k", queries[window])) is not None:
        keys[window] = own
    return ChannelOrder({"q": queries, "k": keys}, seen=True)


def _sorted_by_source(baseline: Attention, name: str, channels: Integers) -> Integers | None:
    """These channels of the first head, in the order that some projection has them in."""
    wanted = _unit_columns(baseline.tensors[name][:, 0][..., channels])
    for projection in baseline.projections:
        alike, columns = (wanted.T @ _unit_columns(projection)).abs().max(1)
        if alike.min() > _ALIKE and (columns.sort().values.diff() == 1).all():
            return np.asarray(channels[columns.argsort().numpy()])
    return None


def _unit_columns(tensor: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(tensor.flatten(0, 1).double(), dim=0)
