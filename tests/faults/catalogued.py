"""Turns the catalogue's faulty implementations into declared kernels, for any way of calling."""

import inspect

import torch
from faults.contract_faults import COMMITS

import ropespec
from ropespec.conformance.buffers import StridedView
from ropespec.conformance.diagnosis.catalogue import (
    CONTRACT_MISTAKES,
    FAMILIES,
    LAST_RESORTS,
    MISTAKES,
    OF_STAGES,
)
from ropespec.conformance.diagnosis.catalogue.contract import ContractMistake
from ropespec.conformance.diagnosis.context import CallContext, Earlier
from ropespec.conformance.diagnosis.simulation import Simulation
from ropespec.conformance.frameworks.torch import FRAMEWORK as TORCH
from ropespec.oracle.arguments import decode
from ropespec.oracle.geometry import from_canonical, to_canonical
from ropespec.oracle.references.attention_sample import is_sampled
from ropespec.oracle.rounding import stored
from ropespec.spec.call.signature import Signature
from ropespec.spec.precision import FORMATS

_CALL = ("layout", "table", "table_dtype", "real_positions", "shared_key", "merge")


def _view(tensor):
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    memory = TORCH.to_numpy(tensor.as_strided((count,), (1,), 0))
    return StridedView(memory, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def kernel_making(mistakes, inputs, module=True, **options):
    """A class that takes these inputs. With no mistakes it is correct."""
    names = inputs.split()
    signature = _call(inputs, options)
    of_contract = [mistake for mistake in mistakes if isinstance(mistake, ContractMistake)]
    mistakes = [mistake for mistake in mistakes if mistake not in of_contract]
    axes = signature.axes_of(signature.results[0])
    process = []

    def as_tensors(estimates, format):
        return [TORCH.from_numpy(stored(from_canonical(e.value, axes), format)) for e in estimates]

    class Rotation(torch.autograd.Function):
        @staticmethod
        def forward(node, simulation, *data):
            node.simulation = simulation
            return tuple(as_tensors(simulation.results(), simulation.context.format))

        @staticmethod
        def backward(node, *upstream):
            context = node.simulation.context
            sent = [to_canonical(TORCH.to_numpy(each), axes).astype(float) for each in upstream]
            found = node.simulation.gradients(sent) or Simulation((), context).gradients(sent)
            return None, *as_tensors(found, context.format)

    class Catalogued(torch.nn.Module):
        def __init__(self, rope):
            super().__init__()
            self.rope, self.sequence = rope, []
            self.register_buffer("cast", torch.zeros((), dtype=torch.float32))
            self.mode = "meta" if self.cast.is_meta else "plain"

        def refill(self):
            pass

        def forward(self, **tensors):
            data = {name: tensors[name] for name in signature.data}
            dtype = tensors["wq"].dtype if "wq" in tensors else self.cast.dtype
            format = FORMATS[str(dtype).removeprefix("torch.")]
            mode = "autocast" if torch.is_autocast_enabled("cpu") else self.mode
            views = {name: _view(tensor) for name, tensor in tensors.items()}
            inputs = decode({n: v.array for n, v in views.items()}, signature, self.rope, format)
            if "v" in tensors and is_sampled(inputs.data["q"].shape, inputs.data["k"].shape[2]):
                raise ropespec.Unsupported("too large to simulate")
            context = CallContext(
                inputs, self.rope, views, mode, tuple(self.sequence), lambda: process
            )
            results = list(Rotation.apply(Simulation(mistakes, context), *data.values()))
            if context.has_positions:
                self.sequence.append(Earlier(self.rope, context.positions(), format))
                process.append(self.sequence[-1])
            for broken in of_contract:
                results = COMMITS[broken.id](tensors, results)
            return results

    class Uncast:
        """The suite builds a module for each dtype, and keeps one of these through them all."""

        def __init__(self, rope):
            self.inner = Catalogued(rope)

        def forward(self, **tensors):
            return self.inner.to(tensors[signature.data[0]].dtype)(**tensors)

    chosen = Catalogued if module else Uncast
    keyword = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, keyword) for name in ("self", *names)]
    chosen.forward.__signature__ = inspect.Signature(parameters)
    return ropespec.kernel(chosen, **options)


SCALINGS = ("default", "linear", "ntk", "dynamic", "yarn", "llama3", "longrope", "proportional")
_TWO = ("float32", "bfloat16")
ROTATE = "x positions", {"dtypes": _TWO, "partial": True}
_BOTH = "q k positions", {"dtypes": ("float32",), "partial": True}
_TABLE = "positions", {"scalings": SCALINGS, "partial": True}
_APPLY = "x cos sin", {"dtypes": _TWO}
_SHIFT = "x old_positions positions", {"dtypes": ("float32",), "scalings": ("default", "yarn")}
_ATTENTION = "q k v positions k_positions", {"dtypes": ("float32",)}
_CACHE = "x positions cos_sin", {"dtypes": ("float32",)}
_PACKED = "x offsets cu_seqlens", {"dtypes": ("float32",), "layout": "thd"}


def _with(way, **options):
    return way[0], way[1] | options


# A way of calling in which a mistake shows, by the longest of these that its id starts with.
_WAYS = {
    "": ROTATE,
    "backward": _with(_APPLY, backward=True, partial=True),
    "backward.own-sine": _with(_APPLY, backward=True, table="full"),
    "backward.positions": _with(ROTATE, backward=True),
    "config-parsing": _TABLE,
    "convention.direction.forward": _with(_APPLY, direction="reverse"),
    "convention.output.deinterleaved": _with(_APPLY, pairing="interleaved"),
    "convention.output.same": _with(_APPLY, pairing="interleaved", output="deinterleaved"),
    "convention.pairing.half": _with(_APPLY, pairing="interleaved"),
    "convention.table": _with(_TABLE, scalings=("default",), table="tiled"),
    "convention.table.tiled": _with(_TABLE, scalings=("default",), table="repeated"),
    "convention.window.leading": _with(_APPLY, partial=True, window="trailing"),
    "decode-offset.query": _ATTENTION,
    "dialect": _TABLE,
    # Beside the default dialect it is the same as yarn-ramp.always-truncated.
    "dialect.ggml": _with(_TABLE, dialect="sglang"),
    "dialect.transformers": _with(_TABLE, dialect="sglang"),
    "dynamic-ntk-formula": _TABLE,
    "frequency-formula-or-sign.negated-sine": _TABLE,
    "frequency-formula-or-sign.xpos": _with(_BOTH, xpos=True, partial=False),
    "frequency-formula-or-sign.one-tensor": _with(_BOTH, direction="reverse"),
    "gqa-weight-permutation": ("wq wk bq bk q_weight k_weight", {"pairing": "interleaved"}),
    "index-dtype.refused": _with(ROTATE, int32_positions=True),
    "index-dtype.truncated": _with(_TABLE, scalings=("default",), real_positions=True),
    "kv-shift-or-double-rotation": _SHIFT,
    "kv-shift-or-double-rotation.per-query-head": _BOTH,
    "kv-shift-or-double-rotation.twice": ROTATE,
    "kv-shift-or-double-rotation.values": _ATTENTION,
    "longrope-switch": _TABLE,
    "mrope-axes": ("positions", {"axes": "mrope"}),
    "mrope-axes.grid": ("x grid", {"axes": "axial-2d", "dtypes": ("float32",)}),
    "mrope-axes.grid-tiles": ("x grid", {"axes": "axial-2d", "dtypes": ("float32",), "merge": 2}),
    "mrope-axes.one-ladder": ("positions", {"axes": "axial-3d"}),
    "mrope-axes.ladder-width": ("positions", {"axes": "axial-3d"}),
    "non-power-of-two.table-address": _CACHE,
    "out-of-range-input.last-row": _CACHE,
    "out-of-range-input.original-context": _TABLE,
    "packed-varlen": _PACKED,
    "packed-varlen.table-start": ("x cos sin cu_seqlens", _PACKED[1]),
    "pairing.one-tensor": _with(_BOTH, pairing="interleaved"),
    "pairing.other-tensor": _BOTH,
    "pairing.packed-table": _CACHE,
    "pairing.shared-entries": _with(_APPLY, table="full"),
    "pairing.within-axis": ("x positions", {"axes": "axial-2d", "dtypes": ("float32",)}),
    "partial-rotary.every-pair": _TABLE,
    "partial-rotary.prefix": _with(_BOTH, scalings=("proportional",)),
    "partial-rotary.refused": _with(_APPLY, partial=True),
    "partial-rotary.table-address": _with(_CACHE, partial=True),
    "rotation-precision-and-dtype.profile": _with(ROTATE, precision="exact-angle"),
    "scaling-dropped-or-hardcoded": _TABLE,
    "softmax": _ATTENTION,
    "stale-cache": _TABLE,
    "stale-cache.dtype": _with(ROTATE, module=False),
    "strides.shared": _with(_BOTH, layout="thd"),
    "uninitialised-or-dead-buffer.inference": _with(_APPLY, backward=True),
    "uninitialised-or-dead-buffer.meta": _with(ROTATE, meta_init="refill"),
    "unwritten-output": _BOTH,
    "yarn": _TABLE,
}


def way_for(id):
    return _WAYS[max((prefix for prefix in _WAYS if id.startswith(prefix)), key=len)]


def entries():
    """One way of making each mistake in the catalogue, by its id."""
    examples = (family.member(family.example) for family in (*FAMILIES, *LAST_RESORTS))
    found = {}
    for mistake in (*MISTAKES, *examples, *CONTRACT_MISTAKES):
        if mistake in OF_STAGES:  # test_fused.py has a kernel for each
            continue
        inputs, options = way_for(mistake.id)
        scope = _call(inputs, options).scope
        if mistake.id not in found or not _fits(found[mistake.id], scope):
            found[mistake.id] = mistake
    return found


def _fits(mistake, scope):
    return isinstance(mistake, ContractMistake) or scope in mistake.scopes


def _call(inputs, options):
    chosen = {name: value for name, value in options.items() if name in _CALL}
    return Signature(frozenset([*inputs.split(), "rope"]), **chosen)
