"""What a declaration claims, and which of that a case bears on. A pass needs each to be judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from ropespec.conformance.kernel import Kernel
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Mode
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stages_for
from ropespec.spec.config import Model


@dataclass(frozen=True)
class Claims:
    """Each is written as its option is, so that a report can say which one to drop."""

    kernel: Kernel
    model: Model | None

    def declared(self) -> list[str]:
        signature, capabilities = self.kernel.signature, self.kernel.capabilities
        dtypes = rules_for(signature).dtypes(signature, capabilities)
        claims = [f"dtype {dtype}" for dtype in dtypes]
        if self.model:  # whose parameters replace those that the kernel claims
            claims += [
                f"layer type {each.layer_type}" for each in self.model.layers if each.layer_type
            ]
        else:
            claims += [f"scaling {name}" for name in capabilities.scalings]
            claims += [f"head_dim {width}" for width in capabilities.head_dims or ()]
            claims += ["partial"] * capabilities.partial
        if signature.scope.has_tokens:
            claims += ["backward"] * capabilities.backward
            claims += ["meta_init"] * bool(capabilities.meta_init)
            claims += ["int32_positions"] * (
                capabilities.int32_positions > signature.real_positions
            )
        return claims + [claim for stage in stages_for(signature) for claim in stage.claims()]

    def of(self, case: Case) -> tuple[str, ...]:
        borne_on = set(self._borne_on(case))
        return tuple(claim for claim in self.declared() if claim in borne_on)

    def _borne_on(self, case: Case) -> Iterator[str]:
        rope, conditions = case.rope, case.probe.conditions
        yield from (f"dtype {case.dtype}", f"scaling {rope.scaling.rope_type}")
        yield from (f"head_dim {rope.head_dim}", f"layer type {case.layer_type}")
        for stage in stages_for(case.signature):
            yield from stage.claims_of(case)
        flags = {
            "partial": rope.rotary_dim < rope.head_dim,
            "backward": conditions.gradient,
            "meta_init": conditions.mode == Mode.META,
            "int32_positions": conditions.index_dtype == "int32",
        }
        yield from (name for name, borne in flags.items() if borne)
