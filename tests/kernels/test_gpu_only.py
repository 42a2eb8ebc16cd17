"""A kernel that was written for a GPU is judged on the CPU, and never blamed for the machine."""

import pytest
import torch
from faults.kernels.subject import inv_freq, spin
from faults.running import check
from torch.cuda.nvtx import range as marked

import ropespec
from ropespec.conformance.backends import stand_ins
from ropespec.conformance.targets import load_kernels

SMALL = {"dtypes": ("float32",), "max_tokens": 8, "head_dims": (8,)}
HAS_GPU = False


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def plain(x, positions, config):
    return spin(x, positions[..., None].float() * inv_freq(config))


def checked(function, select=None, **options):
    return check(ropespec.kernel(function, **SMALL, **options), select=select)


def by_type(x):
    assert x.device.type == "cuda"


def by_attribute(x):
    if not x.is_cuda:
        raise NotImplementedError


def by_helper(x):
    served = x.get_device() >= 0 and torch.cuda.is_available()
    if not served:
        raise ValueError


def by_table(x):
    return {"cuda": 1}[x.device.type] + [0][x.device.index]


def on_a_stream(x):
    side, event = torch.cuda.Stream(x.device), torch.cuda.Event(enable_timing=True)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(x.device), torch.cuda.stream(side):
        x.record_stream(side)
        event.record()
    event.synchronize()
    assert isinstance(side, torch.cuda.Stream)
    assert not torch.cuda.is_current_stream_capturing()


@marked("rope")
def profiled(x):
    torch.cuda.nvtx.range_push("inner")
    torch.cuda.nvtx.range_pop()


def by_properties(x):
    assert torch.cuda.get_device_properties(x.device).shared_memory_per_block_optin > 2**16
    assert torch.cuda.get_device_capability() >= (8, 0)
    assert torch.cuda.is_bf16_supported()


def placing(x):
    torch.empty(1, device="cuda").add(torch.ones(1, pin_memory=True).to(0)).to("cuda:0").cuda()
    for default in "cuda", torch.cuda.current_device():
        with torch.device(default):
            torch.empty(1)


def annotating(x):
    """As a module does that is first imported in the call."""

    def replay(graph: torch.cuda.CUDAGraph | None, where: torch.cuda.device | None): ...


ASKING = [by_type, by_attribute, by_helper, by_table, on_a_stream, profiled, by_properties]
ASKING += [placing, annotating]


@pytest.mark.parametrize("ask", ASKING)
def test_it_is_judged_by_its_values(ask):
    def right(x, positions, config):
        ask(x)
        return plain(x, positions, config)

    def wrong(x, positions, config):
        return right(x, positions + 1, config)

    report = checked(right, "prefill")
    assert (report.verdict, set(report.counts)) == ("pass", {"pass"}), report
    assert set(checked(wrong, "prefill").counts) == {"fail"}


@pytest.mark.parametrize("ask", [by_type, placing, on_a_stream])
def test_the_backward_pass_alone_may_ask(ask):
    class Turn(torch.autograd.Function):
        @staticmethod
        def forward(context, x, angles):
            context.angles = angles
            return spin(x, angles)

        @staticmethod
        def backward(context, upstream):
            ask(upstream)
            return spin(upstream, -context.angles), None

    def rope(x, positions, config):
        return Turn.apply(x, positions[..., None].float() * inv_freq(config))

    report = checked(rope, "gradient/", backward=True)
    assert report, report


@pytest.mark.parametrize("kind", [lambda x: "cuda", lambda x: x.device.type])
def test_autocast_for_cuda_is_the_one_that_is_on(kind):
    def rope(x, positions, config):
        assert x.is_cuda
        with torch.autocast(kind(x), enabled=False):
            return spin(x, positions[..., None].float() @ inv_freq(config)[None])

    assert checked(rope, "autocast").verdict == "pass"


def test_a_refused_call_leaves_no_trace_in_data_that_is_rotated_in_place():
    def rope(x, positions, config):
        x.copy_(plain(x, positions, config))
        assert x.is_cuda

    assert checked(rope, "prefill", inplace=True).verdict == "pass"


def test_what_runs_on_a_gpu_is_judged_once_the_cpu_is_refused():
    def rope(x, positions, config):
        if x.shape[2] > 1:
            assert x.is_cuda
        return x if x.is_cuda and x.shape[2] > 1 else plain(x, positions, config)

    assert checked(rope, "prefill").verdict == "fail"


def test_a_module_may_ask_as_it_is_built():
    class Rope(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            assert torch.cuda.is_available()
            self.frequencies = inv_freq(config).cuda()

        def forward(self, x, positions):
            return spin(x, positions[..., None].float() * self.frequencies)

    report = checked(Rope, "prefill")
    assert report, report


def absent_package(x):
    import absent_extension  # noqa: F401


def absent_operator(x):
    torch.ops.absent.rope(x)


@torch.library.custom_op("test_gpu_only::rope", mutates_args=(), device_types="cuda")
def cuda_operator(x: torch.Tensor) -> None:
    pass


def by_global(x):
    assert HAS_GPU


def in_a_graph(x):
    torch.cuda.CUDAGraph()


def rare_property(x):
    return torch.cuda.get_device_properties(0).uuid


@pytest.mark.parametrize(
    "need", [absent_package, absent_operator, cuda_operator, by_global, in_a_graph, rare_property]
)
def test_what_the_machine_lacks_is_undecided_though_other_cases_pass(need):
    def rope(x, positions, config):
        if x.shape[2] == 1:
            need(x)
        return plain(x, positions, config)

    report = checked(rope, "d8/[pd]*")
    assert report.verdict == "undecided"
    assert set(report.counts) == {"pass", "unsupported"}


def test_an_assertion_that_fails_on_a_gpu_too_is_a_crash():
    def rope(x, positions, config):
        assert x.is_cuda and x.shape[-1] == 64, "needs a CUDA tensor"

    assert set(checked(rope, "prefill").counts) == {"crash"}


def test_the_path_of_a_launcher_s_file_does_not_put_its_error_down_to_the_machine():
    def rope(x, positions, config):
        torch._check(False, lambda: "rope, /src/cuda/rope_cuda.cu:45, heads must be even")

    assert set(checked(rope, "prefill").counts) == {"crash"}


def test_a_decline_that_speaks_of_cuda_is_only_a_decline():
    def rope(x, positions, config):
        if x.shape[2] == 1:
            raise NotImplementedError("the CUDA kernel does not decode")
        return plain(x, positions, config)

    report = checked(rope, "d8/[pd]*")
    assert (report.verdict, set(report.counts)) == ("pass", {"pass", "unsupported"})


def test_a_second_call_does_not_hide_a_crash_of_the_first():
    seen = []

    def rope(x, positions, config):
        seen.append(x.device)
        assert len(seen) > 1
        return plain(x, positions, config)

    assert checked(rope, "prefill").counts["crash"] == 1


@pytest.fixture
def no_gpu_named_yet(monkeypatch):
    monkeypatch.setattr(stand_ins._StayOnCpu, "was_needed", False)
    monkeypatch.setattr(stand_ins, "_has_a_gpu", lambda: False)


@pytest.mark.parametrize(
    "place", [torch.Tensor.cuda, torch.Tensor.pin_memory, lambda x: x.to(0), lambda x: x.to("cuda")]
)
def test_a_kernel_may_first_name_a_gpu_when_a_call_is_repeated(place, no_gpu_named_yet):
    tables = {}

    def rope(x, positions, config):
        key = str(positions), config["rope_theta"]
        if key in tables:
            return spin(x, place(tables[key]))
        tables[key] = positions[..., None].float() * inv_freq(config)
        return spin(x, tables[key])

    report = checked(rope, "d8/[pd]*", device="cpu")
    assert report and set(report.counts) == {"pass"}, report
    assert stand_ins.may_be_needed()


def test_that_does_not_hide_a_repeated_call_s_own_error(no_gpu_named_yet):
    calls = []

    def rope(x, positions, config):
        calls.append(x)
        assert len(calls) != 2, "the cuda graph is stale"
        return plain(x, positions, config)

    assert not checked(rope, "prefill")


def test_a_second_call_does_not_hide_a_stale_cache_for_each_device():
    rows = {}

    def rope(x, positions, config):
        assert x.shape[2] == rows.setdefault(x.device, x.shape[2])
        return plain(x, positions, config)

    assert checked(rope, "d8/[pd]*").counts["crash"]


def test_torch_compile_is_declined():
    def rope(x, positions, config):
        by_type(x)
        return plain(x, positions, config)

    kernel = ropespec.kernel(rope, **SMALL)
    assert check(kernel, select="prefill")
    assert set(check(kernel, select="compiled", thorough=True).counts) == {"unsupported"}


def test_a_gpu_beside_tensors_on_the_cpu_is_left_alone(monkeypatch):
    def real(*_):
        pytest.fail("the real GPU was asked")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name in ("device", "current_stream", "get_device_properties"):
        monkeypatch.setattr(torch.cuda, name, real)

    def rope(x, positions, config):
        for ask in ASKING:
            ask(x)
        return plain(x, positions, config)

    assert checked(rope, "prefill", device="cpu").verdict == "pass"
    assert torch.cuda.device is real


AT_IMPORT = """
import torch, ropespec
from faults.kernels.subject import inv_freq, spin

assert torch.cuda.is_available()
ONE = torch.ones(torch.cuda.get_device_properties(0).warp_size, device="cuda")[0]

@ropespec.kernel(dtypes=("float32",))
def rope(x, positions, config):
    return spin(x, positions[..., None].float() * inv_freq(config) * ONE)
"""


def test_a_module_may_ask_as_it_is_imported(tmp_path):
    (tmp_path / "asks_at_import.py").write_text(AT_IMPORT)
    (kernel,) = load_kernels(str(tmp_path / "asks_at_import.py"))
    assert check(kernel, select="d64/prefill").verdict == "pass"


def test_a_refused_launch_is_the_kernels_fault_though_it_speaks_of_cuda():
    @ropespec.kernel(dtypes=["float32"])
    def refused(x, cos, sin):
        raise RuntimeError("CUDA error: invalid configuration argument")

    assert ropespec.check(refused, select="d128/single").verdict == "fail"
