"""The tables of the modules that SGLang's `get_rope` builds."""

from functools import partial

import ropespec
from survey.engines.modules import Operator, declared, scaling_of
from survey.releases import SGLANG

devices = "cuda", "hip", "mlu", "mps", "musa", "npu", "xpu"
given = {f"sglang.srt.utils.is_{device}()": False for device in devices} | {
    "sglang.srt.utils.is_cpu()": True,
    "sglang.srt.utils.cpu_has_amx_support()": False,
    "sglang.srt.environ.envs.SGLANG_ROPE_CACHE_FP32.get()": True,
    "sglang.srt.utils.get_device()": "cpu",
    "sglang.srt.utils.get_compiler_backend()": "eager",
    "sglang.srt.utils.aiter.use_aiter()": False,
    "sglang.kernels.fused_op.BaseFusedOp": Operator,
    "sglang.srt.runtime_context.publish_role()": None,
}
rotary = ropespec.import_isolated(
    "sglang.srt.layers.rotary_embedding", SGLANG.unpacked(), given=given
)


def build(config, yarn="yarn"):
    rotary.factory._ROPE_DICT.clear()
    block = scaling_of(config, yarn)
    sizes = config["head_dim"], config["rotary_dim"], config["max_position_embeddings"]
    share = block.get("partial_rotary_factor", 1.0)
    return rotary.get_rope(*sizes, config["rope_theta"], True, block, None, share)


linear, dynamic, yarn, llama3, longrope = (
    declared(build, scaling, "sglang")
    for scaling in ("linear", "dynamic", "yarn", "llama3", "longrope")
)
deepseek = declared(partial(build, yarn="deepseek_yarn"), "yarn", "vllm-deepseek")
mrope_yarn = declared(build, "yarn", "sglang", axes="mrope")
