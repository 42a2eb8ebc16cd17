"""What a release does with the kernels of kernels.py. Run as a script, it prints behaviour.json."""

import json
from contextlib import nullcontext
from hashlib import sha256
from unittest.mock import patch

import torch
from released.kernels import FORMS, kernel_for

import ropespec
from ropespec.conformance import backends

# Enough cases to name a cause.
FAULTY_CASES = "d8"


class Recorder(backends.Backend):
    """Keeps a digest of all that each call is given: values, strides, offsets and parameters."""

    def __init__(self):
        self.digests = {}

    def watch(self, trace):
        digest = sha256(json.dumps(trace.case.rope.to_config(), sort_keys=True).encode())
        for name, tensor in sorted(trace.arguments.items()):
            where = tensor.shape, tensor.stride(), tensor.storage_offset()
            digest.update(repr((name, tensor.dtype, *where)).encode())
            dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
            digest.update(dense.view(torch.uint8).numpy())
        self.digests[trace.case.id] = digest.hexdigest()[:10]
        return nullcontext()


def of_correct(name):
    """For each call, its inputs' digest and its status. A sequence has one status, at its end."""
    recorder = Recorder()
    with patch.object(backends, "installed", lambda: (recorder,)):
        report = ropespec.check(kernel_for(name))
    statuses = {finding.case: finding.status for finding in report.findings}
    calls = {id: f"{digest} {statuses.get(id, '-')}" for id, digest in recorder.digests.items()}
    return {"verdict": report.verdict, "grade": report.grade, "calls": calls}


def of_faulty(name):
    report = ropespec.check(kernel_for(name, faulty=True), select=FAULTY_CASES)
    return {
        "verdict": report.verdict,
        "causes": [diagnosis.id for diagnosis in report.diagnoses],
        "statuses": {finding.case: finding.status for finding in report.findings},
    }


if __name__ == "__main__":
    behaviour = {name: {"correct": of_correct(name), "faulty": of_faulty(name)} for name in FORMS}
    print(json.dumps(behaviour, indent=1))
