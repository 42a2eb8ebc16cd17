"""`Case`: one call of a kernel, with an id that is built from what decides it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from ropespec.oracle.cases.axes import axes_name
from ropespec.oracle.cases.conditions import Conditions
from ropespec.oracle.cases.probes import Probe
from ropespec.spec.call.invocation import Invocation, Sizes
from ropespec.spec.call.parameters import BIASES, NORM_WEIGHTS, OF_KEYS
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FORMATS, Format
from ropespec.spec.rope import CONVENTIONS, Rope


@dataclass(frozen=True)
class Case:
    signature: Signature
    setting: str
    rope: Rope
    probe: Probe
    dtype: str
    purpose: str
    before: tuple["Case", ...] = ()  # calls that are made, and judged, just before this one
    between: "Case | None" = None  # a call that is made between this one and its backward pass
    layer_type: str | None = None  # of the model that its parameters are from
    limited_by: tuple[str, ...] = ()  # a word for each limit of the kernel that has changed it

    @cached_property
    def id(self) -> str:
        """scope/scaling/setting/probe/form/dtype. The inputs are drawn with it as their seed."""
        scaling, form = self.rope.scaling.rope_type, "-".join(self._form())
        return "/".join(
            [self.signature.scope.name, scaling, self.setting, self.probe.name, form, self.dtype]
        )

    def matches(self, pattern: str) -> bool:
        return matches(self.id, pattern)

    @property
    def portable(self) -> bool:
        """Whether small tensors alone make up the case, so that a file can hold it."""
        probe = self.probe
        vast = probe.many_heads or probe.dry_run
        return probe.conditions == Conditions() and not (self.before or vast)

    @property
    def elements(self) -> int:
        """About how much data its call has."""
        probe, has_keys = self.probe, len(self.signature.unpacked) > 1
        heads = probe.heads + probe.kv_heads * has_keys if self.signature.data else 1
        return probe.batch * (probe.tokens + probe.cached) * heads * self.rope.head_dim

    @cached_property
    def large(self) -> bool:
        """Whether its call is made only once, and a slow emulation may decline it."""
        probe = self.probe
        scores = probe.batch * probe.heads * probe.tokens**2 * self.signature.scope.mixes_tokens
        return probe.large or max(self.elements, scores) > 2**21

    @property
    def bulky(self) -> bool:
        """Whether it takes as long to draw or to simulate as many ordinary cases do."""
        return self.large or (self.probe.mixed and self.elements > 2**16)

    @property
    def called_once(self) -> bool:
        large_cache = self.probe.large_cache and self.signature.whole_cache
        return self.large or large_cache or self.probe.dry_run is not None

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    def heads_of(self, name: str) -> int:
        if name not in OF_KEYS:
            return self.probe.heads
        return 1 if self.signature.shared_key else self.probe.kv_heads

    def invocation(self, sizes: Sizes[int]) -> Invocation[int]:
        """The call at the sizes of its inputs, or at others."""
        conditions = self.probe.conditions
        how = conditions.strides, conditions.gradient, conditions.index_dtype, conditions.others
        return Invocation(self.signature, self.rope, sizes, self.dtype, *how)

    @property
    def variant(self) -> str:
        """`plain` for the forward rotation by one integer position, under any scaling."""
        return "-".join([*self._departures(), *["fused"] * bool(self.signature.stages)]) or "plain"

    def _departures(self) -> list[str]:
        rope, signature = self.rope, self.signature
        conventions = [
            getattr(rope, name)
            for name, choices in CONVENTIONS.items()
            if name != "pairing" and getattr(rope, name) != choices[0]
        ]
        flags = {
            "xpos": rope.xpos,
            "alibi": rope.alibi,
            "noncausal": not rope.causal,
            "real": signature.real_positions,
            "mla": signature.shared_key,
        }
        axes = [axes_name(rope.axes)] if rope.axes else []
        return [*conventions, *axes, *(name for name, used in flags.items() if used)]

    def _form(self) -> list[str]:
        signature = self.signature
        form = [signature.layout, self.rope.pairing, *self._departures()]
        if signature.table_kind not in (None, "cos"):
            form.append(signature.table_kind)
        if signature.scope.shows_table:
            form.append(signature.table)
        if signature.scope.given_table and signature.table_dtype:
            form.append(f"{signature.table_dtype}table")
        flags = {
            "cache": signature.whole_cache,
            "offsets": signature.takes("offsets"),
            "packed": signature.takes("cu_seqlens"),
            "fromzero": signature.from_zero,
            "grid": signature.takes("grid"),
            f"merge{signature.merge}": signature.merge > 1,
            "shared": signature.shared_table,
            "bias": signature.takes(*BIASES),
            "norm": bool(signature.permuted) and signature.takes(*NORM_WEIGHTS),
        }
        form += (name for name, used in flags.items() if used)
        form += (word for stage in signature.stages for word in stage.words())
        return [*form, *self.limited_by]


def matches(case_id: str, pattern: str) -> bool:
    """Whether a glob matches the id, or a run of its parts such as `far/*/float16`."""
    return fnmatchcase(f"/{case_id}/", f"*/{pattern.strip('/')}/*")
