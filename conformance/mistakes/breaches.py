"""Mistakes that break a rule of the call, and leave no wrong values to reproduce.

One is reproduced when the kernel breaks the same rule, in the calls in which the mistake does.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from ropespec.conformance.finding import Finding
from ropespec.oracle.cases.call import DATA
from ropespec.oracle.cases.case import Case

Results = list[torch.Tensor]
Tensors = Mapping[str, torch.Tensor]

_RAISED = r"^(call \d+ of \d+: )?raised "
_MISSHAPEN = r"has shape (\[.*\]), not (\[.*\])"


@dataclass(frozen=True, eq=False)
class Breach:
    id: str
    summary: str
    fix: str
    sign: str  # a pattern that the finding's message matches
    occurs_in: Callable[[Case], bool]
    # The faulty implementation: what it does with the arguments and the correct results.
    commit: Callable[[Tensors, Results], Results]
    # Whether it shows in every such call. If not, the message alone must tell it from any other.
    always: bool = True
    confirms: Callable[[re.Match[str]], bool] = bool  # a closer look at what `sign` matched

    @property
    def is_distinctive(self) -> bool:
        return self.sign != _RAISED

    def shown_by(self, finding: Finding) -> bool:
        match = re.search(self.sign, finding.message)
        return finding.failed and match is not None and self.confirms(match)


def _shapes(match: re.Match[str]) -> list[list[int]]:
    return [list(map(int, re.findall(r"\d+", shape))) for shape in match.groups()]


def _is_squeezed(match: re.Match[str]) -> bool:
    got, wanted = _shapes(match)
    return len(got) < len(wanted) and [n for n in got if n != 1] == [n for n in wanted if n != 1]


def _is_twice_or_half(match: re.Match[str]) -> bool:
    got, (*rows, width) = _shapes(match)
    return got in ([*rows, 2 * width], [*rows, width / 2])


def _is_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


def _insisting(holds: Callable[[torch.Tensor], bool]) -> Callable[[Tensors, Results], Results]:
    def commit(arguments: Tensors, results: Results) -> Results:
        if not all(map(holds, _data(arguments))):
            raise RuntimeError("this kernel cannot take such a tensor")
        return results

    return commit


def _data(arguments: Tensors) -> list[torch.Tensor]:
    return [arguments[name] for name in DATA if name in arguments]


def _overwriting(arguments: Tensors, results: Results) -> Results:
    return [data.copy_(result) for data, result in zip(_data(arguments), results, strict=True)]


def _taking_by_position(arguments: Tensors, results: Results) -> Results:
    torch.zeros(1).take(torch.zeros_like(arguments["positions"]))
    return results


def _viewing(arguments: Tensors, results: Results) -> Results:
    for tensor in _data(arguments):
        tensor.view(-1)
    return results


def _saving_inference_tensor(arguments: Tensors, results: Results) -> Results:
    with torch.inference_mode():
        cached = torch.ones(())
    return [result * cached.to(result.dtype).expand(1) for result in results]


def _writing_to_gradient(arguments: Tensors, results: Results) -> Results:
    for result in results:
        if result.requires_grad:
            result.register_hook(lambda gradient: gradient.mul_(1))  # type: ignore[no-untyped-call]
    return results


def _any_call(case: Case) -> bool:
    return True


BREACHES = (
    Breach(
        "rotation-precision-and-dtype.result-dtype",
        "the result does not have the data's dtype",
        "cast it back: a float32 table promotes 16-bit data",
        r"^(call \d+ of \d+: )?[\w.]+ is \w+, not \w*float\d+$",
        _any_call,
        lambda arguments, results: [result.float() for result in results],
        always=False,
    ),
    Breach(
        "unwritten-output.squeezed-axis",
        "the result's shape is wrong when an axis has size 1",
        "name the axis in squeeze, or reshape to the data's shape",
        _MISSHAPEN,
        _any_call,
        lambda arguments, results: [result.squeeze() for result in results],
        always=False,
        confirms=_is_squeezed,
    ),
    Breach(
        "convention.table.width",
        "your table is twice or half as wide as the declared form",
        'declare table="compact" for r/2 columns, and "tiled" or "repeated" for r',
        _MISSHAPEN,
        lambda case: case.call.scope == "table",
        lambda arguments, results: [result.tile(2) for result in results],
        confirms=_is_twice_or_half,
    ),
    Breach(
        "race-or-aliasing.argument-changed",
        "you write to an argument that the caller still owns",
        "write to a new tensor; if it is the data and that is meant, declare inplace=True",
        "the kernel changed its argument",
        _any_call,
        _overwriting,
        always=False,
    ),
    Breach(
        "backward.missing",
        "no gradient reaches the data",
        "register a backward pass, or leave out backward=True",
        "no gradient reaches the data",
        _any_call,
        lambda arguments, results: [result.detach() for result in results],
        always=False,
    ),
    Breach(
        "backward.broadcast-gradient",
        "your backward pass cannot take a broadcast gradient, as a sum sends back",
        "make the gradient contiguous before viewing it or writing to it",
        _RAISED,
        lambda case: case.probe.manner.gradient == "broadcast",
        _writing_to_gradient,
    ),
    Breach(
        "uninitialised-or-dead-buffer.inference-mode",
        "a table that was cached in inference mode is used in training",
        "rebuild the cache if it is an inference tensor, or fill it with inference mode off",
        "Inference tensors cannot be saved for backward",
        _any_call,
        _saving_inference_tensor,
        always=False,
    ),
    Breach(
        "strides.view",
        "you take a view that strided data does not allow",
        "use reshape, or declare contiguous=True",
        "view size is not compatible|must be contiguous|must have a stride divisible by 2",
        lambda case: case.probe.manner.memory != "contiguous",
        _viewing,
        always=False,
    ),
    Breach(
        "strides.refused",
        "the kernel raises on strided data, and on nothing else",
        "take the strides from the tensor, or declare contiguous=True",
        _RAISED,
        lambda case: case.probe.manner.memory != "contiguous",
        _insisting(torch.Tensor.is_contiguous),
    ),
    Breach(
        "index-dtype.refused",
        "the kernel raises on int32 positions",
        "convert them, or leave out int32_positions=True",
        _RAISED,
        lambda case: case.probe.manner.index_dtype == "int32",
        _taking_by_position,
    ),
    Breach(
        "empty-input",
        "the kernel raises on a call with no tokens",
        "return early; reshape with -1 and max() both fail on an empty tensor",
        _RAISED,
        lambda case: not case.probe.tokens,
        _insisting(lambda tensor: tensor.numel() > 0),
    ),
    Breach(
        "grid-limit",
        "the kernel raises on more than 65,535 tokens or rows",
        "put them on the grid's first axis, or loop over them",
        _RAISED + ".*(?i:grid|configuration|launch|65,?535)",
        lambda case: case.probe.large,
        lambda arguments, results: _launch(results),
        always=False,
    ),
    Breach(
        "non-power-of-two.refused",
        "the kernel raises at each width that is not a power of two",
        "round the block up to a power of two and mask, or raise ropespec.Unsupported",
        _RAISED,
        lambda case: not _is_power_of_two(case.rope.head_dim),
        _insisting(lambda tensor: _is_power_of_two(tensor.shape[-1])),
    ),
)


def _launch(results: Results) -> Results:
    if any(max(result.shape) > 65_535 for result in results):
        raise RuntimeError("invalid configuration argument")
    return results
