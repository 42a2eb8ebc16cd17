"""`ropespec.audit`: holds a loaded transformers model to its config."""

from ropespec.citations import with_theorems
from ropespec.conformance.audit.run import audit_model
from ropespec.conformance.report import Report


def audit(model: object) -> Report:
    """Judge the RoPE and the softmax scale of every layer, in prefill and in cached decoding.

    The model is left as it was. It must not be in use by another thread meanwhile.
    """
    return with_theorems(audit_model(model))
