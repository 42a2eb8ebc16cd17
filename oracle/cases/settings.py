"""Settings: the parameters that the suite tries. Between them they vary every parameter.

A setting's name is part of case ids. To change its values, give it a new name.
"""

from dataclasses import dataclass, replace

from ropespec.oracle.cases.probes import Depth
from ropespec.spec.rope import Rope
from ropespec.spec.scalings.base import DIALECTS, Scaling, Unscaled
from ropespec.spec.scalings.linear import Linear
from ropespec.spec.scalings.llama3 import Llama3
from ropespec.spec.scalings.longrope import LongRope
from ropespec.spec.scalings.ntk import Dynamic, Ntk
from ropespec.spec.scalings.proportional import Proportional
from ropespec.spec.scalings.yarn import Yarn
from ropespec.spec.xpos import XPos


@dataclass(frozen=True)
class Setting:
    name: str
    purpose: str
    rope: Rope
    depth: Depth | None = "brief"  # None leaves it to a thorough run
    dialects: tuple[str, ...] = ()  # empty for all of them
    large: bool = False  # narrow enough for the probes with very many tokens
    # For a model's own parameters.
    heads: tuple[int, int] | None = None  # of queries, and of keys
    layer_type: str | None = None


def _setting(
    name: str,
    purpose: str,
    widths: tuple[int, int] | int,
    base: float,
    context: int | None = None,
    scaling: Scaling = Unscaled(),  # noqa: B008 (it is frozen)
    depth: Depth | None = "brief",
) -> Setting:
    head, rotated = widths if isinstance(widths, tuple) else (widths, widths)
    rope = Rope(head, base, rotary_dim=rotated, max_position_embeddings=context, scaling=scaling)
    return Setting(name, purpose, rope, depth)


def _longrope(pairs: int, original: int, factor: float, gain: float | None = None) -> LongRope:
    """Made-up lists that differ in every entry, and are exact in binary."""
    short = tuple(1 + (pair * 7 % 11 + pair) / 64 for pair in range(pairs))
    long = tuple(1.25 + factor * pair * pair / 1024 + pair % 3 / 8 for pair in range(pairs))
    return LongRope(short, long, original, factor, gain)


_OTHER = "a hard-coded parameter"
_PARTIAL = "the head's width used in place of the rotated width"
_OUTGROWN = "a context so short that a prefill outgrows it"

# fmt: off
SETTINGS = (
    _setting("d128", "Llama 3's width and base", 128, 5e5, depth="full"),
    _setting("d64", "the original base", 64, 1e4),
    replace(_setting("d8", "a fractional base", 8, 12345.678, depth="broad"), large=True),
    _setting("d2", "a single pair", 2, 1e4),
    _setting("d6", "an odd number of pairs", 6, 100),
    _setting("d80", "a width that is not a power of two", 80, 1e6),
    _setting("d96", "a width that is not a power of two", 96, 1e7),
    _setting("d192", "a width past 128 that is not a power of two", 192, 5e4),
    _setting("d256", "a wide head", 256, 1e6),
    _setting("d64-r16", _PARTIAL, (64, 16), 1e4, depth="full"),
    _setting("d80-r32", _PARTIAL, (80, 32), 25000),
    _setting("d128-r96", "more channels rotated than not", (128, 96), 1e6),
    _setting("d192-r64", "MLA's widths", (192, 64), 1e4),
    _setting("d10-r6", "an odd number of pairs", (10, 6), 500),

    _setting("s8", "Gemma 3's factor", 128, 1e6, 131072, Linear(8), "broad"),
    _setting("s2.5", _OTHER, 64, 1e4, 10240, Linear(2.5)),
    _setting("partial", _PARTIAL, (80, 32), 5e4, 6144, Linear(3)),

    _setting("a4", "the exponent r / (r - 2)", 128, 1e4, 16384, Ntk(4), "broad"),
    _setting("a1000", "Hunyuan's alpha", 64, 5e4, 262144, Ntk(1000)),
    _setting("a2.5", "the narrowest width", 4, 500, 5000, Ntk(2.5)),
    _setting("partial", _PARTIAL, (80, 32), 1e4, 6144, Ntk(3)),

    _setting("s2", "the growth of the base", 128, 1e4, 4096, Dynamic(2), "broad"),
    replace(  # its calls outgrow M, where SGLang's cache of factor x M rows ends
        _setting("s1", "the original form", 64, 1e6, 2048, Dynamic(1)),
        dialects=tuple(name for name in DIALECTS if name != "sglang"),
    ),
    _setting("s7.5", _OTHER, 8, 500, 300, Dynamic(7.5)),
    _setting("partial", _PARTIAL, (80, 32), 5e4, 1000, Dynamic(4)),
    _setting("short", _OUTGROWN, 16, 200, 8, Dynamic(5)),
    replace(
        _setting("trained", "max_trained_positions", 64, 1000, 8192, Dynamic(2, 2048)),
        dialects=("vllm", "vllm-deepseek"),
    ),

    _setting("s4", "every default", 128, 1e6, 131072, Yarn(4, 32768), "broad"),
    _setting("untruncated", "gpt-oss's ramp", 64, 150000, 131072, Yarn(32, 4096, truncate=False)),
    _setting("equal-mscales", "DeepSeek's amplitude of 1", 64, 1e4, 163840,
             Yarn(40, 4096, mscale=1, mscale_all_dim=1)),
    _setting("two-mscales", "the ratio of gains, and other betas", 96, 5e4, 7500,
             Yarn(2.5, 3000, 16, 2, mscale=0.707, mscale_all_dim=1.3)),
    _setting("one-mscale", "mscale without mscale_all_dim", 32, 1e4, 16384,
             Yarn(8, 2048, mscale=0.8)),
    _setting("zero-mscale", "an mscale_all_dim of 0", 32, 2e4, 12288,
             Yarn(6, 2048, mscale=1.2, mscale_all_dim=0)),
    _setting("attention-factor", "a given amplitude, and a factor that is not M / L", 64, 5e5,
             65536, Yarn(16, 8192, attention_factor=1.4852, mscale=1.5, mscale_all_dim=0.5)),
    _setting("low-clamp", "a ramp that starts before the first pair", 32, 1e4, 512, Yarn(8, 64)),
    _setting("late-end", "a ramp that ends after the last pair", 64, 1e4, 524288, Yarn(4, 131072)),
    _setting("high-clamp", "a ramp that ends past r - 1", 16, 10, 4096,
             Yarn(4, 1024, truncate=False)),
    _setting("s1", "a factor of 1, which changes nothing", 16, 1e4, 2048, Yarn(1, 2048)),
    _setting("partial", _PARTIAL, (192, 64), 1e4, 40960, Yarn(10, 4096)),

    _setting("s8", "Llama 3.1's parameters", 128, 5e5, 131072, Llama3(8, 8192, 1, 4), "broad"),
    _setting("s32", "Llama 3.2's factor", 64, 5e5, 131072, Llama3(32, 8192, 1, 4)),
    _setting("other-band", _OTHER, 96, 1e4, 20000, Llama3(5.5, 2000, 2, 12.5)),
    _setting("step", "a band of no width", 64, 5e5, 262144, Llama3(16, 8192, 1, 1)),
    _setting("partial", _PARTIAL, (80, 32), 1e5, 16384, Llama3(4, 4096, 0.5, 8)),

    _setting("s32", "Phi-3's sizes", 96, 1e4, 131072, _longrope(48, 4096, 32), "broad"),
    _setting("s3", "a factor that is not M / L", 64, 25e4, 8000, _longrope(32, 1000, 3)),
    _setting("attention-factor", "a given amplitude", 16, 500, 2048, _longrope(8, 256, 8, 1.1)),
    _setting("s1", "a context that is not extended", 32, 1e4, 2048, _longrope(16, 2048, 1)),
    _setting("partial", _PARTIAL, (128, 96), 1e4, 32768, _longrope(48, 2048, 16)),
    _setting("short", _OUTGROWN, 16, 200, 40, _longrope(8, 8, 5)),

    _setting("quarter", "Gemma 4's share", 256, 1e6, 131072, Proportional(0.25), "broad"),
    _setting("factor", "a factor, and a share that is rounded down", 64, 1e4, 8192,
             Proportional(0.4, 2.5)),
    _setting("whole", "every pair turning", 16, 500, 4096, Proportional(1, 4)),

    _setting("d512", "Gemma 4's widest head, which many kernels rightly refuse", 512, 1e6,
             depth=None),

    # A setting's place here chooses its xPos, so new ones go last.
    _setting("unextended", "a context that is the original one", 64, 1e6, 32768, Yarn(4, 32768)),
    _setting("shortened", "a context below the original one", 32, 1e4, 3000, Yarn(8, 4096)),
    replace(
        _setting("below-trained", "a context below the trained length", 64, 1e4, 1500,
                 Dynamic(4, 2048)),
        dialects=("vllm", "vllm-deepseek"),
    ),
)
# fmt: on

# Small enough that no factor leaves float16's range within XPOS_REACH.
XPOS = (XPos(), XPos(scale_base=1024, centre=700), XPos(zeta=0.999, centre=100))
XPOS_REACH = 2050


def xpos_for(setting: Setting) -> XPos:
    names = [each.name for each in SETTINGS]
    return XPOS[names.index(setting.name) % len(XPOS) if setting.name in names else 0]


def at_width(setting: Setting, head_dim: int) -> Setting | None:
    """A setting like this one, for another head. None if that is too narrow for it."""
    rope, scaling = setting.rope, setting.rope.scaling
    if head_dim == rope.head_dim:
        return setting
    rotated = head_dim * rope.rotary_dim // rope.head_dim // 2 * 2
    if rotated < (2 if scaling == Unscaled() else 4):
        return None
    widths = f"d{head_dim}" + f"-r{rotated}" * (rotated < head_dim)
    if scaling == Unscaled():  # such a setting is named by its widths alone
        fresh = _setting(widths, "a width that the kernel serves", (head_dim, rotated), 1e4)
        named = next((each for each in SETTINGS if each.name == widths), fresh)
        return replace(named, depth=setting.depth, large=setting.large)
    if isinstance(scaling, LongRope):
        given = scaling.original_max_position_embeddings, scaling.factor, scaling.attention_factor
        scaling = _longrope(rotated // 2, *given)
    resized = replace(rope, head_dim=head_dim, rotary_dim=rotated, scaling=scaling)
    return replace(setting, name=f"{setting.name}-{widths}", rope=resized)
