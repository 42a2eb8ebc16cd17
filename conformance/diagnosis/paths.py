"""Kinds of call for which a kernel may have code of its own, and so a mistake of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations

from ropespec.conformance.diagnosis.context import CallContext
from ropespec.conformance.diagnosis.mistake import Condition, Mistake, is_partial, scaled_by
from ropespec.conformance.diagnosis.observation import Explanation, Observed
from ropespec.oracle.cases.conditions import Mode
from ropespec.spec.precision import FORMATS
from ropespec.spec.scalings import SCALINGS


@dataclass(frozen=True)
class Path:
    words: str  # they follow "but only"
    taken: Condition

    def __and__(self, other: "Path") -> "Path":
        return Path(f"{self.words} and {other.words}", lambda c: self.taken(c) and other.taken(c))


@cache  # mistakes are compared by identity
def only_on(path: Path, mistake: Mistake) -> Mistake:
    """No declaration describes one path, so a convention there is simply a fault."""
    fix = f"in the code that such calls run, {mistake.fix}"
    return replace(
        mistake,
        summary=f"{mistake.summary}, but only {path.words}",
        fix="make that path agree with the others" if mistake.is_convention else fix,
        when=lambda context: path.taken(context) and mistake.when(context),
    )


def path_of(mistake: Mistake, known: Explanation, calls: Sequence[Observed]) -> Path | None:
    """The simplest that all the calls which show the mistake take, and none that contradicts it."""
    made = (*known, mistake)
    shown = [c.context for c in calls if c.reproduced_by(made) and not c.reproduced_by(known)]
    spared = [c for c in calls if not c.reproduced_by(made) and c.reproduced_by(known)]
    # One call fits too many paths, and a near miss may only be rounding.
    if len(shown) < 2 or not any(call.tells_apart(made, known) for call in spared):
        return None
    paths = _taken_by(shown)
    return next((path for path in paths if not any(path.taken(c.context) for c in spared)), None)


def _taken_by(calls: Sequence[CallContext]) -> Iterator[Path]:
    has_tokens = calls[0].signature.scope.has_tokens
    kinds = (*_OF_TOKENS, *_OF_ANY_CALL) if has_tokens else _OF_ANY_CALL
    shared = [path for path in kinds if all(map(path.taken, calls))]
    yield from shared
    for words, size in _SIZES.items() if has_tokens else ():
        yield from _bounds(words, size, {size(call) for call in calls})
    # A bound is not combined with anything, or a few failures could always be fenced in.
    yield from (one & other for one, other in combinations(shared, 2))


def _bounds(words: str, size: Callable[[CallContext], int], seen: set[int]) -> Iterator[Path]:
    if len(seen) > 1:  # one value does not show a bound
        least, most = min(seen), max(seen)
        yield Path(words.format(f"at least {least:,}"), lambda call: size(call) >= least)
        yield Path(words.format(f"at most {most:,}"), lambda call: size(call) <= most)


def _either(words: str, otherwise: str, taken: Condition) -> tuple[Path, Path]:
    return Path(words, taken), Path(otherwise, lambda context: not taken(context))


def _in_mode(modes: tuple[Mode, ...], context: CallContext) -> bool:
    return context.mode in modes


def _in_dtype(name: str, context: CallContext) -> bool:
    return context.format.name == name


def _has_int32_indices(context: CallContext) -> bool:
    indices = (context.views[name] for name in context.signature.among(("positions", "offsets")))
    return any(view.memory.dtype == "int32" for view in indices)


UNDER = {
    name: Path("with no scaling" if name == "default" else f"under {name} scaling", scaled_by(name))
    for name in SCALINGS
}
_MODES = {
    "after construction on the meta device": (Mode.META,),
    "after the module is cast to 16 bits": (Mode.CAST,),
    "under autocast": (Mode.AUTOCAST,),
    "in eval mode, or with gradients off": (Mode.EVAL, Mode.INFERENCE),
}
_OF_TOKENS = (
    *(Path(words, partial(_in_mode, modes)) for words, modes in _MODES.items()),
    *_either("with one token in each sequence", "with several tokens", lambda c: c.tokens == 1),
    *_either("with a batch of several", "with a batch of one", lambda c: c.batch > 1),
    *_either("with strided data", "with contiguous data", lambda c: c.has_strided_data),
    *_either(
        "when k has fewer heads than q",
        "when k has as many heads as q",
        lambda context: context.heads("k") < context.heads("q"),
    ),
    *_either(
        "when a sequence starts past position 0",
        "when every sequence starts at position 0",
        lambda context: bool((context.positions() * (context.places == 0)).any()),
    ),
    Path("with int32 positions", _has_int32_indices),
)
_OF_ANY_CALL = (
    *(Path(f"in {name}", partial(_in_dtype, name)) for name in FORMATS),
    Path("in a 16-bit dtype", lambda context: context.format.digits < 24),
    *_either("when part of the head rotates", "when the whole head rotates", is_partial),
    *UNDER.values(),
    Path("under a scaling", lambda context: not UNDER["default"].taken(context)),
    *_either(
        "when the rotated width is a power of two",
        "when the rotated width is not a power of two",
        lambda context: context.rope.rotary_dim.bit_count() == 1,
    ),
)
_SIZES: dict[str, Callable[[CallContext], int]] = {
    "with {} tokens": lambda context: context.tokens,
    "with a batch of {}": lambda context: context.batch,
    "with {} heads": lambda context: context.heads("q"),
    "with heads of {} channels": lambda context: context.rope.head_dim,
    "when the call's largest position is {}": lambda c: int(c.positions().max(initial=0)),
}
