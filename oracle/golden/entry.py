"""`Entry`: what the manifest says of one case. It is enough to rebuild the case."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from typing import Any

from ropespec.oracle.cases.call import PARAMETERS, Call
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.cases.vector import Tensors, vector_of
from ropespec.oracle.golden.contents import encode, input_name, result_names, tensors_of
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Precision
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError

# The fields of Call and Probe that the rest of an entry does not give.
_CALL_RECIPE = [f.name for f in fields(Call) if f.name not in ("inputs", "layout", "table")]
_PROBE_RECIPE = [
    f.name for f in fields(Probe) if f.name not in ("name", "purpose", "manner", "one_dtype")
]


@dataclass(frozen=True)
class Entry:
    """The fields are those of manifest.schema.json, which says what each means."""

    id: str
    scope: str
    variant: str
    purpose: str
    file: str
    sha256: str
    config: Mapping[str, Any]
    layout: str
    pairing: str
    dtype: str
    table: str | None
    inputs: list[str]
    outputs: list[str]
    clauses: Mapping[str, str]
    recipe: Mapping[str, Any]

    @cached_property
    def case(self) -> Case:
        """Rebuilt from the entry alone, so today's list of cases plays no part."""
        _, _, setting, probe_name, *_ = self.id.split("/")
        inputs = {"q" if name == "x" and "k" in self.inputs else name for name in self.inputs}
        try:
            call = Call(
                frozenset({*inputs, "config"}),
                self.layout,
                self.table or "compact",
                **self._recipe(_CALL_RECIPE),
            )
            rope = _rope(json.dumps(self.config))
        except InputError as error:
            raise InputError(f"case {self.id}: {error}") from None
        probe = Probe(probe_name, self.purpose, **self._recipe(_PROBE_RECIPE))
        return Case(call, setting, rope, probe, self.dtype, self.purpose)

    def _recipe(self, names: list[str]) -> dict[str, Any]:
        return {name: self.recipe[name] for name in names if name in self.recipe}


@dataclass(frozen=True)
class Golden:
    """One case, freshly computed from the spec."""

    entry: Entry
    tensors: Tensors
    content: bytes


def golden(case: Case, precision: Precision) -> Golden:
    vector, call = vector_of(case), case.call
    tensors = tensors_of(vector, precision)
    content = encode(tensors)
    checksum = sha256(content).hexdigest()
    clauses = [clause for output in vector.outputs for clause in output.reference.clauses]
    entry = Entry(
        id=case.id,
        scope=call.scope,
        variant=case.variant,
        purpose=case.purpose,
        file=file_name(case.id, checksum),
        sha256=checksum,
        config=case.rope.to_config(),
        layout=call.layout,
        pairing=case.rope.pairing,
        dtype=case.dtype,
        table=call.table if call.scope in ("apply", "table") else None,
        inputs=sorted(input_name(name, call.scope) for name in call.inputs - set(PARAMETERS)),
        outputs=list(result_names(case)),
        clauses={clause.id: _digest(clause) for clause in (*clauses, *precision.clauses)},
        recipe={name: getattr(call, name) for name in _CALL_RECIPE}
        | {name: getattr(case.probe, name) for name in _PROBE_RECIPE},
    )
    return Golden(entry, tensors, content)


def file_name(case_id: str, checksum: str) -> str:
    """Other content gets another name, so a new set never writes over a file of the old one."""
    return f"{case_id.replace('/', '_')}_{checksum[:8]}.safetensors"


@lru_cache(maxsize=256)
def _rope(config: str) -> Rope:
    return Rope.from_config(json.loads(config))


@cache
def _digest(clause: Clause) -> str:
    """Spelling the formulas out takes longer than most cases do."""
    return clause.digest
