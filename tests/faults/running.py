"""Runs the real suite through many kernels, which share the work of the reference results."""

import warnings
from contextlib import contextmanager
from functools import cache, lru_cache
from unittest.mock import patch

import ropespec
from ropespec.conformance.diagnosis import observation
from ropespec.conformance.harness import case as harness
from ropespec.conformance.judge import Comparison
from ropespec.oracle.vector import vector_of


@lru_cache(maxsize=1500)
def shared_vector(case):
    vector = vector_of(case)
    for output in (*vector.outputs, *vector.gradients):
        object.__setattr__(output.reference, "bounds", cache(output.reference.bounds))
    return vector


@contextmanager
def sharing_vectors():
    with (
        patch.object(harness, "vector_of", shared_vector),
        patch.object(observation, "vector_of", shared_vector),
        # Neither has a part in the verdict or the diagnosis, and they take half of the time.
        patch.object(Comparison, "heat", lambda self: None),
        patch.object(Comparison, "grade", lambda *_: None),
    ):
        yield


def check(kernel, **options):
    with sharing_vectors(), warnings.catch_warnings():
        warnings.filterwarnings("error", "the diagnosis failed")
        return ropespec.check(kernel, **options)


def ids(report):
    return [diagnosis.id for diagnosis in report.diagnoses]
