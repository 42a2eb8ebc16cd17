"""From a search's best match to a declaration, which the whole suite is then run on."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ropespec.conformance import frameworks
from ropespec.conformance.detect.adapter import Adapter, Options, literal
from ropespec.conformance.detect.bench import Bench, Refused, Setup
from ropespec.conformance.detect.candidates import Attempt
from ropespec.conformance.detect.capabilities import CapabilitySearch
from ropespec.conformance.detect.result import Detection
from ropespec.conformance.detect.search import HEAD_DIMS, ConventionSearch
from ropespec.conformance.detect.subject import Setting, Subject, Unreadable, unknown
from ropespec.conformance.detect.unidentified import explain
from ropespec.conformance.kernel import OPTIONS, Kernel, declaration_of, declare
from ropespec.conformance.report import Report
from ropespec.conformance.runner.driver import drive
from ropespec.conformance.runner.framework_hint import mixes_devices
from ropespec.conformance.runner.known import KnownFailures
from ropespec.conformance.runner.options import RunOptions
from ropespec.oracle.cases.axes import axes_for, axes_name
from ropespec.spec.fit import AMBIGUITIES
from ropespec.spec.rope import CONVENTIONS, Rope
from ropespec.spec.storage.layout import LAYOUTS
from ropespec.spec.validation import InputError

# Declared options that choose what to test, and are taken at their word.
_KEPT = (
    "axes", "xpos", "alibi", "shared_key", "real_positions", "int32_positions", "meta_init",
    "dtypes", "framework", "device", "causal", "head_dims", "max_tokens", "max_batch",
    "max_position", "merge",
)  # fmt: skip
_REASONS = {
    "pass": "identified",
    "fail": "identified, but it does not conform",
    "undecided": "identified, but the suite could not judge all of it",
}


@dataclass(frozen=True)
class Identity:
    """A subject's declaration, before the whole suite has been run on it."""

    bench: Bench
    adapter: Adapter
    options: Options
    confirmed: bool
    fitted: bool
    notes: tuple[str, ...]

    def report(self) -> Report:
        session = self.bench.session(Setup.of(self.adapter, self.options))
        (report,) = drive(session, RunOptions(), KnownFailures())
        return report

    @property
    def convention(self) -> Options:
        kernel = self.adapter.kernel(self.options)
        signature, every = kernel.signature, _options_of(kernel)
        names = ["layout", "pairing", "direction", "output"] if signature.data else []
        names += ["table"] if signature.scope.shows_table else []
        names += ["partial", "window"] if every["partial"] and signature.data else []
        names += (
            ["scalings", "dialect"] if signature.scope.computes_table and not self.fitted else []
        )
        return {"scope": signature.scope.name} | {name: every[name] for name in names}


def identify(
    member: Any,
    name: str,
    head_dim: int | None = None,
    layout: str | None = None,
    device: str | None = None,
    bench: Bench | None = None,
    flags: Setting | None = None,
) -> Identity | Detection:
    """A Detection only says why there is no Identity. With no bench, calls are made in process."""
    if (kernel := declaration_of(member)) and kernel.signature.stages:
        why = "not identified: it is fused, and only a plain rotation's convention can be found"
        return Detection(name, "undecided", why)
    try:
        subject = replace(Subject.of(member, name), setting=flags or {})
    except Unreadable as reason:
        return Detection(name, "undecided", f"not identified: {reason}")
    unset = [flag for flag in subject.flags if flag.name not in subject.setting]
    if needed := [flag.name for flag in unset if flag.required]:
        return Detection(name, "undecided", f"not identified: {unknown(needed[0])}")
    declared = _stated(declaration_of(member))
    kept = {option: declared[option] for option in _KEPT if option in declared}
    kept |= {"table": "full"} if declared.get("table") == "full" else {}
    kept |= {"device": device} if device is not None else {}
    bench = bench or Bench.in_process(subject)
    # Where behaviour cannot choose, the declared layout is the one to keep.
    layouts = sorted(LAYOUTS, key=lambda each: each != declared.get("layout"))
    widths = [head_dim] if head_dim else kept.get("head_dims", HEAD_DIMS)
    with warnings.catch_warnings(action="ignore"):  # most guesses give nonsense
        searches = []
        for framework in [kept["framework"]] if "framework" in kept else subject.frameworks:
            given = kept | {"framework": framework}
            searches.append(_search(bench, subject, given, widths, [layout] if layout else layouts))
            if searches[-1].best:
                break
        search = searches[-1] if searches[-1].best else searches[0]
        if (best := search.best) is None:
            verdict, why = explain(search)
            why = why if verdict == "fail" else f"not identified: {why}"
            return Detection(name, verdict, why, answered=bool(search.attempts))
        pinned, notes = _parameters(best, search)
        options = best.candidate.options | {n: getattr(best.rope, n) for n in CONVENTIONS} | pinned
        if "device" not in kept:
            options.pop("device", None)
            if _only_for_the_cpu(best):
                options["device"] = "cpu"
                notes.append("It is held to the CPU, since it makes its own tensors there.")
        adapter = best.candidate.adapter
        capabilities = CapabilitySearch(bench, adapter, options, best.candidate.dtype)
        if search.matches:
            capabilities.settle()
    notes += [*_ties(search.matches), *capabilities.notes]
    if left_out := [*adapter.left_out, *(flag.name for flag in unset)]:
        notes.append(f"Left at its default, and so not tested: {', '.join(left_out)}.")
    options = _stated(adapter.kernel(capabilities.options), always=True)
    options |= {"model": pinned["model"]} if pinned else {}
    return Identity(bench, adapter, options, bool(search.matches), search.fitted, tuple(notes))


def _search(
    bench: Bench, subject: Subject, kept: Options, widths: Sequence[int], layouts: Sequence[str]
) -> ConventionSearch:
    """On the CPU if that finds anything, since there a wrong guess does the least harm."""
    framework = frameworks.load(kept["framework"])
    device = framework.device(kept.get("device"))
    if reason := framework.lacks(device):
        raise InputError(reason)
    first = [] if "device" in kept or device == "cpu" else [kept | {"device": "cpu"}]
    searches = [ConventionSearch(bench, subject, each, widths, layouts) for each in (*first, kept)]
    for search in searches:
        search.run()
        if search.best:
            return search
    return next((search for search in searches if search.attempts), searches[-1])


def _only_for_the_cpu(found: Attempt) -> bool:
    """Any other trouble on the GPU is for the suite to report."""
    options = dict(found.candidate.options)
    if options.pop("device", None):
        try:
            replace(found.candidate, options=options).attempt(found.rope)
        except Refused as refusal:
            return mixes_devices(str(refusal))
    return False


def detect(
    member: Any,
    name: str,
    module: str | None = None,
    head_dim: int | None = None,
    layout: str | None = None,
    device: str | None = None,
    bench: Bench | None = None,
    flags: Setting | None = None,
) -> Detection:
    """`module` is where the declaration should import `name` from, unless it will stand beside."""
    identity = identify(member, name, head_dim, layout, device, bench, flags)
    if isinstance(identity, Detection):
        return replace(identity, flags=flags or {})
    # A declaration speaks of the defaults.
    declared = None if identity.adapter.subject.changed else declaration_of(member)
    if declared and (precision := _stated(declared).get("precision")):
        identity = replace(identity, options=identity.options | {"precision": precision})
    report = identity.report()
    if report.verdict == "fail" and report.grade:  # every case meets a looser profile
        identity = replace(identity, options=identity.options | {"precision": report.grade})
        report = identity.report()
    confirmed = identity.confirmed
    return Detection(
        name,
        report.verdict if confirmed else "fail",
        _REASONS[report.verdict] if confirmed else "closest to this, but outside its budget",
        confirmed,
        identity.convention,
        identity.options["model"] if identity.fitted else None,
        identity.options,
        identity.adapter.source(identity.options, module),
        (*_corrections(declared, identity), *identity.notes),
        report,
        flags or {},
    )


def _parameters(best: Attempt, search: ConventionSearch) -> tuple[Options, list[str]]:
    """The options that pin parameters, where the subject cannot be given every set."""
    rope = best.rope
    if search.fitted:
        notes = [f"Its parameters are its own, and were fitted. {_ambiguity(rope)}".strip()]
        if search.subject.told_base:
            notes.append("It takes parameters, but does not follow the base that it is handed.")
        if other := _another_width(best):
            notes.append(f"It also takes a head of {other}. --head-dim chooses the one to fit.")
    elif rope.rotary_dim < rope.head_dim or not _another_width(best):
        rope = replace(rope, base=Rope(2).base)
        notes = [f"It is held to {rope.rotary_dim} of {rope.head_dim} channels: it refused others."]
    else:
        return {}, []
    partial = rope.rotary_dim < rope.head_dim
    capabilities = {"partial": partial, "scalings": (rope.scaling.rope_type,)}
    return capabilities | {"model": _config(rope)}, notes


def _ambiguity(rope: Rope) -> str:
    if rope.rotary_dim == 2:
        return "A single pair turns alike under every base."
    return AMBIGUITIES.get(rope.scaling.rope_type, "")


def _another_width(best: Attempt) -> int | None:
    width = next(width for width in HEAD_DIMS if width != best.rope.head_dim)
    rope = best.rope
    axes = axes_for(axes_name(rope.axes), width) if rope.axes else None
    other = Rope(width, rope.base, max_position_embeddings=2048, axes=axes, xpos=rope.xpos)
    try:
        best.candidate.attempt(other)
    except Refused:
        return None
    return width


def _config(rope: Rope) -> Options:
    config = {key: value for key, value in rope.to_config().items() if value}
    del config["partial_rotary_factor"]
    if "rope_scaling" in config:
        config["rope_scaling"] = {k: v for k, v in config["rope_scaling"].items() if v is not None}
    return config | {"rope_interleave": rope.pairing == "interleaved"}


def _ties(matches: list[Attempt]) -> Iterator[str]:
    """The other conventions that the judge confirmed too."""

    def facts(match: Attempt) -> Options:
        signature, rope = match.vector.case.signature, match.rope
        return {
            "layout": signature.layout if signature.data else None,
            "table": signature.table,
            **{name: getattr(rope, name) for name in CONVENTIONS},
            "rotary_dim": rope.rotary_dim,
            "base": rope.base,
            "scaling": rope.scaling.rope_type,
        }

    if not matches:
        return
    chosen = facts(matches[0])
    differences = (
        " with ".join(f"{k}={literal(v)}" for k, v in facts(match).items() if v != chosen[k])
        for match in matches
    )
    if others := list(dict.fromkeys(filter(None, differences))):
        advice = " --layout chooses." if any("layout=" in other for other in others) else ""
        yield f"Behaviour cannot tell this from: {'; '.join(others)}.{advice}"
    if matches[0].candidate.scope.returns_table:
        yield "A table does not show the pairing or the direction that it will be used with."


def _options_of(kernel: Kernel) -> Options:
    every = asdict(kernel.signature) | asdict(kernel.capabilities)
    every |= {"precision": kernel.precision.name, "framework": kernel.framework.name}
    every["device"] = kernel.device
    return {name: every[name] for name in OPTIONS if name in every}


def _stated(kernel: Kernel | None, always: bool = False) -> Options:
    """The options that are not defaults; and with `always`, the three that a reader looks for."""
    if kernel is None:
        return {}
    plain = declare(lambda x, cos, sin: x, framework="numpy")  # so that torch is not imported
    defaults, signature = _options_of(plain) | {"framework": frameworks.DEFAULT}, kernel.signature
    shown = ["layout", "pairing"] * bool(signature.data) + ["table"] * (signature.scope.shows_table)
    defaults["device"] = None if "device" in kernel.stated else kernel.device
    if signature.scope.returns_table:
        defaults["table_dtype"] = signature.table_dtype and "float32"
    every = _options_of(kernel)
    first = {name: every[name] for name in shown if always}
    return first | {name: value for name, value in every.items() if value != defaults[name]}


def _corrections(declared: Kernel | None, identity: Identity) -> Iterator[str]:
    if declared is None:
        return
    old, new = _options_of(declared), _options_of(identity.adapter.kernel(identity.options))
    changes = [
        f"{name}={literal(old[name])} becomes {literal(new[name])}"
        for name in old
        if old[name] != new[name]
    ]
    yield f"Its declaration changes: {'; '.join(changes)}." if changes else "It is as declared."
