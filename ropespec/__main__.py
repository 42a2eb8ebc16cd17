"""The `ropespec` command. A worker process may import this module too, so it loads nothing yet."""

import sys
from contextlib import nullcontext


def main() -> None:
    from ropespec.conformance.runner.worker import head_start

    # Python takes as long to start in the worker as the command line takes to load here.
    with head_start() if sys.argv[1:2] == ["check"] else nullcontext():
        from ropespec import cli

        cli.main()


if __name__ == "__main__":
    main()
