"""`Subject`: a function or class to identify, and what its parameters' names suggest."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

from ropespec.conformance.frameworks import DEFAULT, imported_beside
from ropespec.spec.call.parameters import PARAMETERS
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
    "heads": "num_heads n_heads n_head nheads num_q_heads num_heads_q num_qo_heads",
    "kv_heads": "num_kv_heads n_kv_heads num_k_heads num_heads_k num_key_value_heads",
    "longest": "max_seqlen",
    "context": "max_position_embeddings max_seq_len max_seq_length max_len max_positions",
    "length": "seq_len seqlen sequence_length length end",
    "device": "device",
    "dtype": "dtype",
}
_ROLES = {name: role for role, names in SPELLINGS.items() for name in names.split()}
# A default for one of these is part of what the kernel is, so it is left alone and measured.
_KEPT = ("base", "inv_freq", "head_dim", "rotary_dim", "context", "device", "dtype")
_BUILT_FROM = ("rope", "config", *_KEPT)
WIDTHS = ("head_dim", "rotary_dim")
# With a default, these may as well name an axis.
_VAGUE = ("d", "dim", "dims")

# Each flag has a role of its own: this, and then its name.
FLAG = "flag "
# Under both values of these, the kernel is still RoPE.
_CONVENTION_FLAG = re.compile(
    r"(is_|use_)?(rope_|rotary_)?"
    r"(neox|neox_style|gptj|gptj_style|interleaved?|traditional|in_?place|conj|conjugate|inverse)"
)
_BOOL_WORDS = {"bool", "class", "typing", "Optional", "Union", "None", "NoneType"}
_MOST_GUESSED = 2

Setting = Mapping[str, bool]  # a value for each flag, by name


class Unreadable(Exception):
    """The subject needs an argument that nothing here can supply."""


@dataclass(frozen=True)
class Flag:
    name: str
    default: bool | None
    required: bool
    known: bool  # its name is that of a convention
    guessed: bool  # it needs a value, and nothing says of what type

    @classmethod
    def of(cls, parameter: Parameter) -> "Flag | None":
        name, default, required = parameter.name, parameter.default, not optional(parameter)
        known = bool(_CONVENTION_FLAG.fullmatch(name.lower().strip("_")))
        words = set(re.findall(r"\w+", str(parameter.annotation)))
        typed = isinstance(default, bool) or ("bool" in words and words <= _BOOL_WORDS)
        if known or typed:
            usual = bool(default) if isinstance(default, int) else None
            return cls(name, usual, required, known, guessed=False)
        if required and parameter.annotation is Parameter.empty and name not in PARAMETERS:
            return cls(name, None, required, known, guessed=True)
        return None


@dataclass(frozen=True)
class Subject:
    name: str  # as its module spells it
    member: Callable[..., Any]
    parameters: Mapping[str, Parameter]  # of each call, by role
    constructor: Mapping[str, Parameter] | None
    setting: Setting = field(default_factory=dict)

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
    def flags(self) -> list[Flag]:
        roles = {**(self.constructor or {}), **self.parameters}
        return list(filter(None, (Flag.of(p) for r, p in roles.items() if r.startswith(FLAG))))

    @property
    def changed(self) -> Setting:
        """The flags that are set to other than their defaults."""
        defaults = {flag.name: flag.default for flag in self.flags}
        return {name: value for name, value in self.setting.items() if value != defaults[name]}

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


def unknown(name: str) -> str:
    return (
        f"nothing is known to pass for its parameter {name!r}: give that a default, or wrap the "
        "kernel in a function whose parameters have the usual names"
    )


def _by_role(function: Any, allowed: tuple[str, ...] = tuple(SPELLINGS)) -> dict[str, Parameter]:
    found: dict[str, Parameter] = {}
    guessed = []
    for parameter in _named_parameters(function):
        role = _ROLES.get(parameter.name.lower().strip("_"))
        if role in allowed and role not in found and not isinstance(parameter.default, bool):
            found[role] = parameter
        elif (flag := Flag.of(parameter)) and not (role and flag.guessed):
            found[FLAG + flag.name] = parameter
            guessed += [flag.name] * flag.guessed
        elif not optional(parameter):
            raise Unreadable(unknown(parameter.name))
    if len(guessed) > _MOST_GUESSED:
        raise Unreadable(unknown(guessed[0]))
    if "q" in found and not {"k", "x"} & found.keys():
        found = {"x" if role == "q" else role: p for role, p in found.items()}
    return {role: p for role, p in found.items() if not _keeps_its_default(role, found)}


def _keeps_its_default(role: str, roles: Mapping[str, Parameter]) -> bool:
    parameter = roles[role]
    if role not in (*_KEPT, "heads", "kv_heads") or not optional(parameter):
        return False
    if role == "context":  # the default would be too short for the positions that go with a base
        return "base" not in roles or optional(roles["base"])
    if role in WIDTHS and parameter.name not in _VAGUE:
        # Engines write None or 0 for the whole head. Beside a table, no width is the kernel's own.
        return bool(parameter.default) and roles.keys().isdisjoint(("cos", "table"))
    return True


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
