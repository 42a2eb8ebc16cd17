"""`Source`: a .cu file, and what it is to be compiled with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_LONG_OPTIONS = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_TAKES_A_VALUE = {*_LONG_OPTIONS, *_LONG_OPTIONS.values(), "-arch", "-gencode", "-Xptxas", "-std"}
# The target is always an H100, and the rest are for NVRTC alone, or would give other code than a
# release build's.
_DROPPED = re.compile(
    r"--?(G|g|device-debug|arch|gpu-architecture|gencode|dopt|dlto|default-device"
    r"|device-as-default-execution-space|std=c\+\+(03|11|14))(=.*)?"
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

    def nvcc_options(self) -> list[str]:
        return [option for option in self.joined_options() if not _DROPPED.fullmatch(option)]
