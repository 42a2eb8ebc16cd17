"""A citation, and the formats that it is printed in."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Citation:
    id: str
    statement: str
    # Each assumption is a label, which may be empty, and its formulas as text.
    assumptions: tuple[tuple[str, str], ...]
    # Method, clauses, lemmas and the like, as a heading and its text.
    details: tuple[tuple[str, str], ...]
    versions: str
    digest: str
    command: str


def markdown(citation: Citation) -> str:
    assumed = [f"  - {f'{name}: ' if name else ''}`{text}`" for name, text in citation.assumptions]
    lines = [
        f"**Theorem `{citation.id}`** (proved). {escape_markdown(citation.statement)}",
        "",
        "- Assumptions:" if assumed else "- Assumptions: none",
        *assumed,
        *(f"- {heading}: {escape_markdown(text)}" for heading, text in citation.details),
        f"- Versions: {citation.versions}",
        f"- Hash: `{citation.digest}`",
        f"- Re-check: `{citation.command}`",
    ]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def latex(citation: Citation) -> str:
    assumed = "; ".join(
        f"{_escape_latex(name) + ': ' if name else ''}{_typewriter(text)}"
        for name, text in citation.assumptions
    )
    items = [
        ("Assumptions", assumed or "none"),
        *((heading, _escape_latex(text)) for heading, text in citation.details),
        ("Versions", _escape_latex(citation.versions)),
        ("Hash", _typewriter(citation.digest)),
        ("Re-check", _typewriter(citation.command)),
    ]
    lines = [
        r"\begin{quote}",
        rf"\textbf{{Theorem}} {_typewriter(citation.id)} (proved).",
        _escape_latex(citation.statement),
        r"\begin{description}",
        *(rf"  \item[{heading}] {text}" for heading, text in items),
        r"\end{description}",
        r"\end{quote}",
    ]
    return "\n".join(lines)


def comment(citation: Citation) -> str:
    assumed = " | ".join(f"{name}: {text}" if name else text for name, text in citation.assumptions)
    return (
        f"# Proved: {citation.id} ({citation.versions}; hash {citation.digest}). "
        f"{citation.statement} Assumptions: {assumed or 'none'}. Re-check: {citation.command}"
    )


FORMATS: dict[str, Callable[[Citation], str]] = {
    "markdown": markdown,
    "latex": latex,
    "comment": comment,
}

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "\\": r"\textbackslash{}",
}


def escape_markdown(text: str) -> str:
    """Text between backticks is code, and stays as it is."""
    escapes = {ord(character): "\\" + character for character in "\\*_<[|"}
    parts = text.split("`")
    return "`".join(part if k % 2 else part.translate(escapes) for k, part in enumerate(parts))


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _typewriter(text: str) -> str:
    return rf"\texttt{{{_escape_latex(text)}}}"
