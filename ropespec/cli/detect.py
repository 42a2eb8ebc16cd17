"""`ropespec detect`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ropespec.cli.check import Device
from ropespec.cli.common import (
    DOES_NOT_HOLD,
    HOLDS,
    UNDECIDED,
    check_writable,
    tidy_on_sigterm,
    write_json,
)
from ropespec.spec.validation import MAX_WIDTH, InputError, one_of, whole

_TARGET_HELP = "file.py, file.py:name or package.module:name. It need not be declared."
_HEAD_HELP = "The head's width, for a kernel that takes only an unusual one."
_LAYOUT_HELP = "The layout to pin, for a kernel that fits several."
_FLAG_HELP = "Hold one of the kernel's boolean flags, as in is_neox=true. Otherwise both are tried."
_VALUES = {"true": True, "false": False}


@tidy_on_sigterm()
def detect(
    target: Annotated[str, typer.Argument(help=_TARGET_HELP, show_default=False)],
    head_dim: Annotated[int | None, typer.Option(metavar="N", help=_HEAD_HELP)] = None,
    layout: Annotated[str | None, typer.Option(metavar="NAME", help=_LAYOUT_HELP)] = None,
    flag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help=_FLAG_HELP)] = None,
    device: Device = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write what is found.")] = None,
) -> None:
    """Find a kernel's convention from its behaviour, and print the declaration to pin."""
    check_writable(json)
    if head_dim is not None and whole("--head-dim", head_dim, 2, MAX_WIDTH) % 2:
        raise InputError(f"--head-dim must be even, not {head_dim}")
    held = dict(map(_held, flag or ()))
    from ropespec.conformance import detect as detection
    from ropespec.conformance.detect.bench import bench_in_worker
    from ropespec.conformance.detect.flags import for_each_setting, overview
    from ropespec.conformance.detect.members import members_of
    from ropespec.spec.storage.layout import LAYOUTS

    if layout is not None:
        one_of("layout", layout, LAYOUTS)
    source, members = members_of(target)
    module = None if source.endswith(".py") else source
    found, texts = [], []
    for name, member in members.items():
        with bench_in_worker(f"{source}:{name}") as bench:
            one = partial(detection.detect, member, name, module, head_dim, layout, device, bench)
            settings = for_each_setting(member, name, held, one)
        found += settings
        texts += [overview(settings)] if len(settings) > 1 else []
        texts += map(str, settings)
    print("\n\n".join(texts))
    if json:
        write_json(json, {"format": 1, "kernels": [each.to_json() for each in found]})
    verdicts = {each.verdict for each in found if each.counts}
    if "fail" in verdicts:
        raise typer.Exit(DOES_NOT_HOLD)
    raise typer.Exit(UNDECIDED if "undecided" in verdicts else HOLDS)


def _held(text: str) -> tuple[str, bool]:
    name, _, value = text.partition("=")
    if value.lower() not in _VALUES:
        raise InputError(f"--flag takes NAME=true or NAME=false, not {text!r}")
    return name, _VALUES[value.lower()]
