"""A kernel of the survey, and its project. Each adapter is a module beside this one."""

from dataclasses import dataclass

from survey.engines.faults import Fault

LANGUAGES = {"cuda": "CUDA", "triton": "Triton", "eager": "PyTorch", "mlx": "MLX"}

# For a module that computes a row for each position.
ROWS = "--max-position 32768"


@dataclass(frozen=True)
class Surveyed:
    adapter: str  # the project and the language
    member: str  # of the adapter
    flags: str = ""  # for `ropespec check`
    title: str = ""  # the engine's name for it, if that is not the member's

    @property
    def name(self) -> str:
        return self.title or self.member.rpartition(".")[2]

    @property
    def id(self) -> str:
        return f"{self.adapter}.{self.name}"

    @property
    def language(self) -> str:
        return LANGUAGES[self.adapter.rpartition("_")[2]]

    @property
    def arguments(self) -> list[str]:
        return [f"survey.engines.{self.adapter}:{self.member}", *self.flags.split()]


@dataclass(frozen=True)
class Project:
    id: str  # names its files in projects/ and stored/
    name: str
    version: str
    kernels: tuple[Surveyed, ...]
    faults: tuple[Fault, ...]
