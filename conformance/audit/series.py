"""The series of calls that a model is put through."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from ropespec.oracle.evaluate.arrays import Integers
from ropespec.spec.rope import Rope

_NEAR = 64  # small enough for a diagnosis to fit a parameter by
_CONTEXT_IF_UNSTATED = 2048
SHRINKING = "shrinking"  # the call that follows one as long as the context


@dataclass(frozen=True)
class Series:
    """Calls in a row. A call's name is part of case ids."""

    names: tuple[str, ...]
    # Of each call: [batch, token], after a leading axis if the axes differ.
    positions: tuple[Integers, ...]
    told: bool = True  # else the model works the positions out from its cache
    generated: bool = False  # `generate` makes the calls
    cached: bool = True  # else each call is a request of its own

    def run(self, model: Any) -> None:
        """It stops early if the model returns no cache."""
        device = device_of(model)
        if self.generated:
            self._generate(model, device)
            return
        parameters = inspect.signature(model.forward).parameters
        cache_name = "cache" if "cache" in parameters else "past_key_values"
        cache: dict[str, Any] = {}
        length = 0
        for positions in self.positions:
            batch, tokens = positions.shape[-2:]
            length = length * self.cached + tokens
            ones = torch.ones(batch, length, dtype=torch.long, device=device)
            inputs = {"input_ids": ones[:, -tokens:].clone(), "attention_mask": ones}
            if self.told:
                inputs["position_ids"] = torch.tensor(positions, device=device)
            use_cache = self.cached and len(self.names) > 1
            output = model(**inputs, **cache, use_cache=use_cache, return_dict=True)
            if not self.cached:
                continue
            if output.get(cache_name) is None:
                return
            cache = {cache_name: output[cache_name]}

    def _generate(self, model: Any, device: torch.device) -> None:
        # The model's own may ask for beams, a quantised cache or a compiled step.
        plain = GenerationConfig(max_new_tokens=len(self.names), pad_token_id=0)  # type: ignore[no-untyped-call]
        model.generation_config = plain
        ones = torch.ones(self.positions[0].shape, dtype=torch.long, device=device)
        model.generate(input_ids=ones, attention_mask=ones.clone(), use_cache=True)


# Its length is no head's width, so that the recorder cannot mistake one axis for the other.
FIRST_CALL = Series(("first",), (np.arange(5)[None],))
# Every token is at position 0, so only a count that the model keeps itself can tell them apart.
STILL = Series(
    ("still-prompt", "still-chunk", "still-decode"),
    tuple(np.zeros((1, tokens), np.int64) for tokens in (11, 2, 1)),
)


def device_of(model: Any) -> torch.device:
    """Where its inputs go. If its weights are offloaded, its own hooks move them on."""
    device: torch.device = next(model.parameters()).device
    return torch.device("cpu") if device.type == "meta" else device


def context_of_all(ropes: Sequence[Rope]) -> int:
    return max(rope.scaling.served_length(rope) or _CONTEXT_IF_UNSTATED for rope in ropes)


def plan(ropes: Sequence[Rope], generates: bool) -> Iterator[Series]:
    context, random = context_of_all(ropes), np.random.default_rng(0)

    def spread(reach: int, count: int) -> Integers:
        """Through every octave, and with enough set bits to show a position that is rounded."""
        steps = np.geomspace(1, reach, count) * random.uniform(0.75, 1, count)
        return np.append(steps[:-1].astype(np.int64), reach - 1)

    def prefill(name: str, positions: Integers) -> Series:
        return Series((name,), (positions,))

    def in_turn(first: Sequence[int], *counts: int) -> tuple[Integers, ...]:
        rows = np.array(first)[:, None] + np.arange(sum(counts))
        return tuple(np.split(rows, np.cumsum(counts)[:-1], axis=1))

    near = min(_NEAR, context)
    yield prefill("near", np.stack([np.arange(9) % near, spread(near, 9)]))
    far = np.stack([spread(context, 15), np.sort(random.integers(0, context, 15))])
    yield prefill("far", far)
    for axes in {len(rope.axes.pairs(rope.rotary_dim)) for rope in ropes if rope.axes}:
        yield prefill("axes", random.integers(0, context, (axes, 1, 7)))
    for switch in sorted({rope.scaling.switch_length(rope) or 0 for rope in ropes} - {0}):
        for length in range(switch, min(switch + 1, context) + 1):
            yield prefill(f"length-{length}", spread(length, 3)[None])
    switch = max(rope.scaling.switch_length(rope) or 0 for rope in ropes)
    # A call below the switch makes transformers' dynamic NTK forget its longest. This one does not.
    if switch and switch + 2 < context:
        calls = tuple(np.array([[1, length - 1]]) for length in (context, switch + 2))
        yield Series(("longest", SHRINKING), calls, cached=False)
    yield Series(("prompt", "chunk", "decode"), in_turn([0], 3, 2, 1), told=False)
    last = max(context - 3, 0)
    yield Series(("far-prompt", "far-decode"), in_turn([last, last // 3], 2, 1))
    if generates:
        names = ("generate-prompt", "generate-first", "generate-second")
        yield Series(names, in_turn([0], 3, 1, 1), told=False, generated=True)
