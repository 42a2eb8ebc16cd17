"""`Source`: a .cu file, and what it is to be compiled with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ropespec.spec.validation import InputError

_LONG_OPTIONS = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_TAKES_A_VALUE = {*_LONG_OPTIONS, *_LONG_OPTIONS.values(), "-arch", "-gencode", "-Xptxas", "-std"}
# They tune the GPU's code, or change roundings only in ways that every budget allows.
_NO_EFFECT = re.compile(
    r"--?(O\d|G|g|w|lineinfo|generate-line-info|device-debug|restrict|fmad|ftz|prec-div|prec-sqrt"
    r"|arch|gpu-architecture|gencode|maxrregcount|Xptxas|ptxas-options|dopt|diag-suppress"
    r"|expt-relaxed-constexpr|expt-extended-lambda|extended-lambda|extra-device-vectorization"
    r"|default-device|device-as-default-execution-space|std)(=.*)?"
)


@dataclass(frozen=True)
class Source:
    path: Path
    options: tuple[str, ...]  # as NVRTC and nvcc spell them
    name_expressions: tuple[str, ...]

    def joined_options(self) -> Iterator[str]:
        """One word for each, as NVRTC wants them: `-D X` becomes `-DX`."""
        options = iter(self.options)
        for option in options:
            if option in _TAKES_A_VALUE:
                option += "=" * (len(option) > 2) + next(options, "")
            name, _, value = option.partition("=")
            yield _LONG_OPTIONS[name] + value if name in _LONG_OPTIONS else option

    def host_options(self) -> Iterator[str]:
        """The same options for g++. One that is not understood is refused, not dropped."""
        for option in self.joined_options():
            name, _, value = option.lstrip("-").partition("=")
            if re.match(r"-[DUI].", option):
                yield option
            elif name == "use_fast_math":
                yield "-DROPESPEC_FAST_MATH"
            elif name == "std" and value.startswith("c++2"):
                yield f"-std={value}"
            elif not _NO_EFFECT.fullmatch(option):
                raise InputError(f"the compiler option {option!r} cannot be emulated")
