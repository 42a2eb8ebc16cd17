"""Mistakes in which chunks of a sequence a rank takes itself to hold."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import Mistake
from ropespec.oracle.evaluate.arrays import Integers

Chunks = Callable[[int, int], tuple[int, int]]  # from the rank, and the number of ranks


def _held(chunks: Chunks, context: CallContext) -> Integers:
    staged, lengths = context.inputs.staged, context.lengths
    rank, size = int(staged["cp_rank"]), int(staged["cp_size"])
    if lengths is None:
        lengths = np.array(context.positions().shape[-1:])
    tokens = [np.arange(0)]
    for first, length in zip(np.cumsum(lengths) - lengths, lengths // (2 * size), strict=True):
        tokens += [first + chunk * length + np.arange(length) for chunk in chunks(rank, size)]
    return np.concatenate(tokens)


def _holding(id: str, summary: str, chunks: Chunks) -> Mistake:
    return Mistake(
        f"context-parallel.{id}",
        summary,
        "of 2 cp_size equal chunks, a rank holds chunk cp_rank and chunk 2 cp_size - 1 - cp_rank",
        when=lambda context: context.signature.takes("cp_size"),
        held=partial(_held, chunks),
    )


MISTAKES = (
    _holding(
        "no-mirror",
        "you take a rank's tokens for one unbroken run of the sequence",
        lambda rank, size: (2 * rank, 2 * rank + 1),
    ),
    _holding(
        "no-mirror",
        "you take a rank's second chunk to follow its first",
        lambda rank, size: (rank, rank + 1),
    ),
    _holding(
        "no-mirror",
        "you take a rank's second chunk for chunk cp_size + cp_rank",
        lambda rank, size: (rank, size + rank),
    ),
    _holding(
        "rank-ignored",
        "every rank counts its tokens from the start of the sequence",
        lambda rank, size: (0, 1),
    ),
    _holding(
        "rank-ignored",
        "every rank takes the first chunk and the last, as rank 0 does",
        lambda rank, size: (0, 2 * size - 1),
    ),
)
