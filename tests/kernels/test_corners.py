"""Shortcuts that are right on ordinary calls. Each fails its probe, which its cure passes."""

import pytest
import torch
from faults.kernels.subject import inv_freq, spin
from faults.running import check

import ropespec


def angles_at(positions, config):
    return positions[..., None].float() * inv_freq(config)


def result_with_the_datas_strides(faulty):
    def rope(x, positions, config):
        result = spin(x, angles_at(positions, config))
        if not faulty:
            return result
        out = torch.empty_strided(x.shape, x.stride())
        for row, values in zip(out, result, strict=True):
            row.copy_(values)
        return out

    return rope


def rows_counted_from_the_shape(faulty):
    def rope(x, positions, config):
        if faulty:
            positions = positions.as_strided(positions.shape, (positions.shape[1], 1))
        return spin(x, angles_at(positions, config))

    return rope


def tiles_of_eight_pairs(faulty):
    def rope(x, positions, config):
        angles = angles_at(positions, config)
        if faulty:
            angles[..., angles.shape[-1] // 8 * 8 :] = 0
        return spin(x, angles)

    return rope


def positions_in_23_bits(faulty):
    return lambda x, positions, config: spin(
        x, angles_at(positions % 2**23 if faulty else positions, config)
    )


def gradients_only_if_the_query_trains(faulty):
    def rope(q, k, positions, config):
        with torch.set_grad_enabled(q.requires_grad or not faulty):
            return tuple(spin(x, angles_at(positions, config)) for x in (q, k))

    return rope


def angles_negated_in_place(faulty):
    class Turn(torch.autograd.Function):
        @staticmethod
        def forward(context, x, angles):
            context.angles = angles
            return spin(x, angles)

        @staticmethod
        def backward(context, upstream):
            return spin(upstream, context.angles.neg_() if faulty else -context.angles), None

    return lambda x, positions, config: Turn.apply(x, angles_at(positions, config))


def cache_that_grows_once(faulty):
    class Growing:
        def __init__(self, config):
            self.config, self.angles, self.grown = config, torch.zeros(0), 0

        def __call__(self, x, positions):
            if positions.max() >= len(self.angles) and (self.grown < 2 or not faulty):
                self.angles = angles_at(torch.arange(positions.max() + 1), self.config)
                self.grown += 1
            return spin(x, self.angles[positions.clamp(max=len(self.angles) - 1)])

    return Growing


def product_when_decoding(faulty):
    def rope(x, positions, config):
        if faulty and x.shape[2] == 1:
            return spin(x, (positions[..., None].float() @ inv_freq(config)[None]).float())
        return spin(x, angles_at(positions, config))

    return rope


def text_known_by_two_axes(faulty):
    def rope(x, positions, rope):
        angles = angles_at(positions, rope.to_config())
        if faulty and torch.equal(positions[1], positions[2]):
            return spin(x, angles[1])
        parts = angles.split(list(rope.axes.sections), -1)
        return spin(x, torch.cat([part[axis] for axis, part in enumerate(parts)], -1))

    return rope


def shift_skipped(is_idle):
    def build(faulty):
        def shift(x, old_positions, positions, config):
            moves = positions - old_positions
            return x.clone() if faulty and is_idle(moves) else spin(x, angles_at(moves, config))

        return shift

    return build


def one_empty_sequence_at_most(faulty):
    def rope(x, cu_seqlens, offsets, config):
        tokens = torch.arange(len(x))
        which = torch.searchsorted(cu_seqlens, tokens, right=True) - 1
        starts = cu_seqlens[which]
        if faulty:
            which = which.minimum(torch.searchsorted(cu_seqlens, starts) + 1)
        angles = angles_at(tokens - starts + offsets[which], config)
        return spin(x.transpose(0, 1)[None], angles[None])[0].transpose(0, 1)

    return rope


def first_columns_permuted(faulty):
    def permute(wq, wk, heads, kv_heads):
        def converted(w, count):
            result = w.unflatten(0, (count, 2, -1)).transpose(1, 2).reshape(w.shape)
            return torch.cat([result[:, :8192], w[:, 8192:]], 1) if faulty else result

        return converted(wq, heads), converted(wk, kv_heads)

    return permute


def attention_with(mistake):
    def build(faulty):
        def attend(q, k, v, positions, k_positions, config):
            q, k = spin(q, angles_at(positions, config)), spin(k, angles_at(k_positions, config))
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
            scores = q @ k.mT / q.shape[-1] ** 0.5
            masked = scores.masked_fill(
                k_positions[:, None, None] > positions[:, None, :, None], -torch.inf
            )
            return (mistake(scores, masked) if faulty else masked).softmax(-1) @ v

        return attend

    return build


def unmasked_decoding(scores, masked):
    return scores if scores.shape[2] == 1 else masked


def own_maximum_for_each_split(_, masked):
    return torch.cat([part - part.amax(-1, True) for part in masked.split(16_384, -1)], -1)


def first_block_sets_the_maximum(_, masked):
    return masked - masked[..., :256].amax(-1, True)


@pytest.mark.parametrize(
    "probe, build, options",
    [
        ("expanded-rows", rows_counted_from_the_shape, {}),
        ("width", tiles_of_eight_pairs, {}),
        ("farthest", positions_in_23_bits, {}),
        ("gradient-frozen-*", gradients_only_if_the_query_trains, {"backward": True}),
        ("gradient-retained", angles_negated_in_place, {"backward": True}),
        ("regrowing", cache_that_grows_once, {}),
        ("mix-*s1h*autocast", product_when_decoding, {}),
        ("equal-axes-*", text_known_by_two_axes, {"axes": "mrope"}),
        ("moves-rolled", shift_skipped(lambda moves: not moves.sum()), {}),
        ("moves-tail", shift_skipped(lambda moves: not moves[0, 0]), {}),
        ("padded", one_empty_sequence_at_most, {"layout": "thd"}),
        ("hidden-size", first_columns_permuted, {}),
        ("later-keys", attention_with(unmasked_decoding), {}),
        ("split-cache", attention_with(own_maximum_for_each_split), {}),
        ("wrapped-ring", attention_with(first_block_sets_the_maximum), {}),
        ("expanded", result_with_the_datas_strides, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_shortcut_fails_and_its_cure_passes(probe, build, options):
    kernels = (ropespec.kernel(build(faulty), dtypes="float32", **options) for faulty in (0, 1))
    assert [check(kernel, select=probe).verdict for kernel in kernels] == ["pass", "fail"]
