import pytest

from ropespec.proofs.catalogue import THEOREMS
from ropespec.proofs.prove import Result, prove_all


@pytest.fixture(scope="session")
def results() -> dict[str, Result]:
    return {result.theorem.id: result for result in prove_all(THEOREMS.values())}
