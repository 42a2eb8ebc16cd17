"""A citation, and the formats that it is printed in."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class CitedFormula:
    """A theorem's goal or a clause's definition, as text."""

    name: str
    text: str
    given: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    remark: str = ""

    @property
    def length(self) -> int:
        return len(_line(self, str, str))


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
    formulas: tuple[CitedFormula, ...] = ()
    # If formulas were left out, the command that prints them.
    in_full: str = ""
    # Whether some goal has assumptions besides those that all share.
    goals_assume_more: bool = False
    # A clause is a definition, so its citation must not say "proved".
    is_clause: bool = False


Markup = Callable[[str], str]


def markdown(citation: Citation) -> str:
    kind, standing = _title(citation)
    lines = [f"**{kind} `{citation.id}`** ({standing}). {escape_markdown(citation.statement)}", ""]
    for heading, items in _sections(citation, escape_markdown, "`{}`".format):
        if len(items) == 1:
            lines.append(f"- {heading}: {items[0]}")
        else:
            lines += [f"- {heading}:", *(f"  - {item}" for item in items)]
    return "\n".join(f"> {line}".rstrip() for line in lines)


def latex(citation: Citation) -> str:
    kind, standing = _title(citation)
    sections = _sections(citation, _escape_latex, _typewriter)
    lines = [
        r"\begin{quote}",
        rf"\textbf{{{kind}}} {_typewriter(citation.id)} ({standing}).",
        _escape_latex(citation.statement),
        r"\begin{description}",
        *(rf"  \item[{heading}] " + r" \newline ".join(items) for heading, items in sections),
        r"\end{description}",
        r"\end{quote}",
    ]
    return "\n".join(lines)


def comment(citation: Citation) -> str:
    """One line of code, so it has the assumptions but not the goals."""
    opening = "Clause" if citation.is_clause else "Proved"
    conditions = [
        *(f"{name}: {text}" if name else text for name, text in citation.assumptions),
        *(f"{goal.name}: {'; '.join(goal.given)}" for goal in citation.formulas if goal.given),
    ]
    if citation.goals_assume_more and citation.in_full:
        conditions.append(f"in full: {citation.in_full}")
    assumed = "" if citation.is_clause else f" Assumptions: {' | '.join(conditions) or 'none'}."
    return (
        f"# {opening}: {citation.id} ({citation.versions}; hash {citation.digest}). "
        f"{citation.statement}{assumed} Re-check: {citation.command}"
    )


def _title(citation: Citation) -> tuple[str, str]:
    return (
        ("Clause", "a rule of the specification") if citation.is_clause else ("Theorem", "proved")
    )


def _sections(citation: Citation, prose: Markup, code: Markup) -> list[tuple[str, list[str]]]:
    assumed = [_line(CitedFormula(name, text), prose, code) for name, text in citation.assumptions]
    if citation.goals_assume_more:
        assumed.append(f"{'and ' if assumed else ''}those given with each goal")
    formulas = [_line(formula, prose, code) for formula in citation.formulas]
    sections = [
        ("Formulas" if citation.is_clause else "Goals", formulas),
        ("Assumptions", [] if citation.is_clause else assumed or ["none"]),
        ("In full", [code(citation.in_full)] if citation.in_full else []),
        *((heading, [prose(text)]) for heading, text in citation.details),
        ("Versions", [prose(citation.versions)]),
        ("Hash", [code(citation.digest)]),
        ("Re-check", [code(citation.command)]),
    ]
    return [(heading, items) for heading, items in sections if items]


def _line(formula: CitedFormula, prose: Markup, code: Markup) -> str:
    parts = [
        code(formula.text) if formula.text else "",
        f"given {code('; '.join(formula.given))}" if formula.given else "",
        f"where {code('; '.join(formula.where))}" if formula.where else "",
        prose(formula.remark),
    ]
    return (f"{prose(formula.name)}: " if formula.name else "") + ", ".join(filter(None, parts))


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
    if "--" in text and text.isprintable() and "|" not in text:  # \texttt may set it as a dash
        return rf"\verb|{text}|"
    return rf"\texttt{{{_escape_latex(text)}}}"
