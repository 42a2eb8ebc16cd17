"""FLA's Triton kernel, which has flash-attn's signature."""

from contextlib import nullcontext

import ropespec
from survey.releases import FLA

given = {
    "fla.utils.IS_AMD": False,
    "fla.utils.autotune_cache_kwargs": {},
    "fla.utils.get_multiprocessor_count()": 132,
    "fla.utils.hardware.custom_device_ctx": nullcontext,
    "fla.utils.env.FLA_DISABLE_TENSOR_CACHE": True,
    "fla.__version__": FLA.version,
}
decorators = ropespec.import_isolated("fla.utils.decorators", FLA.unpacked(), given=given)
guard = {"fla.utils.input_guard": decorators.input_guard}  # it makes the arguments contiguous
ops = ropespec.import_isolated("fla.modules.rotary.ops", given=guard)
