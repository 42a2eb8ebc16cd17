"""The frozen core set, and the ledger that keeps ids and versions honest.

ledger.json holds the version, one digest of the whole standard set, and a digest of the inputs of
every id that the standard set has ever had.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from ropespec.oracle.cases.case import Case
from ropespec.oracle.golden.entry import golden
from ropespec.oracle.golden.manifest import CORE, VectorSet, canonical
from ropespec.oracle.golden.selection import core_cases, in_core
from ropespec.oracle.golden.writing import write_set
from ropespec.oracle.vector import vector_of
from ropespec.spec.precision import PROFILES
from ropespec.spec.validation import InputError

LEDGER = CORE.with_name("ledger.json")
PRECISION = PROFILES["storage"]


@dataclass(frozen=True)
class Ledger:
    version: int
    digest: str
    inputs: Mapping[str, str]


def read_ledger(path: Path = LEDGER) -> Ledger:
    return Ledger(**json.loads(path.read_bytes()))


def core_drift(core: VectorSet) -> Iterator[str]:
    """What recomputing the stored cases cannot show: that the suite now has other cases."""
    today = {case.id: case for case in core_cases()}
    for entry in core.entries:
        if (case := today.pop(entry.id, None)) is None:
            yield f"{entry.id}: {entry.file} is frozen, but the suite no longer has the case"
        elif _question(case) != _question(entry.case):
            yield f"{entry.id}: the suite now gives this id other inputs than {entry.file} holds"
    for name in today:
        yield f"{name}: belongs in the core set, but is not frozen"
    if core.version != (version := read_ledger().version):
        yield f"the core set is version {core.version}, but the ledger is at {version}"


def freeze(
    standard: Iterable[Case], restart: bool = False, core: Path = CORE, ledger: Path = LEDGER
) -> Ledger:
    """Renews the core set and the ledger. Any change raises the version, unless we `restart`."""
    old = Ledger(0, "", {}) if restart else read_ledger(ledger)
    inputs, digest, frozen = {}, sha256(), []
    for case in standard:
        vector = golden(case, PRECISION)
        inputs[case.id] = _question(case)
        digest.update(canonical([vector.entry.document(), in_core(case)]))
        if in_core(case):
            frozen.append(vector)
    if reused := [name for name, asked in inputs.items() if old.inputs.get(name, asked) != asked]:
        raise InputError(
            f"{len(reused)} ids would stand for other inputs than they have, such as {reused[0]}: "
            "give the probe or the setting a new name"
        )
    version = old.version + (digest.hexdigest() != old.digest)
    new = Ledger(version, digest.hexdigest(), {**old.inputs, **inputs})
    write_set(core, frozen, PRECISION, version)
    ledger.write_bytes(canonical(asdict(new)))
    return new


def _question(case: Case) -> str:
    """A digest of all that a kernel is given."""
    digest = sha256(canonical(case.rope.to_config()))
    vector = vector_of(case)
    if numbers := vector.inputs.numbers:
        digest.update(canonical(numbers))
    for name, tensor in sorted(vector.arguments.items()):
        digest.update(canonical([name, tensor.dtype.name, tensor.shape]) + tensor.tobytes())
    return digest.hexdigest()[:16]
