"""Context parallelism. A probe's tokens are those of whole sequences, and the data has a share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.stages.base import Feature, StageRules, with_staged
from ropespec.spec.call.stages.context import ContextParallel

_RANK = Feature(
    "rank",
    "a chunk of another rank, or a mirror that is not taken",
    ("1of2", "0of2", "2of3", "1of4"),
    ("0of1", "0of3", "1of3", "0of4", "2of4", "3of4", "5of8"),
    varies=True,
)
# Enough for chunks of several tokens on four ranks.
_TOKENS = 24


class ContextRules(StageRules[ContextParallel]):
    kind = ContextParallel

    def features(self) -> Sequence[Feature]:
        return (_RANK,)

    def probes(self, plain: Probe, limits: Limits, gradients: bool) -> Iterator[Probe]:
        return super().probes(replace(plain, batch=3, tokens=3 * _TOKENS), limits, gradients)

    def fitted(self, probe: Probe) -> Probe:
        if probe.tokens == 1:  # a sequence has at least two chunks
            return replace(probe, tokens=2)
        if probe.lengths or probe.at_switch or not 2 < probe.tokens < _TOKENS:
            return probe
        return replace(probe, tokens=probe.tokens + _TOKENS)

    def prepared(self, case: Case) -> Case:
        probe, chunks = case.probe, 2 * _rank_and_size(case)[1]
        # Without their boundaries, packed tokens can only be one sequence.
        alone = self.signature.packed and not self.signature.takes("cu_seqlens")
        batch, tokens = 1 if alone else probe.batch, probe.tokens // chunks * chunks
        return replace(case, probe=replace(probe, batch=batch, tokens=tokens, multiple=chunks))

    def draw(self, case: Case, inputs: Inputs) -> Inputs:
        rank, size = _rank_and_size(case)
        inputs = with_staged(inputs, cp_rank=rank, cp_size=size)
        return replace(inputs, data={n: each[:, :, inputs.held] for n, each in inputs.data.items()})

    def claims(self) -> Iterable[str]:
        return ["cp_size above 1"]

    def claims_of(self, case: Case) -> Iterable[str]:
        return self.claims() if _rank_and_size(case)[1] > 1 else ()


def _rank_and_size(case: Case) -> tuple[int, int]:
    """A short call has fewer ranks. So has one that is meant to outgrow a grid."""
    rank, size = map(int, _RANK.of(case).split("of"))
    probe = case.probe
    size = 1 if probe.large or probe.dry_run else max(min(size, probe.tokens // 2), 1)
    size = probe.multiple // 2 or size  # which is settled once the case is prepared
    return rank % size, size
