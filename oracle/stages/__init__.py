"""One module for each stage of a fused kernel: its features, its inputs and its results."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import twins
from ropespec.oracle.stages.base import Feature, StageRules
from ropespec.spec.call.signature import Signature


@lru_cache(maxsize=64)
def stages_for(signature: Signature) -> tuple[StageRules[Any], ...]:
    return tuple(_rules()[type(stage)](stage, signature) for stage in signature.stages)


def _rules() -> dict[type, type[StageRules[Any]]]:
    """Their budgets take a tenth of a second to load, which a plain kernel is spared."""
    from ropespec.oracle.stages.cache import CacheRules
    from ropespec.oracle.stages.context import ContextRules
    from ropespec.oracle.stages.norm import NormRules
    from ropespec.oracle.stages.packing import PackingRules
    from ropespec.oracle.stages.quantisation import QuantisationRules

    kinds = ContextRules, PackingRules, NormRules, CacheRules, QuantisationRules
    return {each.kind: each for each in kinds}


def stage_features(signature: Signature) -> list[Feature]:
    return [feature for stage in stages_for(signature) for feature in stage.features()]


def draw(case: Case) -> Inputs:
    """The scope's inputs, as each stage then changes them and adds to them."""
    stages = stages_for(case.signature)
    for stage in stages:
        case = stage.prepared(case)
    twinned = twins.has_twins(case)
    inputs = rules_for(case.signature).draw(twins.narrowed(case) if twinned else case)
    inputs = replace(inputs, twinned=twinned)
    for stage in stages:
        inputs = stage.draw(case, inputs)
    if not twinned:
        return inputs
    data = {name: twins.widened(each, case.heads_of(name)) for name, each in inputs.data.items()}
    return replace(inputs, data=data)
