"""Cache indices and parallel positions, against reshapes and slices."""

import numpy as np
import pytest

from ropespec.oracle.placement import cache_index, cache_shape, context_positions

SLOTS = np.array([49, 0, 146, 98, 48])  # a float's 49 * (1 / 49) is below 1


def test_a_paged_cache_is_a_list_of_slots():
    slots = np.arange(147 * 2 * 6).reshape(147, 2, 6)
    cache = slots.reshape(cache_shape("paged", 3, 49, 2, 6))
    assert np.array_equal(cache[cache_index("paged", SLOTS, 49, 2, 6)], slots[SLOTS])


@pytest.mark.parametrize("x", [1, 2, 6])
def test_a_split_cache_keeps_x_channels_together(x):
    slots = np.arange(147 * 2 * 6).reshape(147, 2, 6)
    cache = slots.reshape(3, 49, 2, 6 // x, x).transpose(0, 2, 3, 1, 4)
    assert cache.shape == cache_shape("split", 3, 49, 2, 6, x)
    assert np.array_equal(cache[cache_index("split", SLOTS, 49, 2, 6, x)], slots[SLOTS])


def test_an_mla_entry_is_the_latent_and_then_the_rotary_key():
    slots = np.arange(147 * 10).reshape(147, 1, 10)
    cache = slots.reshape(cache_shape("mla", 3, 49, 1, 10))
    assert np.array_equal(cache[cache_index("mla", SLOTS, 49, 1, 6)], slots[SLOTS, :, :6])
    assert np.array_equal(cache[cache_index("mla", SLOTS, 49, 1, 4, latent=6)], slots[SLOTS, :, 6:])


def test_a_slot_past_2_to_the_53_is_exact():
    page, entry, *_ = cache_index("paged", np.array([2**60 + 1]), 3, 1, 1)
    assert (page.item(), entry.item()) == divmod(2**60 + 1, 3)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_a_rank_holds_its_chunk_and_the_mirrored_one(size):
    lengths = [2 * size * each for each in (7, 0, 1, 49)]
    for rank in range(size):
        chunks = [np.split(np.arange(length), 2 * size) for length in lengths]
        expected = np.concatenate([each[k] for each in chunks for k in (rank, -1 - rank)])
        assert np.array_equal(context_positions(lengths, rank, size), expected)


def test_a_length_that_the_ranks_cannot_share_is_refused():
    with pytest.raises(ValueError, match="multiples of 4"):
        context_positions([6], 0, 2)
