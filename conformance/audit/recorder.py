"""Records the queries, the keys and the softmax scale that reach each layer's attention."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Module
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from ropespec.conformance.audit.dataflow import Dataflow, Mark, RotationStage, tensors_in

# How a module computes attention, from the surest sign of it to the least sure.
Way = Literal["interface", "sdpa", "matmul"]
_WAYS: tuple[Way, ...] = ("interface", "sdpa", "matmul")
_IMPLEMENTATION = "ropespec"
_ROTARY = re.compile("Rotary|Rope|RoPE")


@dataclass
class Attention:
    """One layer's attention in one call."""

    path: str  # of its module
    way: Way
    tensors: dict[str, Tensor]  # q and k, as [batch, head, token, channel]
    marks: dict[str, Mark | None]
    scale: float | None  # None if it was not seen
    dtype: torch.dtype | None  # of the layer's input
    projections: list[Tensor]  # what the module's children returned, as [batch, token, channel]
    values: Tensor | None = None  # not seen in a matrix product

    @property
    def layer(self) -> int | None:
        number = re.search(r"\.(\d+)(\.|$)", self.path)
        return int(number[1]) if number else None


@dataclass
class Forward:
    """One call of the model."""

    shape: tuple[int, int]  # batch, tokens
    attentions: list[Attention] = field(default_factory=list)


@dataclass
class _Frame:
    """A module that is running."""

    module: Module
    dtype: torch.dtype | None = None
    projections: list[Tensor] = field(default_factory=list)
    scores: Attention | None = None  # recorded from a matrix product


class AttentionRecorder:
    """It changes the model, so it is for use within `state.restored`.

    Attention is never computed, and each attention module gets seeded random input. So a layer
    sees the same data in two runs, whatever the layers before it do.
    """

    def __init__(self, model: Module, head_dims: set[int]) -> None:
        self._head_dims = head_dims
        self._paths = {module: path for path, module in model.named_modules()}
        self._ways: dict[Module, Way] | None = None  # None until `settle`
        self._frames: list[_Frame] = []
        self._forwards: list[Forward] = []
        self._baseline = self._still = False
        self._flow = Dataflow(self._intercept, False)
        self._random = torch.Generator()

        AttentionInterface.register(_IMPLEMENTATION, _interface)
        AttentionMaskInterface.register(_IMPLEMENTATION, eager_mask)
        model.register_forward_pre_hook(self._begin, with_kwargs=True)
        for module in self._paths:
            module.training = False
            module.register_forward_pre_hook(self._enter, with_kwargs=True)
            module.register_forward_hook(self._leave, with_kwargs=True)
            vars(module)["_ropespec_attend"] = self._attend
            if hasattr(config := vars(module).get("config"), "_attn_implementation"):
                vars(config)["_attn_implementation_internal"] = _IMPLEMENTATION
            if "rope_deltas" in vars(module):  # left by the images of an earlier prompt
                vars(module)["rope_deltas"] = None

    @contextmanager
    def recording(self, baseline: bool, still: bool = False) -> Iterator[list[Forward]]:
        """If `still`, a module gets the same input for every token of every call."""
        self._baseline, self._still, self._frames, self._forwards = baseline, still, [], []
        self._flow = Dataflow(self._intercept, baseline)
        self._random.manual_seed(0)
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), self._flow:
            yield self._forwards

    def settle(self, seen: Sequence[Attention]) -> list[Attention]:
        """From a first call, chooses the modules to record. Those of a sparse attention's indexer,
        say, also multiply queries by keys, so in each layer only the surest way counts."""
        modules = {path: module for module, path in self._paths.items()}
        surest: dict[int | None, Way] = {}
        for each in sorted(seen, key=lambda each: _WAYS.index(each.way)):
            surest.setdefault(each.layer, each.way)
        chosen = [each for each in seen if each.way == surest[each.layer]]
        self._ways = {modules[each.path]: each.way for each in chosen}
        return chosen

    def _attends(self, module: Module) -> bool:
        return module in (self._ways or ())

    def _begin(self, model: Module, args: Any, kwargs: dict[str, Any]) -> Any:
        tokens, positions = kwargs["input_ids"], kwargs.get("position_ids")
        self._forwards.append(Forward(tuple(tokens.shape)))
        if self._still:
            self._random.manual_seed(0)
        if self._baseline:
            zeros = torch.zeros_like(tokens if positions is None else positions)
            return args, {**kwargs, "position_ids": zeros}
        return None

    def _is_hidden_state(self, value: object) -> bool:
        return (
            isinstance(value, Tensor)
            and value.is_floating_point()
            and value.shape[:-1] == self._forwards[-1].shape
        )

    def _enter(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._frames.append(frame := _Frame(module))
        hidden = args[0] if args else kwargs.get("hidden_states")
        if not self._attends(module) or not self._is_hidden_state(hidden):
            return None
        assert hidden is not None
        frame.dtype = hidden.dtype
        shape = hidden.shape[-1:] if self._still else hidden.shape
        drawn = torch.randn(shape, generator=self._random, device="cpu").to(hidden)
        drawn = drawn.expand_as(hidden).contiguous()
        return ((drawn, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": drawn})

    def _leave(self, module: Module, args: Any, kwargs: dict[str, Any], output: Any) -> Any:
        self._frames.pop()
        kind, given = type(module).__name__, list(tensors_in([args, *kwargs.values()]))
        if _ROTARY.search(kind) or "inv_freq" in module._buffers:
            return self._table(given, output)
        if not (self._frames and self._attends(self._frames[-1].module)):
            return None
        if "Norm" in kind:  # it is no part of RoPE, and after the rotation it would hide it
            plain = isinstance(output, Tensor) and given and given[0].shape == output.shape
            return given[0].to(output.dtype) if plain else None
        if self._baseline and self._is_hidden_state(output):
            self._frames[-1].projections.append(output.clone())
        return None

    def _table(self, given: Sequence[Tensor], output: Any) -> Any:
        """Marks a rotary module's table, and in the baseline makes it that of no rotation."""
        parts = list(tensors_in(output))
        rotated_data = {tensor.shape for tensor in given if tensor.ndim == 4}
        complex_table = isinstance(output, Tensor) and output.is_complex()
        two_tables = len(parts) == 2 and parts[0].shape == parts[1].shape
        if not (complex_table or two_tables) or parts[0].shape in rotated_data:
            return None
        if self._baseline:
            # Some return the sines first. At position 0 the cosines are the larger.
            cosines = int(two_tables and parts[1].float().sum() > parts[0].float().sum())
            parts = [torch.full_like(part, rank == cosines) for rank, part in enumerate(parts)]
        for part in parts:
            self._flow.marks[part] = Mark(RotationStage.TABLE)
        return parts[0] if complex_table else tuple(parts)

    def _record(self, way: Way, q: Tensor, k: Tensor, scale: float | None) -> Attention:
        frame, batch = self._frames[-1], self._forwards[-1].shape[0]
        given = {"q": q, "k": k}
        attention = Attention(
            self._paths[frame.module],
            way,
            {n: t.reshape(batch, -1, *t.shape[-2:]).to("cpu", copy=True) for n, t in given.items()},
            {name: self._flow.mark_of(tensor) for name, tensor in given.items()},
            scale,
            frame.dtype,
            [projection.cpu() for projection in frame.projections],
        )
        self._forwards[-1].attentions.append(attention)
        return attention

    def _attend(self, way: Way, q: Tensor, k: Tensor, v: Tensor, scale: Any) -> Tensor:
        attention = self._record(way, q, k, float(q.shape[-1] ** -0.5 if scale is None else scale))
        attention.values = v.reshape(len(attention.tensors["k"]), -1, *v.shape[-2:]).cpu().clone()
        return v.new_zeros((*q.shape[:-1], v.shape[-1]))

    def _intercept(
        self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Tensor | None:
        """For models that do not go through transformers' attention interface."""
        if not self._frames:
            return None
        frame = self._frames[-1]
        ways = _WAYS if self._ways is None else (self._ways.get(frame.module),)
        if name == "scaled_dot_product_attention" and "sdpa" in ways:
            q, k, v = (*args, *(kwargs[n] for n in ("query", "key", "value")[len(args) :]))[:3]
            return self._attend("sdpa", q, k, v, kwargs.get("scale"))
        if "matmul" not in ways:
            return None
        if name in ("matmul", "bmm", "baddbmm") and not frame.scores and self._are_scores(args):
            *others, q, k = args
            frame.scores = self._record("matmul", q, k.transpose(-1, -2), None)
            frame.scores.marks["k"] = self._flow.mark_of(k)
            # With every product at 1, the largest number that reaches the softmax is the scale.
            q, k = torch.zeros_like(q), torch.zeros_like(k)
            q[..., 0] = k[..., 0, :] = 1
            ones: Tensor = func(*others, q, k, **kwargs)
            return ones
        if name == "softmax" and args and frame.scores and frame.scores.scale is None:
            frame.scores.scale = float(args[0].max())
        return None

    def _are_scores(self, args: Sequence[Any]) -> bool:
        operands = list(tensors_in(args))[-2:]
        if len(operands) < 2 or min(operand.ndim for operand in operands) < 3:
            return False
        (batch, tokens), (q, k) = self._forwards[-1].shape, operands
        whole_rows = q.shape[0] % batch == 0 and k.shape[0] % batch == 0
        fits = q.shape[-2] == tokens <= k.shape[-1] and q.shape[-1] in self._head_dims
        return whole_rows and fits and not isinstance(k, torch.nn.Parameter)


def _interface(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """What transformers calls in place of sdpa or flash attention."""
    zeros = module._ropespec_attend("interface", query, key, value, kwargs.get("scaling"))
    return zeros.transpose(1, 2).contiguous(), None
