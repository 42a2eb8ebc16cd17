"""A correct kernel of each scope and form, and a faulty twin of each. Only public names are used,
so that any release can run them."""

import inspect

import torch
from recipes import attend, over_heads, tables, turn

import ropespec

SCALED = {"scalings": ("default", "yarn", "dynamic")}
# The parameters that each takes, and its options.
FORMS = {
    "apply": ("q k cos sin", {"backward": True, "partial": True}),
    "apply-sbhd": ("x angles", {"layout": "sbhd", "table": "tiled", "shared_table": True}),
    "apply-complex": ("x freqs_cis", {"layout": "bshd", "pairing": "interleaved"}),
    "apply-cache": ("q k positions cos_sin", {"layout": "thd", "int32_positions": True}),
    "apply-packed": ("x cos sin offsets cu_seqlens", {"layout": "thd", "table": "repeated"}),
    "rotate": ("x positions config", {**SCALED, "dtypes": ("float32", "bfloat16")}),
    "rotate-mla": (
        "q k offsets config",
        {"layout": "bshd", "shared_key": True, "window": "trailing", "partial": True},
    ),
    "table": ("positions config", {**SCALED, "table": "tiled", "real_positions": True}),
    "shift": ("x old_positions positions config", {"layout": "sbhd"}),
    "attention": ("q k v positions k_positions config", {}),
    "permute": ("wq wk heads kv_heads", {}),
}


def _positions(given, layout):
    if "positions" in given:
        return given["positions"]
    if "cu_seqlens" in given:
        bounds = given["cu_seqlens"].long()
        starts = (given["offsets"] - bounds[:-1]).repeat_interleave(bounds.diff())
        return starts + torch.arange(len(starts))
    if "offsets" in given:
        return given["offsets"][:, None] + torch.arange(given["q"].shape[layout.index("s")])
    return None


def _compact(table, form):
    half = table.shape[-1] // 2
    return {"compact": table, "tiled": table[..., :half], "repeated": table[..., ::2]}[form]


def _cos_sin(given, positions, form):
    if "config" in given:
        return tables(positions - given.get("old_positions", 0), given["config"])
    if "cos_sin" in given:
        both = given["cos_sin"].chunk(2, -1)
    elif "freqs_cis" in given:
        both = given["freqs_cis"].real, given["freqs_cis"].imag
    elif "angles" in given:
        both = given["angles"].cos(), given["angles"].sin()
    else:
        both = given["cos"], given["sin"]
    return [_compact(each if positions is None else each[positions], form) for each in both]


def _permuted(weight, heads, sign):
    order = (2, -1) if sign > 0 else (-1, 2)
    return weight.unflatten(0, (heads, *order)).transpose(1, 2).flatten(0, 2)


def _compute(given, options, sign):
    if "wq" in given:
        pairs = (("wq", "heads"), ("wk", "kv_heads"))
        return [_permuted(given[weight], given[heads], sign) for weight, heads in pairs]
    layout, form = options.get("layout", "bhsd"), options.get("table", "compact")
    pairing, trailing = options.get("pairing", "half"), "window" in options

    def turned(x, positions):
        cos, sin = (over_heads(each, layout) for each in _cos_sin(given, positions, form))
        return turn(x, cos, sign * sin, pairing, "float32", trailing)

    positions = _positions(given, layout)
    if "v" in given:
        q, k = turned(given["q"], positions), turned(given["k"], given["k_positions"])
        return attend(q, k, given["v"], positions, given["k_positions"])
    if data := [given[name] for name in ("x", "q", "k") if name in given]:
        return [turned(x, positions) for x in data]
    cos, sin = _cos_sin(given, positions, form)
    return cos.tile(2), sign * sin.tile(2)


def kernel_for(name, faulty=False, **more):
    """The faulty one turns, or permutes, the other way."""
    parameters, options = FORMS[name]

    def kernel(**given):
        return _compute(given, options, -1 if faulty else 1)

    kernel.__name__ = name
    keyword = inspect.Parameter.KEYWORD_ONLY
    kernel.__signature__ = inspect.Signature(
        [inspect.Parameter(each, keyword) for each in parameters.split()]
    )
    return ropespec.kernel(kernel, **{"dtypes": ("float32",), "device": "cpu"} | options | more)


@ropespec.kernel(dtypes=("float32",), device="cpu")
def narrow_positions(x, positions, config):
    """The kernel of the stored report."""
    if x.shape[-1] == 2:
        raise ropespec.Unsupported("too narrow")
    cos, sin = tables(positions.bfloat16(), config)
    return turn(x, over_heads(cos), over_heads(sin))
