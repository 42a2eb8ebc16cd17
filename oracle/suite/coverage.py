"""Cases that between them have every pair of a call's features.

Most faults need two things at once, such as a second batch row and a second tile of tokens. The
named probes each vary one, so these are generated to have every value of each feature together with
every value of each other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any

from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.conditions import Conditions, Mode
from ropespec.oracle.cases.limits import Limits
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.cases.settings import Setting
from ropespec.oracle.scopes import rules_for
from ropespec.oracle.stages import stage_features
from ropespec.oracle.suite.condition_probes import autocast_dtypes
from ropespec.spec.call.parameters import CACHES, POSITIONS, TABLES
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.stages.cache import CacheWrite
from ropespec.spec.call.strides import Strides

Features = Mapping[str, Sequence[Any]]
Choice = Mapping[str, Any]

_DENSE = Strides.CONTIGUOUS
# Past the tiles of 64 tokens and the blocks of 1,024 that kernels use, and a multiple of neither.
_TOKENS = (70, 1030, 7, 1)
_GROUPED = 6  # query heads, in groups that are no power of two
# The elements of data up to which a call is given a feature that it covers no new pair with.
_CHEAP = 60_000


def features_of(
    signature: Signature, capabilities: Capabilities, limits: Limits, widths: Sequence[Any]
) -> dict[str, Sequence[Any]]:
    """The values of each feature that this kernel can be given, the most searching first."""
    rules, has_keys = rules_for(signature), len(signature.unpacked) > 1
    shown = limits.heads is None and bool(signature.data)
    views = (*signature.views, _DENSE)
    # Rows are transposed only where there is a batch axis to change places with.
    rows = [Strides.TRANSPOSED] * (not signature.whole_cache and not signature.packed)
    modes = [Mode.EVAL, Mode.INFERENCE, Mode.AUTOCAST, *[Mode.META] * bool(capabilities.meta_init)]
    trains = capabilities.backward and rules.checks_gradients
    many = 10 if signature.scope.mixes_tokens else 40  # each head of attention costs a square
    narrow_indices = capabilities.int32_positions and not signature.real_positions
    features: dict[str, Sequence[Any]] = {
        "tokens": _TOKENS,
        # Keys come first, so that one long call has the most of both.
        "kv_heads": (many, 2, 1) if shown and has_keys and not signature.shared_key else (1,),
        "heads": (_GROUPED, many, 1) if shown else (1,),
        "width": widths,
        "batch": (3, 1),
        "dtype": rules.dtypes(signature, capabilities),
        "mode": [mode for mode in (*modes, Mode.PLAIN) if mode in capabilities.modes],
        "index": ("int32", "int64") if narrow_indices else ("int64",),
        "gradient": (Strides.TRANSPOSED, _DENSE, None) if trains else (None,),
    }
    strided: dict[str, Sequence[Strides]] = {
        "q": views,
        "k": views,
        "p": (Strides.SLICED, Strides.STEPPED, _DENSE),
    }
    strided["t"] = (Strides.SLICED, *rows, _DENSE)
    if cache := signature.stage(CacheWrite):
        strided |= {"v": views, "c": (*cache.views, _DENSE)}
    for group, values in strided.items():
        names = _GROUPS[group](signature)
        features[group] = values if set(names) - limits.contiguous else (_DENSE,)
    return features | {feature.name: feature.values for feature in stage_features(signature)}


# The tensors whose strides vary together: queries, keys and values, positions, tables,
# values that are only cached, and caches.
_GROUPS: dict[str, Callable[[Signature], Sequence[str]]] = {
    "q": lambda signature: signature.data[:1],
    "k": lambda signature: signature.data[1 : 2 if signature.cached else None],
    "p": lambda signature: signature.among((*POSITIONS, "offsets")),
    "t": lambda signature: signature.among(TABLES),
    "v": lambda signature: signature.data[2:],
    "c": lambda signature: signature.among(CACHES),
}


def is_possible(choice: Choice) -> bool:
    """Of some of the features, or of all."""
    divides = choice.get("heads", 0) % choice.get("kv_heads", 1) == 0
    return divides and not (choice.get("gradient") and choice.get("mode") == Mode.INFERENCE)


def covering(
    features: Features, is_possible: Callable[[Choice], bool], cost: Callable[[Choice], float]
) -> Iterator[Choice]:
    """Choices of a value for every feature, which between them have each possible pair."""
    pairs = (
        ((one, a), (other, b))
        for one, other in combinations(features, 2)
        for a, b in product(features[one], features[other])
    )
    wanted = dict.fromkeys(pair for pair in pairs if is_possible(dict(pair)))
    while wanted:
        choice = dict(next(iter(wanted)))
        for name in features:
            if name not in choice:
                choice[name] = _best(name, features[name], choice, wanted, is_possible, cost)
        choice = {name: choice[name] for name in features}
        for pair in combinations(choice.items(), 2):
            wanted.pop(pair, None)
        yield choice


def _best(
    name: str,
    values: Sequence[Any],
    choice: Choice,
    wanted: Mapping[Any, None],
    is_possible: Callable[[Choice], bool],
    cost: Callable[[Choice], float],
) -> Any:
    """The value that covers the most new pairs, of those that make the call no more costly."""
    possible = [value for value in values if is_possible({**choice, name: value})]
    costs = {value: max(cost({**choice, name: value}), _CHEAP) for value in possible}

    def new_pairs(value: Any) -> int:
        item = (name, value)
        return sum((item, other) in wanted or (other, item) in wanted for other in choice.items())

    affordable = [value for value in possible if costs[value] <= 2 * min(costs.values())]
    return max(affordable, key=lambda value: (new_pairs(value), -costs[value]))


def _head_elements(choice: Choice) -> int:
    width = choice["width"][0] if "width" in choice else 64
    return int(choice.get("batch", 1) * choice.get("tokens", 1) * width)


def _rotation_cost(choice: Choice) -> float:
    """Most of the work is for one head, since the others repeat it."""
    heads: int = choice.get("heads", choice.get("kv_heads", 1)) + choice.get("kv_heads", 0)
    return _head_elements(choice) * (1 + heads / 8)


def _attention_cost(choice: Choice) -> float:
    """Most of the work is in matrix products, which many CPUs do slowly in 16 bits."""
    keys = choice.get("kv_heads", 1)
    heads: int = choice.get("heads", 1 if keys == 1 else max(keys, _GROUPED))
    narrow = choice.get("dtype", "").endswith("16") or choice.get("mode") == Mode.AUTOCAST
    slow = narrow and choice.get("tokens", 1) > 1024
    return (_head_elements(choice) * heads) ** (2 if slow else 1)


def probe_for(choice: Choice, signature: Signature, limits: Limits) -> Probe:
    """Its name spells it out, so the id does not depend on how the choice was come by."""
    words = ["b{batch}s{tokens}h{heads}k{kv_heads}".format_map(choice)]
    others = []
    for group, names in _GROUPS.items():
        if strided := [
            n
            for n in names(signature)
            if choice.get(group, _DENSE) != _DENSE and n not in limits.contiguous
        ]:
            others += [(name, choice[group]) for name in strided]
            words.append(f"{'+'.join(strided)}.{choice[group]}")
    words += [choice["index"]] * (choice["index"] != "int64")
    words += [choice["mode"]] * (choice["mode"] != Mode.PLAIN)
    words += [f"grad.{choice['gradient']}"] * bool(choice["gradient"])
    choices = tuple((each.name, choice[each.name]) for each in stage_features(signature))
    words += (f"{name}.{value}" for name, value in choices)
    return Probe(
        "-".join(["mix", *words]),
        "a fault that needs two features of a call at once",
        **{name: choice[name] for name in ("batch", "tokens", "heads", "kv_heads")},
        positions=rules_for(signature).small.positions,
        reach=4096,
        conditions=Conditions(
            mode=choice["mode"],
            gradient=choice["gradient"],
            index_dtype=choice["index"],
            others=tuple(others),
        ),
        many_heads=True,
        mixed=True,
        choices=choices,
    )


def mixed_probes(
    signature: Signature,
    capabilities: Capabilities,
    limits: Limits,
    settings: Mapping[tuple[Any, Any], Setting],
) -> Iterator[tuple[Setting, Probe, str]]:
    """`settings` has one for each scaling and each width that goes with it."""
    scalings, widths = (list(dict.fromkeys(each)) for each in zip(*settings, strict=True))
    features = features_of(signature, capabilities, limits, widths) | {"scaling": scalings}

    autocast = autocast_dtypes(signature, capabilities)

    def exists(choice: Choice) -> bool:
        if choice.get("mode") == Mode.AUTOCAST and not any(
            choice.get("dtype", dtype) == dtype for dtype in autocast
        ):
            return False
        fits = (
            choice.get("scaling", scaling) == scaling and choice.get("width", width) == width
            for scaling, width in settings
        )
        return is_possible(choice) and any(fits)

    cost = _attention_cost if signature.scope.mixes_tokens else _rotation_cost
    for choice in covering(features, exists, cost):
        setting = settings[choice["scaling"], choice["width"]]
        yield setting, probe_for(choice, signature, limits), choice["dtype"]
