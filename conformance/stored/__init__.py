"""Stored vectors, run through a declared kernel or held against results that were made elsewhere.

Every verdict comes from the numbers in the files. Nothing is computed again from the spec.
"""

from ropespec.conformance.stored.plan import StoredPlan, stored_plan
from ropespec.conformance.stored.results import judge_folder

__all__ = ["StoredPlan", "judge_folder", "stored_plan"]
