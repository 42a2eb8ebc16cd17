"""Finds the user's own code in a traceback."""

import sysconfig
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_NOT_USERS = [
    Path(folder).resolve()
    for folder in (
        Path(__file__).parent,
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("purelib"),
    )
]


@cache
def is_users(filename: str) -> bool:
    """Whether code is the user's own: not ours, and not Python's or an installed library's."""
    path = Path(filename).resolve()
    return filename[:1] != "<" and not any(path.is_relative_to(folder) for folder in _NOT_USERS)


@dataclass(frozen=True)
class KernelError:
    """An exception, as plain values."""

    kind: str  # the name of its class
    text: str
    place: str  # the last line of the user's own code that it passed, if it passed any

    @classmethod
    def of(cls, error: BaseException) -> "KernelError":
        frames = traceback.extract_tb(error.__traceback__)
        libraries = [
            f for f in frames if "site-packages" in f.filename and "ropespec" not in f.filename
        ]
        own = [frame for frame in frames if is_users(frame.filename)] or libraries
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        text = " ".join(str(error).split())
        if len(text) > 300:  # a compiler quotes the source first, and gives its reason last
            text = f"{text[:175]} ... {text[-120:]}"
        return cls(type(error).__name__, text, place)

    def __str__(self) -> str:
        return (
            self.kind + f": {self.text}" * bool(self.text) + f" ({self.place})" * bool(self.place)
        )


def describe(error: BaseException) -> str:
    return str(KernelError.of(error))
