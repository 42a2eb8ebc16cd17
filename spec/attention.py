"""Attention over rotated queries and keys, and ALiBi, which biases the score instead."""

from sympy import And, Eq, exp, floor, oo, sqrt

from ropespec.spec.clause import Clause
from ropespec.spec.notation import (
    binade,
    either,
    integer,
    max_keys,
    real,
    size,
    sum_channels,
    sum_keys,
    sum_queries,
)
from ropespec.spec.rotation import d, omega
from ropespec.spec.storage.layout import H, head

query = real("query", "a channel of the rotated query")
key = real("key", "the same channel of a rotated key")
value = real("value", "a channel of that key's value")
p_q = real("p_q", "the query's position")
p_k = real("p_k", "the key's position")
seq_q = integer("seq_q", "the sequence that the query belongs to")
seq_k = integer("seq_k", "the sequence that the key belongs to")
H_kv = integer("H_kv", "the number of key heads, which divides H")
scale_given = real("scale_given", "the softmax scale that a model asks for")
upstream = real("upstream", "a channel of the output's gradient")

kv_head = integer("kv_head", "the key head that serves a query head")
scale = real("scale", "the factor on the dot product")
bias = real("bias", "what is added to the score")
score = real("score", "the query's score for the key")
visible = integer("visible", "1 if the query attends to the key, else 0")
peak = real("peak", "the query's highest visible score")
mass = real("mass", "the key's weight before normalising")
weight = real("weight", "the key's share of the attention")
attended = real("attended", "a channel of the output")
slope = real("slope", "ALiBi's slope for the head")
H_2 = integer("H_2", "the largest power of two that does not exceed H")
d_weight = real("d_weight", "the gradient of the key's weight: FlashAttention's dP")
d_mean = real("d_mean", "the mean of d_weight under the weights: FlashAttention's delta")
d_score = real("d_score", "the gradient of the score: FlashAttention's dS")
d_query = real("d_query", "the gradient of the rotated query's channel")
d_key = real("d_key", "the gradient of the rotated key's channel")
d_value = real("d_value", "the gradient of the value's channel")

GROUPS = Clause(
    "attention.groups",
    "Consecutive query heads share a key head.",
    {kv_head: floor(head * H_kv / H)},
)

SCORE = Clause(
    "attention.score",
    "A score is the scaled dot product of the rotated query and the rotated key.",
    {scale: 1 / sqrt(d), bias: 0, score: scale * sum_channels(query * key) + bias},
)

CAUSAL = Clause(
    "attention.causal",
    "A query sees the keys of its own sequence that are not at a later position. The mask "
    "follows positions and not rows, so decoding against a cache equals prefill.",
    {visible: either(And(p_k <= p_q, Eq(seq_q, seq_k)), 1, 0)},
)

NONCAUSAL = Clause(
    "attention.noncausal",
    "Without a causal mask, a query sees every key of its own sequence.",
    {visible: either(Eq(seq_q, seq_k), 1, 0)},
)

GIVEN_SCALE = Clause(
    "attention.given-scale",
    "A model may give the factor on the dot product, as DeepSeek does under YaRN.",
    {scale: scale_given},
)

SOFTMAX = Clause(
    "attention.softmax",
    "The output is the values' mean under the softmax of the visible scores. Values are not "
    "rotated.",
    {
        peak: max_keys(either(Eq(visible, 1), score, -oo)),
        mass: either(Eq(visible, 1), exp(score - peak), 0),
        weight: mass / sum_keys(mass),
        attended: sum_keys(weight * value),
    },
)

BACKWARD = Clause(
    "attention.gradient",
    "The output's gradient goes back through the mean, the softmax and the dot product. A key "
    "and its value collect from every query of every head that they serve. The gradients of q "
    "and k are those of the rotated query and key, under the transposed rotation.",
    {
        d_value: sum_queries(weight * upstream),
        d_weight: sum_channels(upstream * value),
        d_mean: sum_keys(weight * d_weight),
        d_score: weight * (d_weight - d_mean),
        d_query: scale * sum_keys(d_score * key),
        d_key: scale * sum_queries(d_score * query),
    },
)

ALIBI = Clause(
    "alibi",
    "ALiBi (Press et al., 2021) rotates nothing. A score loses the distance times its head's "
    "slope. Heads past a power of two take every other slope of the next power of two.",
    {
        omega: 0,
        H_2: binade(H),
        slope: 2 ** either(head < H_2, -8 * (head + 1) / H_2, -4 * (2 * (head - H_2) + 1) / H_2),
        bias: -slope * size(p_q - p_k),
    },
)

ATTENTION = (GROUPS, SCORE, CAUSAL, SOFTMAX)
