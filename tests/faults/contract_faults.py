"""A faulty implementation of each contract mistake: what it does with the arguments and the
correct results."""

import torch


def _data(arguments):
    return [arguments[name] for name in "xqkv" if name in arguments]


def _each(change):
    return lambda arguments, results: list(map(change, results))


def _insisting(holds, error="this kernel cannot take such a tensor"):
    def commit(arguments, results):
        if not all(map(holds, _data(arguments))):
            raise RuntimeError(error)
        return results

    return commit


def _overwriting(arguments, results):
    return [data.copy_(result) for data, result in zip(_data(arguments), results, strict=True)]


def _taking_by_position(arguments, results):
    torch.zeros(1).take(torch.zeros_like(arguments["positions"]))
    return results


def _taking_the_whole_head(arguments, results):
    if arguments["cos"].shape[-1] * 2 != arguments["x"].shape[-1]:
        raise RuntimeError("the sizes of the tensors must match")
    return results


def _viewing(arguments, results):
    for tensor in _data(arguments):
        tensor.view(-1)
    return results


def _saving_inference_tensor(result):
    with torch.inference_mode():
        cached = torch.ones(())
    return result * cached.to(result.dtype).expand(1)


def _writing_to_gradient(result):
    if result.requires_grad:
        result.register_hook(lambda gradient: gradient.mul_(1))
    return result


_WORKSPACES = {}


def _in_a_workspace(result):
    with torch.inference_mode(False):
        workspace = _WORKSPACES.setdefault((result.shape, result.dtype), torch.empty_like(result))
    return workspace.copy_(result)


COMMITS = {
    "race-or-aliasing.shared-result": _each(_in_a_workspace),
    "rotation-precision-and-dtype.result-dtype": _each(torch.Tensor.float),
    "unwritten-output.squeezed-axis": _each(torch.squeeze),
    "convention.table.width": _each(lambda result: result.tile(2)),
    "race-or-aliasing.argument-changed": _overwriting,
    "backward.missing": _each(torch.detach),
    "backward.broadcast-gradient": _each(_writing_to_gradient),
    "uninitialised-or-dead-buffer.inference-mode": _each(_saving_inference_tensor),
    "strides.view": _viewing,
    "strides.refused": _insisting(torch.Tensor.is_contiguous),
    "index-dtype.refused": _taking_by_position,
    "empty-input": _insisting(torch.numel),
    "grid-limit": _insisting(lambda x: max(x.shape) <= 65_535, "invalid configuration argument"),
    "non-power-of-two.refused": _insisting(lambda x: x.shape[-1].bit_count() == 1),
    "partial-rotary.refused": _taking_the_whole_head,
}
