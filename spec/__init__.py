"""What RoPE is: clauses as sympy expressions, their parameters, and the error budget.

Start at `rotation.py`. `rope.py` chooses the clauses that one model follows.
"""
