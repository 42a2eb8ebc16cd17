"""Cases that are several calls in a row, for kernels that keep state between them."""

from collections.abc import Iterator
from dataclasses import replace

from ropespec.oracle.cases.capabilities import Capabilities
from ropespec.oracle.cases.case import Case
from ropespec.oracle.cases.conditions import Conditions, Mode
from ropespec.oracle.cases.probes import Probe
from ropespec.oracle.scopes import rules_for
from ropespec.spec.call.signature import Signature
from ropespec.spec.call.strides import Strides
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import Scaling, Unscaled


def probe_for(signature: Signature) -> Probe:
    """Long enough to pass the length at which a scaling switches."""
    return replace(rules_for(signature).small, reach=8191, one_dtype=True)


def ending_in(base: Case, capabilities: Capabilities, own_parameters: bool) -> Iterator[Case]:
    """Calls A, B, A, where B differs from A in one thing.

    `own_parameters` keeps to the rope of `base`, as a check of one model must.
    """
    probe, rope = base.probe, base.rope
    short = replace(probe, reach=probe.tokens + 3)

    def sequence(name: str, purpose: str, a: Case, b: Case) -> Case:
        first, second, last = (
            replace(step, probe=replace(step.probe, name=f"{name}{suffix}"), purpose=purpose)
            for step, suffix in ((a, ".1"), (b, ".2"), (a, ""))
        )
        return replace(last, before=(first, second))

    def stale(what: str, other: Case) -> Case:
        return sequence(f"stale-{what}", f"a cache that outlives a change of {what}", base, other)

    yield stale("positions", base)  # another name draws other positions, in the same shape
    again = replace(base, probe=replace(probe, conditions=Conditions(mode=Mode.OVERWRITTEN)))
    yield sequence("overwritten", "a cache that knows a tensor by its address", again, again)
    yield stale("length", replace(base, probe=short))
    yield sequence("growing", "a cache that does not grow", replace(base, probe=short), base)
    if rope.scaling == Unscaled() or own_parameters:
        yield _ever_longer(base)
        yield stale("shape", replace(base, probe=_larger(probe)))
    # A short call makes transformers' dynamic NTK forget its longest length. This one does not.
    switch = rope.scaling.switch_length(rope)
    if switch and switch + 2 < probe.reach:
        shorter = replace(base, probe=replace(probe, reach=switch + 2))
        yield sequence("shrinking", "frequencies that remember the longest call", base, shorter)
    if base.signature.data and len(capabilities.dtypes) > 1:
        narrow_first = replace(base, dtype=capabilities.dtypes[-1])
        yield sequence("stale-dtype", "a cache kept in the first dtype", narrow_first, base)
    if not own_parameters:
        yield stale("base", replace(base, rope=replace(rope, base=rope.base * 3)))
        if rope.scaling == Unscaled() and rope.head_dim >= 64 and not rope.axes:
            yield stale("width", replace(base, rope=_with_other_width(rope)))
        if other := _other_scaling(rope.scaling):
            yield stale("scaling", replace(base, rope=replace(rope, scaling=other)))

    # A base that no other case has, so that a cache is really first filled in inference mode.
    fresh = base if own_parameters else replace(base, rope=_with_other_base(rope))
    trains = capabilities.backward and rules_for(base.signature).checks_gradients
    gradient = Strides.CONTIGUOUS if trains else None
    inference = replace(fresh, probe=replace(probe, conditions=Conditions(mode=Mode.INFERENCE)))
    training = replace(fresh, probe=replace(probe, conditions=Conditions(gradient=gradient)))
    yield sequence(
        "inference", "a cache made in inference mode, used in training", inference, training
    )
    if trains:
        yield _two_passes(replace(base, probe=training.probe), "two-forwards", probe)
        yield _two_passes(
            replace(base, probe=training.probe), "two-forwards-longer", _larger(probe)
        )


def _ever_longer(base: Case) -> Case:
    """A cache that has grown once may go wrong when it grows again."""
    probe, from_zero = base.probe, base.signature.from_zero
    limit = (base.rope.max_position_embeddings or probe.reach) if from_zero else probe.reach
    steps = []
    for suffix, tokens, reach in (
        (".1", 7, 10),
        (".2", 20, 1100),
        (".3", 40, 2500),
        ("", 70, limit),
    ):
        tokens, reach = min(tokens, limit), min(tokens if from_zero else reach, limit)
        longer = replace(probe, name=f"regrowing{suffix}", tokens=tokens, reach=reach)
        steps.append(replace(base, probe=longer, purpose="a cache that grows only once"))
    return replace(steps[-1], before=tuple(steps[:-1]))


def _two_passes(first: Case, name: str, second: Probe) -> Case:
    """As with two micro-batches, or a module that several layers share."""
    purpose = "a backward pass that uses what the latest forward pass left behind"
    later = replace(second, name=f"{name}.2", conditions=first.probe.conditions)
    named = replace(first, probe=replace(first.probe, name=name), purpose=purpose)
    return replace(named, between=replace(named, probe=later))


def _larger(probe: Probe) -> Probe:
    return replace(probe, batch=probe.batch + 1, tokens=probe.tokens + 2)


def _with_other_base(rope: Rope) -> Rope:
    return replace(rope, base=rope.base * 5 / 4)


def _with_other_width(rope: Rope) -> Rope:
    half, partial = rope.rotary_dim // 2, rope.rotary_dim < rope.head_dim
    return replace(rope, head_dim=rope.head_dim if partial else half, rotary_dim=half)


def _other_scaling(scaling: Scaling) -> Scaling | None:
    for name in ("factor", "alpha"):
        if hasattr(scaling, name):
            return replace(scaling, **{name: getattr(scaling, name) * 2})
    return None
