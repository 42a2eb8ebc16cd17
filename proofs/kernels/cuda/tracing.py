"""Follows torch's operations round a launch, whether Python or C++ asks for them."""

from collections.abc import Container
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ropespec.proofs.kernels.cuda.device import DeviceMemory
from ropespec.proofs.kernels.eager.memory import Symbolic
from ropespec.proofs.kernels.eager.tracing import Tracer, is_view
from ropespec.proofs.kernels.isolation import Dispatch


class LauncherTracer(Dispatch):  # type: ignore[no-untyped-call]
    """Has the eager method run each, and steps into an extension's own operators."""

    def __init__(self, eager: Tracer, device: DeviceMemory, operators: Container[str]) -> None:
        super().__init__(eager.isolation)
        self._eager, self._device, self._operators = eager, device, operators

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.name() not in self._operators:
            return super().__torch_dispatch__(func, types, args, kwargs)
        with self:
            keys = torch.DispatchKeySet(torch.DispatchKey.CPU)  # which is sent on to CUDA's
            return func.redispatch(keys, *args, **(kwargs or {}))

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def traced(tensor: torch.Tensor) -> torch.Tensor:
            return pairs.setdefault(id(tensor), (tensor, self._device.traced(tensor)))[1]

        def handed(result: Symbolic) -> torch.Tensor:
            given = [tensor for tensor, own in pairs.values() if own is result]
            return given[0] if given else self._device.handed(result)

        args, kwargs = tree_map_only(torch.Tensor, traced, (args, kwargs))
        used = [own.memory for _, own in pairs.values() if isinstance(own, Symbolic)]
        if self._device.footprint.accesses and not is_view(func):
            self._device.footprint.by_host.update(map(self._device.number_of, used))
        with self._device.opened(used):
            return tree_map_only(Symbolic, handed, self._eager.run(func, args, kwargs))
