"""Deciding sympy formulas: translation, the solver, evaluation and SMT-LIB export."""
