"""`Subject`: a function or class to identify, and what its parameters' names suggest."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from ropespec.conformance.frameworks import DEFAULT, imported_beside
from ropespec.spec.validation import InputError

# A name only says what to try. Behaviour decides.
SPELLINGS = {
    "x": "x t tensor input inputs data hidden_states vec",
    "q": "q query xq queries query_states query_layer",
    "k": "k key xk keys key_states key_layer",
    "v": "v value xv values value_states value_layer",
    "cos": "cos c cosine cos_cache cos_cached cos_table cos_emb freqs_cos rope_cos rotary_cos",
    "sin": "sin s sine sin_cache sin_cached sin_table sin_emb freqs_sin rope_sin rotary_sin",
    "table": "angles freqs_cis cos_sin freqs cis cos_sin_cache rope_cache cache table emb pos_emb "
    "rotary_emb rotary_pos_emb position_embeddings sinusoidal_pos sin_cos sincos",
    "positions": "positions position_ids position pos pos_ids input_pos token_positions "
    "segment_pos segment_positions",
    "k_positions": "k_positions",
    "old_positions": "old_positions old_position_ids old_pos",
    "offsets": "offsets offset start_pos start seqlen_offset seqlen_offsets position_offset",
    "cu_seqlens": "cu_seqlens indptr",
    "grid": "grid",
    "rope": "rope",
    "config": "config cfg",
    "base": "base theta rope_theta rope_base rotary_base freq_base max_wavelength "
    "max_timescale base_frequency",
    "inv_freq": "inv_freq inv_freqs",
    "head_dim": "head_dim head_size d_head dim_head d_k d",
    "rotary_dim": "rotary_dim dim dims rot_dim rope_dim n_elem",
    "context": "max_position_embeddings max_seq_len max_seq_length max_len max_positions",
    "length": "seq_len seqlen sequence_length length end",
    "device": "device",
    "dtype": "dtype",
}
_ROLES = {name: role for role, names in SPELLINGS.items() for name in names.split()}
# A default for one of these is part of what the kernel is, so it is left alone and measured.
_KEPT = ("base", "inv_freq", "head_dim", "rotary_dim", "context", "device", "dtype")
_BUILT_FROM = ("rope", "config", *_KEPT)


class Unreadable(Exception):
    """The subject needs an argument that nothing here can supply."""


@dataclass(frozen=True)
class Subject:
    name: str  # as its module spells it
    member: Callable[..., Any]
    parameters: Mapping[str, Parameter]  # of each call, by role
    constructor: Mapping[str, Parameter] | None

    @classmethod
    def of(cls, member: Any, name: str) -> "Subject":
        if not callable(member):
            raise InputError(f"{name!r} must be callable, and is a {type(member).__name__}")
        if not all(part.isidentifier() for part in name.split(".")):
            name = "kernel"
        if not inspect.isclass(member):
            return cls(name, member, _by_role(getattr(member, "forward", member)), None)
        if not any("forward" in vars(c) or "__call__" in vars(c) for c in member.__mro__):
            raise InputError(f"the class {name} has neither forward nor __call__")
        method = functools.partial(getattr(member, "forward", member.__call__), None)
        return cls(name, member, _by_role(method), _by_role(member, _BUILT_FROM))

    @property
    def frameworks(self) -> list[str]:
        """Whose arrays to try. Code in any framework may use NumPy besides."""
        imported = imported_beside(self.member)
        if imported == ["numpy"]:
            return [DEFAULT, *imported]
        return [name for name in imported if name != "numpy"] or [DEFAULT]

    @property
    def told_base(self) -> bool:
        """Whether the caller decides the frequencies."""
        roles = {*self.parameters, *(self.constructor or ())}
        return not roles.isdisjoint(("rope", "config", "base", "inv_freq", "cos", "table"))


def _by_role(function: Any, allowed: tuple[str, ...] = tuple(SPELLINGS)) -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    for parameter in _named_parameters(function):
        role = _ROLES.get(parameter.name.lower().strip("_"))
        if role in allowed and role not in found:
            found[role] = parameter
        elif not optional(parameter):
            raise Unreadable(
                f"nothing is known to pass for its parameter {parameter.name!r}: give that a "
                "default, or wrap the kernel in a function whose parameters have the usual names"
            )
    if "q" in found and not {"k", "x"} & found.keys():
        found = {"x" if role == "q" else role: p for role, p in found.items()}
    # A cache that is sized by default would be too short for the positions that go with a base.
    needed = {"context"} if "base" in found and not optional(found["base"]) else set()
    return {
        role: parameter
        for role, parameter in found.items()
        if role not in _KEPT or role in needed or not optional(parameter)
    }


def _named_parameters(function: Any) -> Iterator[Parameter]:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise Unreadable(f"its parameters cannot be read: {error}") from None
    for parameter in signature.parameters.values():
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield parameter


def optional(parameter: Parameter) -> bool:
    return parameter.default is not Parameter.empty
