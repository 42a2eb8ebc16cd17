"""Checks the rotary code of the installed transformers, and writes docs/transformers.md."""

import sys
from pathlib import Path
from typing import Annotated

import transformers
import typer
from survey.causes import UNTRACED, causes_of
from survey.functions import FunctionSurvey
from survey.modules import ModuleSurvey, is_text
from survey.page import page
from survey.rows import Row
from survey.sources import FUNCTION, sources

from ropespec.cli.common import progress

PAGE = Path(__file__).resolve().parents[1] / "docs" / "transformers.md"


def survey(models: list[str]) -> list[Row]:
    """Of these folders in transformers/models, or of all."""
    found = list(sources(models))
    modules = ModuleSurvey()
    text = [source for source in found if source.name != FUNCTION and is_text(source.load())]
    rows = [modules.row(source) for source in progress(text, "modules")]
    functions = FunctionSurvey(modules.ropes)
    named = [source for source in found if source.name == FUNCTION]
    return rows + [functions.row(source) for source in progress(named, "functions")]


def main(models: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Given folders of transformers/models, print their page instead of writing the whole."""
    transformers.logging.set_verbosity_error()
    if not (rows := survey(models or [])):
        raise typer.BadParameter("no such folder has rotary code")
    if models:
        print(page(rows))
    else:
        PAGE.write_text(page(rows), encoding="utf-8")
        print(f"wrote {PAGE}")
    if untraced := [row.source for row in rows if UNTRACED in causes_of(row)]:
        sys.exit(f"not traced to a cause: {', '.join(f'{s.model}.{s.name}' for s in untraced)}")


if __name__ == "__main__":
    typer.run(main)
