"""`Case`: one call of a kernel, with an id that is built from what decides it."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from ropespec.oracle.cases.call import Call
from ropespec.oracle.cases.probes import Manner, Probe
from ropespec.spec.axes import AlternatingAxes, Axes, Axial, MRope
from ropespec.spec.precision import FLOAT32, FORMATS, Format
from ropespec.spec.rope import CONVENTIONS, Rope


@dataclass(frozen=True)
class Case:
    call: Call
    setting: str
    rope: Rope
    probe: Probe
    dtype: str
    purpose: str
    before: tuple["Case", ...] = ()  # calls that are made, and judged, just before this one

    @cached_property
    def id(self) -> str:
        """scope/scaling/setting/probe/form/dtype. The inputs are drawn with it as their seed."""
        scaling, form = self.rope.scaling.rope_type, "-".join(self._form())
        return "/".join([self.call.scope, scaling, self.setting, self.probe.name, form, self.dtype])

    def matches(self, pattern: str) -> bool:
        return matches(self.id, pattern)

    @property
    def portable(self) -> bool:
        """Whether tensors alone make up the case, so that a file can hold it."""
        return self.probe.manner == Manner() and not self.before

    @property
    def format(self) -> Format:
        return FORMATS[self.dtype]

    @property
    def table_format(self) -> Format:
        if self.call.takes("freqs_cis", "angles"):
            return FLOAT32
        return FORMATS[self.call.table_dtype or self.dtype]

    @property
    def variant(self) -> str:
        """`plain` for the forward rotation by one integer position, under any scaling."""
        return "-".join(self._departures()) or "plain"

    def _departures(self) -> list[str]:
        rope, call = self.rope, self.call
        conventions = [
            getattr(rope, name)
            for name, choices in CONVENTIONS.items()
            if name != "pairing" and getattr(rope, name) != choices[0]
        ]
        flags = {
            "xpos": rope.xpos,
            "alibi": rope.alibi,
            "real": call.real_positions,
            "mla": call.shared_key,
        }
        axes = [axes_name(rope.axes)] if rope.axes else []
        return [*conventions, *axes, *(name for name, used in flags.items() if used)]

    def _form(self) -> list[str]:
        call = self.call
        form = [call.layout, self.rope.pairing, *self._departures()]
        if call.table_kind not in (None, "cos"):
            form.append(call.table_kind)
        if call.scope in ("apply", "table"):
            form.append(call.table)
        if call.scope == "apply" and call.table_dtype:
            form.append(f"{call.table_dtype}table")
        flags = {
            "cache": call.whole_cache,
            "offsets": call.takes("offsets"),
            "packed": call.takes("cu_seqlens"),
            "fromzero": call.from_zero,
            "shared": call.shared_table,
        }
        return form + [name for name, used in flags.items() if used]


def matches(case_id: str, pattern: str) -> bool:
    """Whether a glob matches the id, or a run of its parts such as `far/*/float16`."""
    return fnmatchcase(f"/{case_id}/", f"*/{pattern.strip('/')}/*")


def axes_name(axes: Axes) -> str:
    """The value of the `axes` option that claims these axes."""
    if isinstance(axes, Axial):
        return f"axial-{len(axes.widths)}d"
    if isinstance(axes, AlternatingAxes):
        return "alternating"
    return "mrope-interleaved" if isinstance(axes, MRope) and axes.interleaved else "mrope"
