"""Reads an error to tell whether the kernel is at fault, or the machine that it is run on.

torch, Triton and extensions have no type of error for a missing GPU, so this goes by their words.
A wrong guess cannot pass a kernel: what is put down to the machine leaves the verdict undecided.
"""

import dis
import linecache
import re
import traceback

from ropespec.conformance.backends.patching import is_kernels
from ropespec.conformance.finding import DECLINES
from ropespec.spec.validation import InputError

_QUESTION = re.compile(
    r"is_cuda|is_cpu|is_available|device_count|get_device\(|\.device(\.type|\.index| [!=]=)"
)
_ABSENCE = re.compile(
    r"cuda|nvidia|nvtx|nvrtc|(?<![a-z])gpu|accelerator|active drivers"
    r"|_OpNamespace|from the 'CPU' backend|kernel registered for cpu",
    re.IGNORECASE,
)
# A launcher's own check names its file, which may well lie in a folder `cuda`.
_SOURCE_FILE = re.compile(r"(?<!\S)\S+\.(?:cu|cuh|cpp|cc|h|hpp)\b")
# CUDA's words for a launch that is itself wrong, on any card.
_BAD_LAUNCH = re.compile(r"invalid configuration|illegal memory|misaligned address|side assert")


def concerns_the_device(error: Exception) -> bool:
    """Whether a kernel that is told that it is on a GPU might not raise this."""
    guard = _guard(error)
    return not _is_ours(error) and bool(_QUESTION.search(guard) or _names_a_gpu(error, guard))


def blames_the_machine(error: Exception) -> bool:
    """Whether a GPU, a library or a compiled operator is missing."""
    if _is_ours(error):
        return isinstance(error, InputError) and "cannot be emulated" in str(error)
    guard = _guard(error)
    # The kernel has declined of its own accord, or has had its question answered.
    if guard and (isinstance(error, DECLINES) or _QUESTION.search(guard)):
        return False
    return isinstance(error, ImportError) or _names_a_gpu(error, guard)


def _is_ours(error: Exception) -> bool:
    """Such as the emulator's, which speak of CUDA and are about the kernel."""
    return type(error).__module__.startswith("ropespec.") and not _guard(error)


def _names_a_gpu(error: Exception, guard: str) -> bool:
    first_line = _SOURCE_FILE.sub("", str(error).strip().partition("\n")[0])
    if isinstance(error, NameError) or _BAD_LAUNCH.search(first_line):
        return False
    return bool(_ABSENCE.search(f"{first_line} {guard}"))


def _guard(error: Exception) -> str:
    """The source of the kernel's own `assert` or `raise`, with an `if` just before it."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or not is_kernels(last.tb_frame):
        return ""
    if dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        return ""
    place = traceback.extract_tb(last)[0]
    start = place.lineno or 1
    lines = linecache.getlines(place.filename)
    before = [line for line in lines[start - 2 : start - 1] if line.rstrip().endswith(":")]
    return "".join(before + lines[start - 1 : place.end_lineno or start]) or "raise"
