"""`ManifestEntry`: what the manifest says of one case. It is enough to rebuild the case."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from typing import Any

from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.golden import fused
from ropespec.oracle.golden.contents import Tensors, input_name, result_names, tensors_of, to_bytes
from ropespec.oracle.vector import Vector, vector_of
from ropespec.spec.call.parameters import COUNTS, NUMBERS
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages import STAGE_OPTIONS
from ropespec.spec.clause import Clause
from ropespec.spec.precision import Precision
from ropespec.spec.rope import Rope
from ropespec.spec.validation import InputError

# The fields of Signature and Probe that the rest of an entry does not give.
_SIGNATURE_RECIPE = ("table_dtype", "shared_table", "shared_key", "real_positions")
_PROBE_RECIPE = ("batch", "tokens", "heads", "kv_heads", "positions", "reach", "data", "cached")


@dataclass(frozen=True)
class ManifestEntry:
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
    fused: Mapping[str, Any] | None = None

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "fused" or value}

    def dtype_of(self, output: str) -> str:
        return str(self.fused["dtypes"][output]) if self.fused else self.dtype

    @cached_property
    def case(self) -> Case:
        """Rebuilt from the entry alone, so today's list of cases plays no part."""
        _, _, setting, probe_name, *_ = self.id.split("/")
        inputs = {"q" if name == "x" and "k" in self.inputs else name for name in self.inputs}
        numbers, options = ((self.fused or {}).get(key, {}) for key in ("numbers", "options"))
        try:
            if strangers := options.keys() - set(STAGE_OPTIONS):
                raise InputError(f"this release has no option {min(strangers)!r}")
            signature = Signature.declared(
                {*inputs, *numbers, "config"},
                layout=self.layout,
                table=self.table or "compact",
                **self._recipe(_SIGNATURE_RECIPE),
                **options,
            )
            typed = [name for name in self.outputs if self.fused and name in self.fused["dtypes"]]
            if self.fused and not typed == self.outputs == list(result_names(signature)):
                raise InputError("its outputs are not those of its stages")
            rope = _rope(json.dumps(self.config))
        except InputError as error:
            raise InputError(f"case {self.id}: {error}") from None
        choices = tuple(self.recipe.get("choices", {}).items())
        sizes = self._recipe((*_PROBE_RECIPE, "multiple"))
        probe = Probe(probe_name, self.purpose, **sizes, choices=choices)
        return Case(signature, setting, rope, probe, self.dtype, self.purpose)

    def _recipe(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.recipe[name] for name in names if name in self.recipe}


@dataclass(frozen=True)
class Golden:
    """One case, freshly computed from the spec."""

    entry: ManifestEntry
    tensors: Tensors
    content: bytes


def golden(case: Case, precision: Precision) -> Golden:
    vector, signature = vector_of(case), case.signature
    tensors = tensors_of(vector, precision)
    content = to_bytes(tensors)
    checksum = sha256(content).hexdigest()
    clauses = [clause for output in vector.outputs for clause in output.reference.clauses]
    entry = ManifestEntry(
        id=case.id,
        scope=signature.scope.name,
        variant=case.variant,
        purpose=case.purpose,
        file=file_name(case.id, checksum),
        sha256=checksum,
        config=case.rope.to_config(),
        layout=signature.layout,
        pairing=case.rope.pairing,
        dtype=case.dtype,
        table=signature.table if signature.scope.shows_table else None,
        inputs=sorted(input_name(name, signature) for name in signature.tensors),
        outputs=list(result_names(signature)),
        clauses={clause.id: _digest(clause) for clause in (*clauses, *precision.clauses)},
        recipe={name: getattr(signature, name) for name in _SIGNATURE_RECIPE}
        | {name: getattr(case.probe, name) for name in _PROBE_RECIPE},
    )
    return Golden(_with_stages(entry, vector) if signature.stages else entry, tensors, content)


def _with_stages(entry: ManifestEntry, vector: Vector) -> ManifestEntry:
    signature, probe = vector.case.signature, vector.case.probe
    constants = vector.invocation.constants()
    described = {
        "stages": [stage.name for stage in signature.stages],
        "options": fused.options_of(signature),
        "numbers": {name: constants[name] for name in signature.among((*COUNTS, *NUMBERS))},
        "dtypes": fused.dtypes_of(vector),
    }
    recipe = {**entry.recipe, "choices": dict(probe.choices), "multiple": probe.multiple}
    return replace(entry, fused=described, recipe=recipe)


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
