"""An engine's own check of its arguments is no fault, so it declines the case."""

import re
from contextlib import contextmanager

import ropespec


@contextmanager
def refusing(pattern):
    """Also a decorator. The pattern is looked for in the error's message."""
    try:
        yield
    except (AssertionError, RuntimeError, ValueError) as error:
        if re.search(pattern, str(error)):
            raise ropespec.Unsupported(str(error)) from error
        raise
