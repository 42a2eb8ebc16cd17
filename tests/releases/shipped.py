"""Released kernels, declared for `verify`. Each function downloads its release."""

from importlib import import_module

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
    """The older copy that vLLM ships."""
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
    return adapter("lmdeploy_triton").apply_rotary_pos_emb


@shipped
def flag_gems():
    return adapter("flaggems_triton").out_of_place


@shipped
def flag_gems_in_place():
    return adapter("flaggems_triton").in_place


@shipped
def fla():
    """The function beneath its autograd wrapper."""
    rotate = adapter("fla_triton").ops.rotary_embedding_fwdbwd
    declare = ropespec.kernel(layout="bshd", partial=True, contiguous=True, empty=False)
    return declare(lambda x, cos, sin, offsets: rotate(x, cos, sin, offsets))


@shipped
def unsloth_eager():
    return adapter("unsloth_eager").inplace_rope_embedding


@shipped
def torchtune():
    return kernel_of(adapter("torchtune_eager").modules.RotaryPositionalEmbeddings, "torchtune")
