"""cvc5, to confirm the SMT-LIB files that Z3 decided."""

import cvc5

# cvc5's own count of steps, so that its answer does not depend on the machine.
CVC5_STEPS = 2_000_000


def cvc5_answer(text):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("rlimit-per", str(CVC5_STEPS))
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, text, "certificate")
    printed = ""
    while not (command := parser.nextCommand()).isNull():
        printed += command.invoke(solver, parser.getSymbolManager())
    return printed.strip()
