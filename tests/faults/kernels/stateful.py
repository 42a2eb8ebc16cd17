"""Faults of state, of gradients and of compiling."""

import recipes
import torch
from faults.kernels.subject import MEMORY, TWO, faulty, inv_freq, length_of, spin, tabulate


@faulty("stale-cache")
class CachedByShape:
    def __init__(self, config):
        self.config, self.angles = config, None

    def __call__(self, x, positions):
        if self.angles is None or self.angles.shape[:2] != positions.shape:
            self.angles = positions[..., None] * inv_freq(self.config)
        return spin(x, self.angles)


@faulty("stale-cache")
def cached_by_width(x, positions, config):
    omega = MEMORY.setdefault(config["rotary_dim"], inv_freq(config))
    return spin(x, positions[..., None] * omega)


@faulty("stale-cache", scalings=("default", "linear"))
def cached_without_the_scaling(positions, config):
    key = config["rotary_dim"], config["rope_theta"]
    return tabulate(positions, MEMORY.setdefault(key, recipes.frequencies(config, 0)[0]))


@faulty("stale-cache", scalings=("dynamic",))
class NeverShrinks(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.longest = config, 0

    def forward(self, positions):
        self.longest = max(self.longest, length_of(positions))
        return tabulate(positions, *recipes.frequencies(self.config, self.longest))


@faulty("stale-cache", scalings=("dynamic",))
class ResetsOnlyWhenShort(NeverShrinks):
    def forward(self, positions):
        if length_of(positions) < self.config["max_position_embeddings"]:
            self.longest = 0
        return super().forward(positions)


@faulty("uninitialised-or-dead-buffer", backward=True)
class FilledInInferenceMode:
    def __init__(self, config):
        self.config, self.tables = config, None

    def __call__(self, x, positions):
        if self.tables is None:
            self.tables = torch.ones(()), inv_freq(self.config)
        gain, omega = self.tables
        return spin(x, positions[..., None] * omega) * gain


class _OnMeta(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.register_buffer("omega", inv_freq(config))

    def forward(self, x, positions):
        return spin(x, positions[..., None] * self.omega)


@faulty("uninitialised-or-dead-buffer", meta_init="init_weights")
class NotRefilled(_OnMeta):
    def init_weights(self):
        if self.omega.is_meta:  # which it no longer is, after to_empty
            self.omega = inv_freq(self.config)


@faulty("uninitialised-or-dead-buffer", meta_init="reset_parameters")
class RefilledWithZeros(_OnMeta):
    def reset_parameters(self):
        for buffer in self.buffers():
            buffer.zero_()


def _with_backward(backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x, cos, sin):
            context.save_for_backward(cos, sin)
            return recipes.turn(x, cos, sin)

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved_tensors), None, None

    return lambda x, cos, sin: Function.apply(x, cos[:, None], sin[:, None])


@faulty("backward", backward=True, dtypes=TWO)
def forward_kernel_reused(x, cos, sin):
    return _with_backward(recipes.turn)(x, cos, sin)


@faulty("backward", backward=True)
def gradient_rotated_in_place(x, cos, sin):
    return _with_backward(lambda g, c, s: g.copy_(recipes.turn(g, c, -s)))(x, cos, sin)


@faulty("backward", backward=True, scalings=("default", "yarn"))
def inverse_for_transpose(x, positions, config):
    def inverse(gradient, cos, sin):
        return recipes.turn(gradient, cos, -sin) / (cos**2 + sin**2).repeat(1, 1, 1, 2)

    return _with_backward(inverse)(x, *recipes.tables(positions, config))


@faulty("backward", backward=True)
def through_numpy(x, cos, sin):
    return torch.from_numpy(recipes.turn(x.detach(), cos[:, None], sin[:, None]).cpu().numpy()).to(
        x
    )


# No miscompilation of this torch is known to us, so these take another path under the compiler.
_COMPILED = {"request": {"thorough": True, "select": "d128/[ce]*"}}


@faulty("compiler-miscompile", **_COMPILED)
def compiled_path_pairs_neighbours(x, cos, sin):
    pairing = "interleaved" if torch.compiler.is_compiling() else "half"
    return recipes.turn(x, cos[:, None], sin[:, None], pairing)


@faulty("compiler-miscompile", **_COMPILED)
def compiled_path_drops_a_store(x, cos, sin):
    turned, half = recipes.turn(x, cos[:, None], sin[:, None]), x.shape[-1] // 2
    lost = torch.cat([turned[..., :half], x[..., half:]], -1)
    return lost if torch.compiler.is_compiling() else turned


@faulty("compiler-miscompile", **_COMPILED)
def compiled_path_narrows_the_table(x, cos, sin):
    if torch.compiler.is_compiling():
        cos, sin = (torch.round(table * 1024) / 1024 for table in (cos, sin))
    return recipes.turn(x, cos[:, None], sin[:, None])
