"""The ways in which kernels commonly take each argument, as Python over the harness's inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from inspect import Parameter
from itertools import product
from operator import add

from ropespec.conformance.detect.subject import FLAG, WIDTHS, Subject, optional

# Wirings that cost this much are tried only when no cheaper one matches.
UNUSUAL = 10
# For a kernel that computes every position from 0 on, a longer call takes too much memory.
LONGEST_RUN = 2**15
# In an expression, stands for the device that the subject runs on. The adapter spells it.
DEVICE = "<device>"


@dataclass(frozen=True)
class Wiring:
    """Some of an adapter. Adding wirings puts them together."""

    takes: tuple[str, ...] = ()  # the harness's inputs
    passes: Mapping[str, str] = field(default_factory=dict)  # an expression for each role
    cost: int = 0  # 0 if the harness can make the call itself
    shared: bool = False  # all batch rows have the same positions
    from_zero: bool = False
    before: tuple[str, ...] = ()  # lines
    returns: tuple[str, ...] = ()  # lines that use `result`; none to return it as it is

    def __add__(self, other: "Wiring") -> "Wiring":
        return Wiring(
            self.takes + other.takes,
            {**self.passes, **other.passes},
            self.cost + other.cost,
            self.shared or other.shared,
            self.from_zero or other.from_zero,
            self.before + other.before,
            self.returns + other.returns,
        )


def wirings(subject: Subject, layout: str) -> Iterator[Wiring]:
    roles = subject.parameters
    tabled = "cos" in roles or "table" in roles
    for places, settings in product(_places(roles, layout), _settings(subject)):
        whole_cache = bool({"positions", "offsets", "grid"} & set(places.takes))
        choices = [[places], [settings], list(_data(roles, layout, tabled))]
        if tabled:
            choices.append(list(_tables(roles, layout, whole_cache)))
        elif not places.takes:
            choices.append(list(_from_zero(layout)))
        for parts in product(*choices):
            yield _with_sizes(reduce(add, parts), roles, layout)
        if not tabled and "q" not in roles and layout in ("bhsd", "thd"):
            for tabulating in _tabulating(roles, places):
                yield _with_sizes(settings + tabulating, roles, layout)


def _as_is(*roles: str) -> Wiring:
    return Wiring(roles, {role: role for role in roles})


def _data(roles: Mapping[str, Parameter], layout: str, tabled: bool) -> Iterator[Wiring]:
    names = tuple(name for name in ("x", "q", "k", "v") if name in roles)
    if not names:
        return
    if tabled and "v" in names:  # a third tensor to rotate, where the harness has two
        yield _as_is("q", "k") + Wiring(passes={"v": "k.clone()"}, returns=("return result[:2]",))
        return
    yield _as_is(*names)
    if "v" in names:
        return
    # Heads merged into the channels, as in vLLM, or into the batch.
    merged = "{}.flatten(0, 1)" if layout == "bhsd" else "{}.flatten(-2)"
    passes = {name: merged.format(name) for name in names}
    shared = layout == "bhsd"
    results = ["result"] if len(names) == 1 else ["result[0]", "result[1]"]
    restored = [f"{result}.reshape({n}.shape)" for result, n in zip(results, names, strict=True)]
    yield Wiring(names, passes, UNUSUAL, shared, returns=(f"return {', '.join(restored)}",))
    # For a kernel that works in place. Merging may copy, so the results are read from the rows.
    rows = {name: f"{name}_rows" for name in names}
    before = tuple(f"{rows[name]} = {passes[name]}" for name in names)
    returned = ", ".join(f"{rows[name]}.reshape({name}.shape)" for name in names)
    yield Wiring(names, rows, UNUSUAL, shared, before=before, returns=(f"return {returned}",))


def _places(roles: Mapping[str, Parameter], layout: str) -> Iterator[Wiring]:
    others = _as_is(*(r for r in ("k_positions", "old_positions", "cu_seqlens") if r in roles))
    if "cu_seqlens" in roles and optional(roles["cu_seqlens"]) and layout != "thd":
        others = Wiring()
    if "grid" in roles:
        return iter([_as_is("grid")])
    choices = []
    if "positions" in roles:
        choices += [
            _as_is("positions"),
            replace(_as_is("positions"), cost=1, shared=True),
            Wiring(("positions",), {"positions": "positions[0]"}, 2, shared=True),
            Wiring(("positions",), {"positions": "positions.float()"}, UNUSUAL),
        ]
    if "offsets" in roles:
        choices += [
            _as_is("offsets"),
            Wiring(("offsets",), {"offsets": "int(offsets[0])"}, 2, shared=True),
        ]
    given = [roles[role] for role in ("positions", "offsets") if role in roles]
    if len(given) == 2 and not any(map(optional, given)):
        choices.append(_as_is("positions", "offsets"))
    if all(map(optional, given)):
        choices.append(Wiring(cost=5 if given else 0))
    return (choice + others for choice in choices)


def _from_zero(layout: str) -> Iterator[Wiring]:
    if layout != "thd":
        guard = ("if offsets.any():", '    raise ropespec.Unsupported("it counts from position 0")')
        yield Wiring(("offsets",), cost=2, shared=True, from_zero=True, before=guard)


def _tables(roles: Mapping[str, Parameter], layout: str, whole_cache: bool) -> Iterator[Wiring]:
    for shape, cost, shared in _table_shapes(layout, whole_cache):
        cos, sin = f"cos{shape}", f"sin{shape}"
        if "cos" in roles:
            yield Wiring(("cos", "sin"), {"cos": cos, "sin": sin}, cost, shared)
            continue
        for kind in ("angles", "freqs_cis", "cos_sin"):
            yield Wiring((kind,), {"table": kind + shape}, cost, shared)
        for joined in (
            f"({cos}, {sin})",
            f"torch.stack([{cos}, {sin}], -1)",
            f"torch.cat([{sin}, {cos}], -1)",
        ):
            yield Wiring(("cos", "sin"), {"table": joined}, cost + UNUSUAL, shared)


def _table_shapes(layout: str, whole_cache: bool) -> list[tuple[str, int, bool]]:
    """What to append to the harness's table, its cost, and whether batch rows then share it."""
    if whole_cache:
        return [("", 0, False), *((s, 3, False) for s in ("[None, None]", "[:, None, None]"))]
    over_heads = {
        "bhsd": "[:, None]",
        "bshd": "[:, :, None]",
        "sbhd": ".transpose(0, 1)[:, :, None]",
        "thd": "[:, None]",
    }
    shapes = [("", 0, False), ("", 1, True), ("[0]", 2, True), (over_heads[layout], 3, False)]
    return [*shapes, (over_heads[layout], 4, True)]


def _tabulating(roles: Mapping[str, Parameter], places: Wiring) -> Iterator[Wiring]:
    """As a kernel that returns a table. If it takes data too, that only lends it a dtype."""
    if "x" in roles:
        places += Wiring(passes={"x": "positions.float()"}, cost=4)
    rows = ""
    if not places.takes and "length" in roles:
        guard = (
            f"if positions.max() >= {LONGEST_RUN}:",
            '    raise ropespec.Unsupported("it computes every position from 0 on")',
        )
        places, rows = places + Wiring(("positions",), cost=2, before=guard), "[positions]"
    elif places.takes not in (("positions",), ("grid",)):
        return
    elif places.passes.get("positions") == "positions[0]":
        return  # layout thd has such positions
    if not rows:
        yield places
    for cos, sin, cost in (
        ("result[0]", "result[1]", 1),
        ("result[1]", "result[0]", 2),
        ("result.real", "result.imag", 2),
        ("result.cos()", "result.sin()", 3),
        ("result.chunk(2, -1)[0]", "result.chunk(2, -1)[1]", 3),
        ("result[..., 0]", "result[..., 1]", 3),
    ):
        yield places + Wiring(cost=cost, returns=(f"return {cos}{rows}, {sin}{rows}",))


def _with_sizes(wiring: Wiring, roles: Mapping[str, Parameter], layout: str) -> Wiring:
    """The integers that follow from the tensors."""
    data = [name for name in wiring.takes if name in ("x", "q", "k")]
    sizes = {"length": "int(positions.max()) + 1"}
    if data:
        tokens = f"{data[0]}.shape[{layout.replace('t', 's').index('s')}]"
        heads = [f"{name}.shape[{layout.index('h')}]" for name in data]
        sizes |= {"longest": tokens, "heads": heads[0], "kv_heads": heads[-1]}
        sizes |= {} if "positions" in wiring.takes else {"length": tokens}
        sizes = {r: text for r, text in sizes.items() if r in roles and not optional(roles[r])}
    if "cu_seqlens" in wiring.takes:
        sizes["longest"] = "int((cu_seqlens[1:] - cu_seqlens[:-1]).max())"
    return wiring + Wiring(passes={role: text for role, text in sizes.items() if role in roles})


_WIDTH = 'config["rotary_dim"]'
_SCALARS = {
    "rope": "rope",
    "base": 'config["rope_theta"]',
    "inv_freq": f'config["rope_theta"] ** -(torch.arange(0, {_WIDTH}, 2).to({DEVICE}) / {_WIDTH})',
    "head_dim": 'config["head_dim"]',
    "rotary_dim": _WIDTH,
    "context": 'config["max_position_embeddings"]',
    "device": DEVICE,
    "dtype": "torch.float32",
}


def _settings(subject: Subject) -> Iterator[Wiring]:
    roles = {**subject.parameters, **(subject.constructor or {})}
    scalars = {role: _SCALARS[role] for role in roles if role in _SCALARS}
    if subject.changed:
        scalars |= {FLAG + name: str(value) for name, value in subject.setting.items()}
    choices = [Wiring(passes=scalars)]
    if spare := [role for role in WIDTHS if role in roles and optional(roles[role])]:
        choices.append(Wiring(passes={r: t for r, t in scalars.items() if r not in spare}, cost=1))
    for scalar, config in product(choices, _configs(roles)):
        yield scalar + config


def _configs(roles: Mapping[str, Parameter]) -> list[Wiring]:
    if "config" not in roles:
        return [Wiring()]
    spellings = [("config", 0), ("types.SimpleNamespace(**config)", UNUSUAL)]
    if hasattr(kind := roles["config"].annotation, "from_dict"):  # as transformers' configs have
        spellings.insert(1, (f"{kind.__name__}.from_dict(config)", 1))
    return [Wiring(passes={"config": spelling}, cost=cost) for spelling, cost in spellings]
