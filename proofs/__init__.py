"""Why the spec is right: theorems about its own expressions, and the solvers that check them."""
