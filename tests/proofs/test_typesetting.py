"""The specification's formulas as LaTeX."""

import re

import pytest
import sympy
from shell import ROOT

from ropespec.proofs.typesetting import typeset
from ropespec.spec.notation import GLOSSARY

x, n, e = sympy.symbols("x n e")


@pytest.mark.parametrize(
    ("formula", "latex"),
    [
        (n - e, "n - e"),
        (sympy.exp(e), r"\exp\left(e\right)"),
        (sympy.log(n) ** 2, r"\ln\left(n\right)^{2}"),
        (n / 2**53 + sympy.Rational(1, 2**50), r"\frac{n}{2^{53}} + 2^{-50}"),
        (sympy.Symbol("eps_angle"), r"\varepsilon_\mathrm{angle}"),
        (sympy.Symbol("page_size"), r"\mathrm{page\_size}"),
        (n < e, r"n \lt e"),
    ],
)
def test_a_formula(formula, latex):
    assert typeset({x: formula}).splitlines()[1] == f"x &= {latex}"


def test_no_two_symbols_look_alike():
    assert len({typeset({symbol: sympy.S.Zero}) for symbol in GLOSSARY}) == len(GLOSSARY)


def test_github_can_render_the_page():
    page = (ROOT / "docs/specification.md").read_text()
    formulas = re.findall(r"^```math\n(.*?)^```", page, re.M | re.S)
    assert formulas and not re.search(r"operatorname|[<>]", "".join(formulas))
    # Its renderer counts opening braces, and gives up on a page's later formulas past 2,000.
    assert sum(formula.count("{") + 1 for formula in formulas) <= 2000
