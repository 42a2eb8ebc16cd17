"""An eager cache write is proved for every slot mapping, unless some mapping would break it."""

import pytest
import torch
from recipes import turn
from verify.verifying import outcome, proof_of, reasons

import ropespec
from ropespec.proofs.kernels import report, results
from ropespec.verification.invocations import invocations_for
from ropespec.verification.replay import ReplayHarness

THREE_TOKENS, NINETEEN = 3, 19


@pytest.fixture
def prove(monkeypatch):
    """In one call, with 16 slots in a block, and with no real call to fall back on."""
    monkeypatch.setattr(ReplayHarness, "disagreement", lambda *_: None)

    def proved(store, tokens=THREE_TOKENS, **options):
        def one_call(*arguments):
            calls, unsized = invocations_for(*arguments)
            return [next(one for one in calls if one.sizes.tokens == tokens)], unsized

        @ropespec.kernel(layout="thd", dtypes=["float32"], head_dims=[4], **options)
        def fused(x, cos, sin, k_cache, slots):
            key = turn(x, cos[:, None], sin[:, None])
            cache = store(k_cache, slots, key)
            return key if cache is None else (key, cache)

        monkeypatch.setattr("ropespec.verification.prover.invocations_for", one_call)
        return proof_of(fused)

    return proved


def masked(cache, slots, key, live=True):
    live = (slots >= 0) & live
    cache[slots[live] // 16, slots[live] % 16] = key[live]


def copied(cache, slots, key):
    (live,) = (slots != -1).nonzero(as_tuple=True)
    cache.flatten(0, 1).index_copy_(0, slots.index_select(0, live), key[live])


def narrowed(cache, slots, key):
    live, slots = slots >= 0, slots.int().clamp(min=0)
    cache[(slots >> 4)[live], (slots & 15)[live]] = key[live]


def functional(cache, slots, key):
    live = slots >= 0
    return cache.flatten(0, 1).index_put((slots[live],), key[live]).view_as(cache)


def unpadded(cache, slots, key):
    cache.flatten(0, 1).scatter_(0, slots[:, None, None].expand_as(key), key)


def looped(cache, slots, key):
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            cache[slot // 16, slot % 16] = key[token]


def printed(proof):
    passed = results.Tested("pass", "", "")
    verification = report.Verification(
        results.KernelLabel("fused", "", {}, None), "", proof, passed
    )
    return " ".join(" ".join(report.lines(verification)).split())


@pytest.mark.parametrize("store", [masked, copied, narrowed, functional])
def test_a_correct_write_is_proved_for_every_mapping(prove, store):
    text = printed(prove(store))
    assert text.startswith("fused: proved for all data and every slot mapping without repeats")
    assert "any tokens may be padding" in text and "Not proved for all slot" not in text


def test_without_padding_a_long_call_is_proved_for_every_mapping(prove):
    text = printed(prove(unpadded, NINETEEN, padding=False))
    assert "fused: proved" in text and "without repeats, in which no token is padding" in text


def test_a_long_call_keeps_the_listed_padding_and_says_why(prove):
    text = printed(prove(masked, NINETEEN))
    assert "fused: proved" in text and "with the padding listed past 4 tokens" in text
    assert "Not proved for all slot mappings: - eager code sees all tokens at once" in text


def test_slots_that_reach_python_keep_the_listed_mappings(prove):
    text = printed(prove(looped))
    assert "fused: proved for all data, but" in text and "with two slot mappings each" in text
    assert "reaches Python through tolist" in text and "every slot mapping" not in text


def unless(related):
    """Drops a token whose slot is so related to that of the token before it."""

    def store(cache, slots, key):
        earlier, later = slots[:-1], slots[1:]
        dropped = related(earlier, later) & (earlier >= 0)
        masked(cache, slots, key, torch.cat([torch.tensor([True]), ~dropped]))

    return store


def moved(change):
    return lambda cache, slots, key: masked(cache, change(slots), key)


def after_padding(cache, slots, key):
    is_gap = (slots[0] >= 0) & (slots[1] < 0)
    masked(cache, slots, key, ~is_gap)


FAULTS = {
    "one slot is moved": moved(lambda slots: slots + (slots == 37)),
    "one slot is dropped": lambda cache, slots, key: masked(cache, slots, key, slots != 37),
    "one slot, with no comparison": moved(lambda s: s + (1 - (s - 37).abs()).clamp(min=0)),
    "the last block's start": moved(lambda slots: slots - (slots == 48).long()),
    "adjacent": unless(lambda earlier, later: (later == earlier + 1) & (later < 16)),
    "descending": unless(lambda earlier, later: later == earlier - 1),
    "same block": unless(lambda earlier, later: earlier // 16 == later // 16),
    "padding in the middle": after_padding,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_some_mappings_is_refuted(prove, fault):
    proof = prove(FAULTS[fault])
    assert outcome(proof, "values").verdict == "refuted", reasons(proof)


def anothers_block(cache, slots, key):
    cache[(slots.flip(0) + torch.tensor([42, 0, -42])) // 16, slots % 16] = key


def cleared_first(cache, slots, key):
    cache[3, 15] = 0
    unpadded(cache, slots, key)


def copied_afterwards(cache, slots, key):
    unpadded(cache, slots, key)
    cache[3, 15] = key[0]


def added(cache, slots, key):
    flat = cache.flatten(0, 1)
    flat.index_add_(0, slots, key - flat[[63, 42, 21]])


def hard_coded(cache, slots, key):
    unpadded(cache, torch.tensor([63, 42, 21]), key)


@pytest.mark.parametrize(
    ("store", "reason"),
    [
        (anothers_block, "the slots of two tokens"),
        (cleared_first, "a place that no slot gives"),
        (copied_afterwards, "a place that no slot gives"),
        (added, "adds to what a slot holds"),
        (hard_coded, "is not just the caches"),
        (unless(lambda earlier, later: later == earlier + 7), "slots of several tokens"),
    ],
)
def test_what_is_right_in_the_mapping_that_is_run_is_not_proved_for_all(prove, store, reason):
    """That mapping is 63, 42, 21."""
    assert reason in prove(store, padding=False).evidence.only_listed_slots


def test_state_that_the_first_run_fills_is_not_forgotten(prove):
    seen = set()

    def store(cache, slots, key):
        seen.add(len(key))
        masked(cache, slots, key)

    assert prove(store).verdict == "unknown"
