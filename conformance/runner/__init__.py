"""A whole run: its plan, the worker process, known failures, fuzzing, and the pytest suite."""
