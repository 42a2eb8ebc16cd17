"""Scopes: how much of RoPE a kernel does. Other code asks a scope's fields, and never its name."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ropespec.spec.call.parameters import CACHES, DATA, PLACES, PROJECTIONS, TABLES, WEIGHTS


@dataclass(frozen=True)
class Scope:
    name: str  # the first part of a case's id
    selected_by: tuple[str, ...]  # any one of these parameters chooses it
    data: tuple[tuple[str, ...], ...]  # the ways in which its data may be named
    others: tuple[str, ...]  # the other tensors that it may take
    # Where the kernel's cosines and sines come from, or go.
    table: Literal["given", "computed", "returned"] | None
    options: tuple[str, ...]  # of those that make sense in some scopes only
    results: tuple[str, ...] = ()  # none, for a kernel that returns each data tensor rotated
    mixes_tokens: bool = False  # a token's result depends on other tokens, in the order of position
    has_stages: bool = False  # a kernel may fuse other work with it, such as a norm

    @property
    def given_table(self) -> bool:
        return self.table == "given"

    @property
    def returns_table(self) -> bool:
        return self.table == "returned"

    @property
    def computes_table(self) -> bool:
        """Whether the frequencies and the angles are the kernel's own work."""
        return self.table in ("computed", "returned")

    @property
    def shows_table(self) -> bool:
        """Whether a table crosses the call, so that its form matters."""
        return self.given_table or self.returns_table

    @property
    def has_tokens(self) -> bool:
        return self.table is not None

    @property
    def has_data(self) -> bool:
        return any(self.data)

    @property
    def returns_rotated(self) -> bool:
        return not self.results


_ONE_OR_TWO = (("x",), ("q", "k"))

PERMUTE = Scope(
    "permute",
    selected_by=PROJECTIONS,
    data=((),),
    others=WEIGHTS,
    table=None,
    options=("axes", "output"),
    results=PROJECTIONS,  # and then the other weights that the kernel takes
)
ATTENTION = Scope(
    "attention",
    selected_by=("v", "k_positions"),
    data=(("q", "k", "v"),),
    others=("positions", "offsets", "cu_seqlens", "k_positions"),
    table="computed",
    options=("xpos", "alibi", "causal", "backward", "output"),
    results=("output",),
    mixes_tokens=True,
)
SHIFT = Scope(
    "shift",
    selected_by=("old_positions",),
    data=(("x",),),
    others=("positions", "old_positions"),
    table="computed",
    options=("axes", "backward"),
)
APPLY = Scope(
    "apply",
    selected_by=TABLES,
    data=_ONE_OR_TWO,
    others=(*TABLES, *PLACES),
    table="given",
    options=("axes", "backward", "output"),
    has_stages=True,
)
ROTATE = Scope(
    "rotate",
    selected_by=DATA,
    data=_ONE_OR_TWO,
    others=PLACES,
    table="computed",
    options=("axes", "xpos", "backward", "output", "real_positions"),
    has_stages=True,
)
TABLE = Scope(
    "table",
    selected_by=(),
    data=((),),
    others=("positions", "grid"),
    table="returned",
    options=("axes", "output", "real_positions"),
    results=("cos", "sin"),
)

# In order of precedence. The last is for a kernel that selects no other.
SCOPES = (PERMUTE, ATTENTION, SHIFT, APPLY, ROTATE, TABLE)


def scope_of(parameters: Collection[str]) -> Scope:
    if any(name in parameters for name in (*CACHES, "slots")):  # `v` is then only stored
        parameters = [name for name in parameters if name != "v"]
    selected = (scope for scope in SCOPES if any(name in parameters for name in scope.selected_by))
    return next(selected, SCOPES[-1])


def scopes_allowing(option: str) -> str:
    """For an error message: `the rotate and table scopes`."""
    *others, last = (scope.name for scope in SCOPES if option in scope.options)
    return f"the {', '.join(others)} and {last} scopes" if others else f"the {last} scope"
