"""Released kernels, declared for `verify`. Each is given the fixture that imports its module."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton
import triton.language as tl

import ropespec
from ropespec.conformance.targets import kernel_of

VLLM, SGLANG = ("vllm", "0.36.*"), ("sglang", "1.0.1")
SHIPPED = {}


def shipped(declare):
    SHIPPED[declare.__name__] = declare
    return declare


def unchanged(function, **_):
    return function


def rows_of_heads(*tensors):
    """Engines pass [tokens, heads * width], with heads that lie side by side."""
    if not all(x[0].is_contiguous() for x in tensors):
        raise ropespec.Unsupported("heads that lie apart")
    return [x.view(x.shape[0], -1) for x in tensors]


def vllm_mrope_of(imported, axes, pairing):
    members = {
        "vllm.triton_utils": {"tl": tl, "triton": triton},
        "vllm.platforms": {"current_platform": SimpleNamespace(is_rocm=lambda: False)},
        "vllm.model_executor.layers.rotary_embedding.base": {"RotaryEmbeddingBase": object},
    }
    module = imported(*VLLM, "vllm.model_executor.layers.rotary_embedding.mrope", members)

    @ropespec.kernel(
        layout="thd", axes=axes, pairing=pairing, partial=True, inplace=True, empty=False
    )
    def kernel(q, k, positions, cos_sin, rope):
        cos, sin = cos_sin[positions].chunk(2, -1)
        widths = list(rope.axes.sections), rope.head_dim, rope.rotary_dim
        style = rope.axes.interleaved, pairing == "half"
        rows = [x.reshape(len(x), -1) for x in (q, k)]
        turned = module.triton_mrope(*rows, cos, sin, *widths, *style)
        return [row.view(x.shape) for row, x in zip(turned, (q, k), strict=True)]

    return kernel


@shipped
def vllm_mrope(imported):
    return vllm_mrope_of(imported, "mrope", "half")


@shipped
def vllm_mrope_interleaved(imported):
    return vllm_mrope_of(imported, "mrope-interleaved", "interleaved")


@shipped
def vllm_eager(imported):
    def register_op(**_):
        def register(function):
            names = "override_tolerance", "register_fake", "register_input_generator"
            return SimpleNamespace(function=function, **dict.fromkeys(names, lambda *_, **__: None))

        return register

    members = {"vllm.ir.op": {"register_op": register_op}}
    module = imported(*VLLM, "vllm.ir.ops.rotary_embedding", members)
    return kernel_of(module.rotary_embedding.function, "vllm")


def flash_attn_module(imported):
    """As vLLM ships it, since flash-attn itself has no wheel."""
    imported(*VLLM, "vllm.vllm_flash_attn.ops.triton.rotary")
    return imported(*VLLM, "vllm.vllm_flash_attn.layers.rotary")


@shipped
def flash_attn(imported):
    return kernel_of(flash_attn_module(imported).apply_rotary_emb, "flash-attn")


@shipped
def flash_attn_varlen(imported):
    return kernel_of(flash_attn_module(imported).apply_rotary_emb, "flash-attn-varlen-interleaved")


@shipped
def flash_attn_eager(imported):
    rotate = flash_attn_module(imported).apply_rotary_emb_torch
    declare = ropespec.kernel(layout="bshd", partial=True, backward=True)
    return declare(lambda x, cos, sin: rotate(x, cos, sin))


@shipped
def sglang_mrope(imported):
    module = imported(*SGLANG, "sglang.kernels.ops.attention.rotary_triton")

    @ropespec.kernel(layout="thd", axes="mrope", inplace=True, empty=False)
    def kernel(q, k, positions, cos_sin, rope):
        widths = list(rope.axes.sections), rope.head_dim, rope.rotary_dim
        style = rope.axes.interleaved, False, True, None
        module.triton_mrope_fused(*rows_of_heads(q, k), cos_sin, positions, *widths, *style)

    return kernel


@shipped
def sglang_diffusion(imported):
    members = {"sglang.kernels.ops.diffusion.common.platform": {"select_impl": unchanged}}
    module = imported(*SGLANG, "sglang.kernels.ops.diffusion.rope.rotary_triton", members)

    @ropespec.kernel(layout="bshd", pairing="interleaved", shared_table=True, contiguous=True)
    def kernel(x, cos, sin):
        return module.apply_rotary_embedding(x, cos[0], sin[0])

    return kernel


@shipped
def lmdeploy(imported):
    module = imported("lmdeploy", "0.18.0", "lmdeploy.pytorch.kernels.cuda.apply_rotary_pos_emb")
    declare = ropespec.kernel(layout="thd", table="tiled", empty=False)
    return declare(lambda q, k, cos, sin: module.apply_rotary_pos_emb(q, k, cos, sin))


def flag_gems_of(imported, inplace):
    release, members = (
        ("flag-gems", "5.0.2"),
        {"flag_gems.runtime": {"torch_device_fn": torch.cuda}},
    )
    imported(*release, "flag_gems.utils.triton_lang_extension", members)
    sys.modules["flag_gems.utils"].libentry = lambda: unchanged  # its cache of launchers
    module = imported(*release, "flag_gems.fused.rotary_embedding")

    @ropespec.kernel(layout="thd", inplace=inplace, empty=False)
    def kernel(q, k, cos, sin, positions):
        return module.apply_rotary_pos_emb(q, k, cos, sin, positions, inplace=inplace)

    return kernel


@shipped
def flag_gems(imported):
    return flag_gems_of(imported, inplace=False)


@shipped
def flag_gems_in_place(imported):
    return flag_gems_of(imported, inplace=True)


@shipped
def fla(imported):
    members = {
        "fla.backends": {"dispatch": unchanged},
        "fla.utils": {
            "IS_AMD": False,
            "autotune_cache_kwargs": {},
            "get_multiprocessor_count": lambda _: 132,
        },
    }
    module = imported("fla-core", "0.6.2", "fla.modules.rotary.ops", members)

    @ropespec.kernel(layout="bshd", partial=True, contiguous=True, empty=False)
    def kernel(x, cos, sin, offsets):
        return module.rotary_embedding_fwdbwd(x, cos, sin, offsets)

    return kernel


def unsloth_module(imported):
    utilities = {
        "next_power_of_2": triton.next_power_of_2,
        "torch_gpu_device": lambda _: nullcontext(),
    }
    members = {
        "unsloth.device_type": {"DEVICE_COUNT": 1},
        "unsloth.kernels.utils": utilities,
        "unsloth.kernels.rms_layernorm": {"_TRACEABLE": False, "_eager_kernel": unchanged},
    }
    release = "unsloth", "2026.10.9"
    utilities["long_indexing"] = imported(
        *release, "unsloth.kernels.indexing", members
    ).long_indexing
    return imported(*release, "unsloth.kernels.rope_embedding")


def unsloth_of(rotate, **claims):
    @ropespec.kernel(table="tiled", inplace=True, empty=False, **claims)
    def kernel(q, k, cos, sin, positions):
        if cos.shape[0] == 1:
            raise ropespec.Unsupported("it would squeeze a cache of one row")
        return rotate(q, k, cos, sin, positions)

    return kernel


@shipped
def unsloth(imported):
    rotate = unsloth_module(imported).Fast_RoPE_Embedding_QK.apply
    return unsloth_of(rotate, layout="bhsd", backward=True, device="cuda")


@shipped
def unsloth_eager(imported):
    return unsloth_of(unsloth_module(imported).inplace_rope_embedding, layout="bshd")


@shipped
def torchtune(imported):
    module = imported("torchtune", "0.6.1", "torchtune.modules.position_embeddings")
    return kernel_of(module.RotaryPositionalEmbeddings, "torchtune")
