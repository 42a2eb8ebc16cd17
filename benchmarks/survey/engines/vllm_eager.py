"""The tables of the modules that vLLM's `get_rope` builds."""

from functools import partial
from types import SimpleNamespace

import ropespec
from survey.engines.modules import Operator, declared, scaling_of
from survey.releases import VLLM

served = SimpleNamespace()
given = {
    "vllm.platforms.current_platform.is_rocm()": False,
    "vllm.platforms.current_platform.is_cpu()": True,
    "vllm.platforms.current_platform.is_cuda()": False,
    "vllm.model_executor.custom_op.CustomOp": Operator,
    "vllm.model_executor.custom_op.PluggableLayer": Operator,
    "vllm._aiter_ops.rocm_aiter_ops.is_triton_rotary_embed_enabled()": False,
    "vllm.config.get_current_vllm_config().model_config": served,
}
rotary = ropespec.import_isolated(
    "vllm.model_executor.layers.rotary_embedding", VLLM.unpacked(), given=given
)


def build(config, yarn="yarn"):
    rotary._ROPE_DICT.clear()
    served.max_model_len = config["max_position_embeddings"]
    block = {"rope_theta": config["rope_theta"], **scaling_of(config, yarn)}
    if block["rope_type"] != "proportional":
        block["rope_dim"] = config["rotary_dim"]
    return rotary.get_rope(config["head_dim"], served.max_model_len, True, block)


linear, dynamic, yarn, llama3, longrope = (
    declared(build, scaling, "vllm")
    for scaling in ("linear", "dynamic", "yarn", "llama3", "longrope")
)
proportional = declared(build, "proportional", "vllm", partial=False)  # its pairs span the head
deepseek = declared(partial(build, yarn="deepseek_yarn"), "yarn", "vllm-deepseek")
mrope_yarn = declared(build, "yarn", "vllm", axes="mrope")
