"""Mistakes that break a rule of the call, and leave no wrong values to reproduce.

One is reproduced when the kernel breaks the same rule, in the calls in which the mistake does.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ropespec.conformance.finding import (
    ChangedArgument,
    Detail,
    NoGradient,
    OverwrittenResult,
    WrongDtype,
    WrongShape,
)
from ropespec.conformance.tracebacks import KernelError
from ropespec.oracle.cases.case import Case
from ropespec.spec.call.invocation import Sizes
from ropespec.spec.call.stages.quantisation import Quantisation
from ropespec.spec.call.strides import Strides

Symptom = Callable[[Detail | None], bool]


@dataclass(frozen=True, eq=False)
class ContractMistake:
    id: str
    summary: str
    fix: str
    shows_as: Symptom
    occurs_in: Callable[[Case], bool] = lambda case: True
    # Whether it shows in every such call. If not, the symptom alone must tell it from any other.
    always: bool = True

    @property
    def is_distinctive(self) -> bool:
        return self.shows_as is not _any_error


def _any_error(detail: Detail | None) -> bool:
    return isinstance(detail, KernelError)


def _error_saying(pattern: str) -> Symptom:
    """Those words are torch's, CUDA's or the kernel's own. We have nothing else of their errors."""
    return lambda error: isinstance(error, KernelError) and bool(re.search(pattern, str(error)))


def _is_squeezed(detail: Detail | None) -> bool:
    if not isinstance(detail, WrongShape) or len(detail.got) >= len(detail.expected):
        return False
    return [n for n in detail.got if n != 1] == [n for n in detail.expected if n != 1]


def _is_twice_or_half(detail: Detail | None) -> bool:
    if not isinstance(detail, WrongShape):
        return False
    *rows, width = detail.expected
    return detail.got in ((*rows, 2 * width), (*rows, width / 2))


def _is_strided(case: Case) -> bool:
    """A view of one head or one token may be contiguous after all."""
    probe, signature = case.probe, case.signature
    tokens = probe.tokens * (probe.batch if signature.packed else 1)
    sizes = Sizes(probe.batch, tokens, probe.heads, probe.kv_heads, 1, tokens + probe.cached)
    operands = case.invocation(sizes).operands()
    return not all(operands[name].is_contiguous for name in signature.data)


CONTRACT_MISTAKES = (
    ContractMistake(
        "rotation-precision-and-dtype.result-dtype",
        "the result does not have the data's dtype",
        "cast it back: a float32 table promotes 16-bit data",
        lambda detail: isinstance(detail, WrongDtype),
        lambda case: not case.signature.stage(Quantisation),
        always=False,
    ),
    ContractMistake(
        "unwritten-output.squeezed-axis",
        "the result's shape is wrong when an axis has size 1",
        "name the axis in squeeze, or reshape to the data's shape",
        _is_squeezed,
        always=False,
    ),
    ContractMistake(
        "convention.table.width",
        "your table is twice or half as wide as the declared form",
        'declare table="compact" for r/2 columns, and "tiled" or "repeated" for r',
        _is_twice_or_half,
        lambda case: case.signature.scope.returns_table,
    ),
    ContractMistake(
        "race-or-aliasing.argument-changed",
        "you write to an argument that the caller still owns",
        "write to a new tensor; if it is the data and that is meant, declare inplace=True",
        lambda detail: isinstance(detail, ChangedArgument),
        always=False,
    ),
    ContractMistake(
        "race-or-aliasing.shared-result",
        "you return memory that a later call writes to again",
        "allocate a new result in each call",
        lambda detail: isinstance(detail, OverwrittenResult),
        always=False,
    ),
    ContractMistake(
        "backward.missing",
        "no gradient reaches the data",
        "register a backward pass, or leave out backward=True",
        lambda detail: isinstance(detail, NoGradient),
        always=False,
    ),
    ContractMistake(
        "backward.broadcast-gradient",
        "your backward pass cannot take a broadcast gradient, as a sum sends back",
        "make the gradient contiguous before viewing it or writing to it",
        _any_error,
        lambda case: case.probe.conditions.gradient == Strides.BROADCAST,
    ),
    ContractMistake(
        "uninitialised-or-dead-buffer.inference-mode",
        "a table that was cached in inference mode is used in training",
        "rebuild the cache if it is an inference tensor, or fill it with inference mode off",
        _error_saying("Inference tensors cannot be saved for backward"),
        always=False,
    ),
    ContractMistake(
        "strides.view",
        "you take a view that strided data does not allow",
        "use reshape, or declare contiguous=True",
        _error_saying("view size is not compatible|must be contiguous|stride divisible by 2"),
        _is_strided,
        always=False,
    ),
    ContractMistake(
        "strides.refused",
        "the kernel raises on strided data, and on nothing else",
        "take the strides from the tensor, or declare contiguous=True",
        _any_error,
        _is_strided,
    ),
    ContractMistake(
        "index-dtype.refused",
        "the kernel raises on int32 positions",
        "convert them, or leave out int32_positions=True",
        _any_error,
        lambda case: case.probe.conditions.index_dtype == "int32",
    ),
    ContractMistake(
        "empty-input",
        "the kernel raises on a call with no tokens",
        "return early; reshape with -1 and max() both fail on an empty tensor",
        _any_error,
        lambda case: not case.probe.tokens,
    ),
    ContractMistake(
        "grid-limit",
        "the kernel raises on more than 65,535 tokens or rows",
        "put them on the grid's first axis, or loop over them",
        _error_saying("(?i:grid|configuration|launch|65,?535)"),
        lambda case: case.probe.large,
        always=False,
    ),
    ContractMistake(
        "non-power-of-two.refused",
        "the kernel raises at each width that is not a power of two",
        "round the block up to a power of two and mask, or raise ropespec.Unsupported",
        _any_error,
        lambda case: case.rope.head_dim.bit_count() > 1,
    ),
    ContractMistake(
        "partial-rotary.refused",
        "the kernel raises whenever only part of the head rotates",
        "cut the data and the table to rotary_dim, and pass the other channels through; "
        "or leave out partial=True",
        _any_error,
        lambda case: case.rope.rotary_dim < case.rope.head_dim and case.probe.tokens > 0,
    ),
)
