"""The `ropespec` command. A worker process may import this module too, so it loads nothing yet."""

import sys
from contextlib import ExitStack


def main() -> None:
    with ExitStack() as stack:
        if sys.argv[1:2] == ["check"]:
            from ropespec.conformance.runner.worker import head_start

            # Python takes as long to start in the worker as the command line takes to load here.
            stack.enter_context(head_start())
        from ropespec import cli

        cli.main()


if __name__ == "__main__":
    main()
