"""Released kernels, declared for `verify`. Each function downloads its release."""

from contextlib import nullcontext
from importlib import import_module

import triton

import ropespec
from ropespec.conformance.targets import kernel_of

SHIPPED = {}


def shipped(declare):
    SHIPPED[declare.__name__] = declare
    return declare


def isolated(release, module, *also, given=None):
    folder = getattr(import_module("survey.releases"), release).unpacked()
    return ropespec.import_isolated(module, folder, also=also, given=given)


def unchanged(function, **_):
    return function


def adapter(name):
    return import_module(f"survey.engines.{name}")


@shipped
def vllm_mrope():
    return adapter("vllm_triton").mrope_kernel("mrope", "half")


@shipped
def vllm_mrope_interleaved():
    return adapter("vllm_triton").triton_mrope


@shipped
def vllm_eager():
    def register(function):
        for name in "override_tolerance", "register_fake", "register_input_generator":
            setattr(function, name, unchanged)
        return function

    given = {"vllm.ir.op.register_op": lambda **_: register}
    module = isolated("VLLM", "vllm.ir.ops.rotary_embedding", given=given)
    return kernel_of(module.rotary_embedding, "vllm")


def flash_attn_module():
    """As vLLM ships it, since flash-attn itself has no wheel."""
    kernels = "vllm.vllm_flash_attn.ops.triton.rotary"
    return isolated("VLLM", "vllm.vllm_flash_attn.layers.rotary", kernels)


@shipped
def flash_attn():
    return kernel_of(flash_attn_module().apply_rotary_emb, "flash-attn")


@shipped
def flash_attn_varlen():
    return kernel_of(flash_attn_module().apply_rotary_emb, "flash-attn-varlen-interleaved")


@shipped
def flash_attn_eager():
    rotate = flash_attn_module().apply_rotary_emb_torch
    declare = ropespec.kernel(layout="bshd", partial=True, backward=True)
    return declare(lambda x, cos, sin: rotate(x, cos, sin))


@shipped
def sglang_mrope():
    return adapter("sglang_triton").triton_mrope_fused


@shipped
def sglang_diffusion():
    given = {"sglang.kernels.ops.diffusion.common.platform.select_impl": unchanged}
    module = isolated("SGLANG", "sglang.kernels.ops.diffusion.rope.rotary_triton", given=given)

    @ropespec.kernel(layout="bshd", pairing="interleaved", shared_table=True, contiguous=True)
    def kernel(x, cos, sin):
        return module.apply_rotary_embedding(x, cos[0], sin[0])

    return kernel


@shipped
def lmdeploy():
    module = isolated("LMDEPLOY", "lmdeploy.pytorch.kernels.cuda.apply_rotary_pos_emb")
    declare = ropespec.kernel(layout="thd", table="tiled", empty=False)
    return declare(lambda q, k, cos, sin: module.apply_rotary_pos_emb(q, k, cos, sin))


def flag_gems_of(inplace):
    extension = "flag_gems.utils.triton_lang_extension"
    module = isolated("FLAGGEMS", "flag_gems.fused.rotary_embedding", extension)

    @ropespec.kernel(layout="thd", inplace=inplace, empty=False)
    def kernel(q, k, cos, sin, positions):
        return module.apply_rotary_pos_emb(q, k, cos, sin, positions, inplace=inplace)

    return kernel


@shipped
def flag_gems():
    return flag_gems_of(inplace=False)


@shipped
def flag_gems_in_place():
    return flag_gems_of(inplace=True)


@shipped
def fla():
    given = {
        "fla.utils.IS_AMD": False,
        "fla.utils.autotune_cache_kwargs": {},
        "fla.utils.get_multiprocessor_count()": 132,
    }
    module = isolated("FLA", "fla.modules.rotary.ops", given=given)

    @ropespec.kernel(layout="bshd", partial=True, contiguous=True, empty=False)
    def kernel(x, cos, sin, offsets):
        return module.rotary_embedding_fwdbwd(x, cos, sin, offsets)

    return kernel


def unsloth_module():
    indexing = isolated("UNSLOTH", "unsloth.kernels.indexing")
    given = {
        "unsloth.device_type.DEVICE_COUNT": 1,
        "unsloth.kernels.utils.long_indexing": indexing.long_indexing,
        "unsloth.kernels.utils.next_power_of_2": triton.next_power_of_2,
        "unsloth.kernels.utils.torch_gpu_device": lambda _: nullcontext(),
        "unsloth.kernels.rms_layernorm._TRACEABLE": False,
    }
    return isolated("UNSLOTH", "unsloth.kernels.rope_embedding", given=given)


def unsloth_of(rotate, **claims):
    @ropespec.kernel(table="tiled", inplace=True, empty=False, **claims)
    def kernel(q, k, cos, sin, positions):
        if cos.shape[0] == 1:
            raise ropespec.Unsupported("it would squeeze a cache of one row")
        return rotate(q, k, cos, sin, positions)

    return kernel


@shipped
def unsloth():
    rotate = unsloth_module().Fast_RoPE_Embedding_QK.apply
    return unsloth_of(rotate, layout="bhsd", backward=True, device="cuda")


@shipped
def unsloth_eager():
    return unsloth_of(unsloth_module().inplace_rope_embedding, layout="bshd")


@shipped
def torchtune():
    module = isolated("TORCHTUNE", "torchtune.modules.position_embeddings")
    return kernel_of(module.RotaryPositionalEmbeddings, "torchtune")
