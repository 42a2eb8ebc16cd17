"""Packed QKV. Inside the oracle it is three tensors, and `encode` packs them."""

from dataclasses import replace

from ropespec.oracle.arguments import Inputs
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.references import Output
from ropespec.oracle.references.chain import Given
from ropespec.oracle.stages.base import StageRules
from ropespec.spec.call.stages.packing import PackedQkv
from ropespec.spec.call.strides import Strides
from ropespec.spec.storage.cache import PACKED_QKV

# These tell the heads from the other axes, or one tensor from another.
_BY_HEAD = (Strides.FUSED, Strides.TRANSPOSED, Strides.HEAD_MAJOR, Strides.SPREAD_HEADS)


class PackingRules(StageRules[PackedQkv]):
    kind = PackedQkv

    def fitted(self, probe: Probe) -> Probe | None:
        return None if probe.conditions.strides in _BY_HEAD else probe

    def outputs(self, inputs: Inputs, outputs: dict[str, Output]) -> dict[str, Output]:
        unchanged = Given(inputs.data["v"], inputs.format, PACKED_QKV)
        return outputs | {"v": replace(outputs["v"], reference=unchanged)}
