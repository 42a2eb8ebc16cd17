"""Whatever a kernel asks of its surroundings is proved for each answer, or gives unknown.

Each question is put in two kernels. One takes a wrong path on an answer that an ordinary call on a
CPU never gives, and the other takes a correct path.
"""

import functools
import importlib.util
import logging
import os
import platform
import sys
import threading
import weakref
from itertools import product
from pathlib import Path

import pytest
import torch
from torch import is_inference_mode_enabled
from torch.compiler import is_compiling
from verify.verifying import SMALL, outcome, proof_of, reasons, rope, slow

import ropespec
from ropespec.proofs.kernels.claims import coverage
from ropespec.proofs.kernels.questions import explore

declare = functools.partial(ropespec.kernel, layout="bshd", dtypes=("float32",), contiguous=True)
ACCELERATORS = {"npu", "mlu"}
LOG = logging.getLogger(__name__)


@functools.cache
def is_gpu(device):
    return device.type == "cuda"


@functools.cache
def is_gpu_once_more(device):
    return is_gpu(device)


@functools.cache
def ones(device):
    return torch.ones(1, device=device)


def inside_no_grad(x):
    with torch.no_grad():
        return torch.is_inference_mode_enabled()


def moved(x):
    with torch.device(x.device):
        return torch.zeros(1, device=x.device.type).to(torch.device(x.device)).is_cuda


ANSWERED = {
    "inference": lambda x: torch.is_inference_mode_enabled(),
    "inference, imported": lambda x: is_inference_mode_enabled(),
    "inference, inside no_grad": inside_no_grad,
    "grad": lambda x: torch.is_grad_enabled(),
    "requires_grad": lambda x: x.requires_grad,
    "recorded": lambda x: (x * 2).requires_grad and torch.is_grad_enabled(),
    "autocast": lambda x: torch.is_autocast_enabled(),
    "autocast on the device": lambda x: torch.is_autocast_enabled(x.device.type),
    "autocast's dtype": lambda x: torch.get_autocast_dtype("cpu") == torch.float16,
    "compiling": lambda x: torch.compiler.is_compiling(),
    "compiling, imported": lambda x: is_compiling(),
    "exporting": lambda x: torch.compiler.is_exporting(),
    "tracing": lambda x: torch.jit.is_tracing(),
    "deterministic": lambda x: torch.are_deterministic_algorithms_enabled(),
    "capturing": lambda x: x.is_cuda and torch.cuda.is_current_stream_capturing(),
    "available": lambda x: torch.cuda.is_available(),
    "is_cuda": lambda x: x.is_cuda,
    "is_mps": lambda x: x.is_mps,
    "getattr": lambda x: getattr(x, "is_" + "cuda"),
    "a result's device": lambda x: not (x + 1).is_cpu,
    "get_device": lambda x: x.get_device() >= 0,
    "type": lambda x: x.device.type in ("cuda", "xpu"),
    "type, in a global": lambda x: x.device.type in ACCELERATORS,
    "type, by exclusion": lambda x: x.device.type not in ("cpu", "cuda"),
    "device as text": lambda x: f"{x.device}".startswith("cu"),
    "device compared": lambda x: torch.device("cpu") != x.device,
    "device passed on": moved,
    "device, cached": lambda x: is_gpu(x.device) and is_gpu_once_more(x.device),
    "device as a key": lambda x: x.device in {torch.device("cuda", 3)},
    "index as text": lambda x: str(x.device) == "cuda:7",
    "index": lambda x: x.device.index == 5,
    "capability": lambda x: x.is_cuda and torch.cuda.get_device_capability(x.device) == (8, 6),
    "multiprocessors": lambda x: (
        x.is_cuda and torch.cuda.get_device_properties(0).multi_processor_count < 50
    ),
    "ROCm": lambda x: torch.version.hip is not None,
    "three at once": lambda x: x.is_cuda and is_compiling() and torch.is_grad_enabled(),
}
QUICK = ("compiling, imported", "is_cuda")


def branching(question, wrong):
    def kernel(x, cos, sin):
        if question(x):
            return rope(x, cos, -sin) if wrong else -rope(-x, cos, sin)
        return rope(x, cos, sin)

    return declare(kernel)


@pytest.mark.parametrize("name", [n if n in QUICK else slow(n) for n in ANSWERED])
@pytest.mark.usefixtures("at_shapes_only")
def test_each_answer_is_proved(name):
    right, wrong = (proof_of(branching(ANSWERED[name], fault), SMALL) for fault in (False, True))
    assert right.verdict == "proved", reasons(right)
    assert coverage(right)[-1].startswith("as the kernel asks")
    assert wrong.verdict != "proved"
    assert {suspect.obligation for suspect in wrong.evidence.suspects} == {"values"}


def imports_a_fast_path(x):
    try:
        import a_fast_path  # noqa: F401
    except ImportError:
        return False
    return True


IN_INFERENCE = functools.partial(torch.is_inference_mode_enabled)
UNANSWERED = {
    "os._Environ": lambda x: os.environ.get("FAST_ROPE") == "1",
    "os.getenv": lambda x: os.getenv("FAST_ROPE"),
    "sys.platform": lambda x: sys.platform == "plan9",
    "sys.modules": lambda x: "a_fast_path" in sys.modules,
    "platform.machine": lambda x: platform.machine() == "vax",
    "pathlib": lambda x: Path("fast-rope").exists(),
    "threading": lambda x: threading.current_thread().name == "server",
    # Which step of the search is named depends on what Python has cached.
    "the kernel": lambda x: importlib.util.find_spec("a_fast_path"),
    "ModuleNotFoundError": imports_a_fast_path,
    "isEnabledFor": lambda x: LOG.isEnabledFor(1),
    "get_default_dtype": lambda x: torch.get_default_dtype() == torch.bfloat16,
    "get_num_threads": lambda x: torch.get_num_threads() > 999,
    "get_float32_matmul_precision": lambda x: torch.get_float32_matmul_precision() == "high",
    "torch.backends.cuda": lambda x: torch.backends.cuda.matmul.allow_tf32,
    "torch.distributed": lambda x: torch.distributed.is_initialized(),
    "_get_tracing_state": lambda x: torch._C._get_tracing_state(),
    "is_inference_mode_enabled": lambda x: IN_INFERENCE(),
    "a tensor's is_inference": lambda x: x.is_inference(),
    "a tensor's is_shared": lambda x: x.is_shared(),
    "a tensor's type": lambda x: "cuda" in x.type(),
    "a tensor's grad_fn": lambda x: x.grad_fn is not None,
    "a tensor's _version": lambda x: x._version > 99,
    "a tensor's _base": lambda x: x._base is x,
    "a tensor's identity": lambda x: x in {0: 0},
    "uses id": lambda x: id(x) == 0,
}


@pytest.mark.parametrize("words", UNANSWERED)
def test_any_other_question_is_named_and_unknown(words):
    proof = proof_of(branching(UNANSWERED[words], wrong=True), SMALL)
    assert proof.verdict == "unknown"
    assert words in reasons(proof)


class Same:
    """A key that holds its tensor weakly, and never hashes it."""

    def __init__(self, tensor):
        self.tensor = weakref.ref(tensor)

    def __hash__(self):
        return 0

    def __eq__(self, other):
        return self.tensor() is other.tensor()


@functools.lru_cache
def by_hash(table):
    return table.clone()


@functools.lru_cache
def by_wrapper(key):
    return key.tensor().clone()


@functools.lru_cache
def slot(key):
    return {}


def on_the_tensor(table):
    if not hasattr(table, "kept"):
        table.kept = table.clone()
    return table.kept


KEPT = {}
CACHES = {
    "hash": by_hash,
    "wrapper": lambda table: by_wrapper(Same(table)),
    "slot": lambda table: slot(Same(table)).setdefault("table", table.clone()),
    "attribute": on_the_tensor,
    "id": lambda table: KEPT.setdefault(id(table), table.clone()),
    "address": lambda table: slot(table.data_ptr()).setdefault("table", table.clone()),
    "version": lambda table: slot((table.shape, table._version)).setdefault(0, table.clone()),
}


@pytest.mark.parametrize("key", CACHES)
def test_a_cache_of_the_table_is_unknown(key):
    cached = CACHES[key]
    proof = proof_of(declare(lambda x, cos, sin: rope(x, cached(cos), cached(sin))), SMALL)
    assert proof.verdict == "unknown"
    assert not proof.evidence.covered, "even the first call must give it away"


@pytest.mark.parametrize(("sign", "verdict"), [(1, "proved"), (-1, "refuted")])
def test_a_module_is_proved_in_eval_mode_too(sign, verdict):
    class Rotary(torch.nn.Module):
        def __init__(self):
            super().__init__()

        def forward(self, x, cos, sin):
            return rope(x, cos, sin if self.training else sign * sin)

    assert proof_of(declare(Rotary), SMALL).verdict == verdict


def test_a_mode_that_a_real_call_can_have_is_refuted_and_named():
    proof = proof_of(branching(ANSWERED["inference"], wrong=True), SMALL)
    (found,) = outcome(proof, "values").counterexamples
    assert found.suspect.answers == {"grad mode": "inference_mode"}


@pytest.mark.parametrize("fault", [slow(False), True])
@pytest.mark.usefixtures("at_shapes_only")
def test_gradients_are_proved_for_each_argument_alone(fault):
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(context, q, k, cos, sin):
            context.save_for_backward(cos, -sin)
            return rope(q, cos, sin), rope(k, cos, sin)

        @staticmethod
        def backward(context, *sent):
            wanted = [context.needs_input_grad[0], context.needs_input_grad[0 if fault else 1]]
            pairs = zip(sent, wanted, strict=True)
            return *(rope(g, *context.saved_tensors) if w else None for g, w in pairs), None, None

    proof = proof_of(
        declare(lambda q, k, cos, sin: Both.apply(q, k, cos, sin), backward=True), SMALL
    )
    assert (proof.verdict == "proved") != fault, reasons(proof)
    assert ("no gradient reaches k" in reasons(proof)) == fault


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_branch_in_torchscript_is_unknown():
    @torch.jit.script
    def signed(table):
        return -table if table.is_cuda else table

    proof = proof_of(declare(lambda x, cos, sin: rope(x, cos, signed(sin))), SMALL)
    assert (proof.verdict, "TorchScript" in reasons(proof)) == ("unknown", True)


def test_to_allocate_on_the_device_takes_no_other_run():
    def kernel(x, cos, sin):
        assert isinstance(x.device, torch.device) and x.device == cos.device
        out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        return out.copy_(rope(x, cos.to(x.device), sin.to(device=x.device)) * ones(x.device))

    proof = proof_of(declare(kernel), SMALL)
    assert (proof.verdict, proof.evidence.asked) == ("proved", {"device": {"cpu": None}}), reasons(
        proof
    )


@pytest.mark.usefixtures("at_shapes_only")
def test_autocast_may_be_switched_off():
    def kernel(x, cos, sin):
        with torch.autocast(x.device.type if x.device.type != "mps" else "cpu", enabled=False):
            return rope(x, cos, sin)

    proof = proof_of(declare(kernel), SMALL)
    assert proof.verdict == "proved", reasons(proof)


def test_a_declared_device_is_the_only_answer():
    def kernel(x, cos, sin):
        return rope(x, cos, -sin if x.is_cuda else sin)

    proof = proof_of(declare(kernel, device="cpu"), SMALL)
    assert (proof.verdict, coverage(proof)[-1]) == ("proved", "as the kernel asks, device = cpu")


def test_only_the_kernels_own_error_declines_an_answer():
    def refuses(x):
        if torch.jit.is_tracing():
            raise RuntimeError("not traceable")

    def breaks(x):
        return torch.jit.is_tracing() and x.view(-7)

    refused, broken = (proof_of(branching(each, wrong=True), SMALL) for each in (refuses, breaks))
    assert (refused.verdict, broken.verdict) == ("proved", "unknown")
    (declined,) = refused.evidence.declined
    assert declined.startswith("every call, execution = traced") and "not traceable" in declined


def test_every_set_of_answers_takes_the_path_of_exactly_one_run():
    def path(ask):
        if ask("a", lambda answer: answer > "0"):
            return "high", ask("b", str), ask("a", "2".__eq__)
        return "low", ask("c", "1".__eq__) and ask("b", "0".__eq__), *ask("c", lambda _: "-")

    possible = dict.fromkeys("abc", ("0", "1", "2"))
    every = set()
    for answers in product("012", repeat=3):
        seen = []
        path(lambda q, view: seen.append(view(answers["abc".index(q)])) or seen[-1])  # noqa: B023
        every.add(tuple(seen))
    runs = []
    for answers in explore(possible):
        runs.append([])
        path(lambda q, view: runs[-1].append(answers.ask(q, view)) or runs[-1][-1])  # noqa: B023
    assert sorted(map(tuple, runs), key=repr) == sorted(every, key=repr)
