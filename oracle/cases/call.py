"""How a kernel is called, and which members of the family it claims. Cases must fit both."""

from dataclasses import dataclass
from functools import cached_property

from ropespec.spec.channels import TABLE_FORMS
from ropespec.spec.precision import FORMATS
from ropespec.spec.rope import CONVENTIONS
from ropespec.spec.scalings import SCALINGS
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import InputError, flag, listed, one_of, settle

DATA = ("x", "q", "k", "v")
TABLES = ("cos", "cos_sin", "freqs_cis", "angles")  # `sin` always comes with `cos`
PLACES = ("positions", "offsets", "cu_seqlens")
PARAMETERS = ("rope", "config")
WEIGHTS = ("wq", "wk")
COUNTS = ("heads", "kv_heads")
INPUTS = (
    *DATA,
    *TABLES,
    "sin",
    *PLACES,
    *PARAMETERS,
    "old_positions",
    "k_positions",
    *WEIGHTS,
    *COUNTS,
)

AXES = ("mrope", "mrope-interleaved", "axial-2d", "axial-3d", "alternating")


@dataclass(frozen=True)
class Call:
    """The parameters that a kernel takes, and the form in which it takes them."""

    inputs: frozenset[str]
    layout: str = "bhsd"
    table: str = "compact"
    table_dtype: str | None = None
    shared_table: bool = False
    shared_key: bool = False
    real_positions: bool = False

    def __post_init__(self) -> None:
        one_of("layout", self.layout, LAYOUTS)
        one_of("table", self.table, TABLE_FORMS)
        if self.table_dtype is not None:
            settle(self, table_dtype=dtype_name(self.table_dtype))
        for name in ("shared_table", "shared_key", "real_positions"):
            flag(name, getattr(self, name))
        for broken, problem in self._rules():
            if broken:
                raise InputError(problem)

    def takes(self, *names: str) -> bool:
        """Whether the kernel takes any of these."""
        return not self.inputs.isdisjoint(names)

    @cached_property
    def scope(self) -> str:
        if self.takes(*WEIGHTS):
            return "permute"
        if self.takes("v", "k_positions"):
            return "attention"
        if self.takes("old_positions"):
            return "shift"
        if self.takes(*TABLES):
            return "apply"
        return "rotate" if self.takes(*DATA) else "table"

    @property
    def data(self) -> tuple[str, ...]:
        return tuple(name for name in DATA if name in self.inputs)

    @property
    def table_kind(self) -> str | None:
        return next((name for name in TABLES if name in self.inputs), None)

    @property
    def whole_cache(self) -> bool:
        return self.scope == "apply" and self.takes("positions", "offsets")

    @property
    def consecutive(self) -> bool:
        """Whether the kernel can only be told of positions that count up by one."""
        return self.takes("offsets") or self.from_zero

    @property
    def from_zero(self) -> bool:
        return self.takes("cu_seqlens") and not self.takes("positions", "offsets", *TABLES)

    def _rules(self) -> list[tuple[bool, str]]:
        scope, takes, packed = self.scope, self.takes, self.layout == "thd"
        if scope == "permute":
            alone = self.inputs <= {*WEIGHTS, *COUNTS, *PARAMETERS} and self.inputs >= set(WEIGHTS)
            return [(not alone, "the permute scope takes wq and wk, with no data or positions")]
        data: dict[str, list[tuple[str, ...]]] = {
            "attention": [("q", "k", "v")],
            "shift": [("x",)],
            "table": [()],
        }
        allowed = data.get(scope, [("x",), ("q", "k")])
        wanted = ", or ".join(" and ".join(names) for names in allowed)
        return [
            (takes("cos") != takes("sin"), "cos and sin come together"),
            (len(self.inputs & set(TABLES)) > 1, f"take one table only, of {', '.join(TABLES)}"),
            (self.data not in allowed, f"in the {scope} scope the data must be named {wanted}"),
            (scope != "apply" and takes(*TABLES), f"the {scope} scope is handed no table"),
            (
                scope != "apply" and not takes(*PARAMETERS),
                "a kernel that is handed no table must take `rope` or `config`",
            ),
            (
                scope != "apply" and not takes(*PLACES),
                f"a kernel that is handed no table must take one of {', '.join(PLACES)}",
            ),
            (
                scope in ("table", "shift") and takes("offsets", "cu_seqlens"),
                f"the {scope} scope takes `positions`, not offsets or cu_seqlens",
            ),
            (scope != "shift" and takes("old_positions"), "old_positions is for the shift scope"),
            (takes("cu_seqlens") and not packed, 'cu_seqlens needs layout="thd"'),
            (
                packed and takes("offsets") and not takes("cu_seqlens"),
                'offsets in layout "thd" need cu_seqlens',
            ),
            (self.shared_table and packed, 'layout "thd" has no batch rows to share a table'),
            (
                self.shared_key and self.data != ("q", "k"),
                "shared_key is for a kernel that rotates q and k",
            ),
            (
                self.real_positions and (scope not in ("rotate", "table") or self.consecutive),
                "real_positions is for the rotate and table scopes, with `positions`",
            ),
        ]


@dataclass(frozen=True)
class Claims:
    dtypes: tuple[str, ...] = ("float32", "float16", "bfloat16")
    scalings: tuple[str, ...] = ("default",)
    partial: bool = False
    pairing: str = "half"
    window: str = "leading"
    direction: str = "forward"
    output: str = "same"
    dialect: str = "transformers"
    axes: str | None = None
    xpos: bool = False
    alibi: bool = False
    backward: bool = False
    contiguous: bool = False  # only contiguous data
    empty: bool = True  # calls with no tokens
    int32_positions: bool = False
    module: bool = False  # a torch.nn.Module, which a model would cast
    meta_init: str | None = None  # the method that refills a module built on the meta device

    def __post_init__(self) -> None:
        dtypes = map(dtype_name, _several("dtypes", self.dtypes))
        scalings = (one_of("scaling", s, SCALINGS) for s in _several("scalings", self.scalings))
        settle(self, dtypes=tuple(dict.fromkeys(dtypes)), scalings=tuple(dict.fromkeys(scalings)))
        for name, choices in CONVENTIONS.items():
            one_of(name, getattr(self, name), choices)
        if self.axes is not None:
            one_of("axes", self.axes, AXES)
        for name in (
            "partial",
            "xpos",
            "alibi",
            "backward",
            "contiguous",
            "empty",
            "int32_positions",
        ):
            flag(name, getattr(self, name))

    @property
    def conventions(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in CONVENTIONS}

    def check_against(self, call: Call) -> None:
        scope = call.scope
        for broken, problem in (
            (
                self.axes and (call.consecutive or scope == "attention"),
                "several axes need `positions`, and give attention no causal order",
            ),
            (
                self.xpos and (scope not in ("rotate", "attention") or call.takes("x")),
                "xPos treats q and k apart, so the kernel must take both, and no table",
            ),
            (
                self.backward and not call.data,
                f"the {scope} scope has no data to take gradients of",
            ),
            (
                scope == "permute" and self.partial and not call.takes(*PARAMETERS),
                "a partial permutation needs `rope` or `config` for the rotated width",
            ),
            (self.meta_init and not self.module, "meta_init is for a subclass of torch.nn.Module"),
            (self.alibi and scope != "attention", "ALiBi is for the attention scope"),
            (
                self.output != "same" and scope == "shift",
                'a key that was written deinterleaved is moved with pairing="half"',
            ),
        ):
            if broken:
                raise InputError(problem)


def dtype_name(dtype: object) -> str:
    return one_of("dtype", str(dtype).removeprefix("torch."), FORMATS)


def _several(name: str, value: object) -> tuple[object, ...]:
    values = (value,) if isinstance(value, str) else listed(name, value)
    if not values:
        raise InputError(f"{name} is empty")
    return values
