"""The argument is the folder that holds flag_gems/. It compiles for an H100, and needs no GPU."""

import re
import runpy
import sys
from unittest.mock import MagicMock

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

utils = MagicMock(libentry=lambda: lambda kernel: kernel, triton_lang_extension=tl)
sys.modules |= {"flag_gems.runtime": MagicMock(), "flag_gems.utils": utils}
names = runpy.run_path(f"{sys.argv[1]}/flag_gems/fused/rotary_embedding.py")
kernel = names["apply_rotary_pos_emb_inplace_kernel"]

constants = dict(zip(kernel.arg_names[-6:], (1, 1, 128, 128, False, 4096), strict=True))
types = {name: "*fp16" if name.endswith("ptr") else "i32" for name in kernel.arg_names}
types |= {"pos_ptr": "*i64", **dict.fromkeys(constants, "constexpr")}
source = triton.compiler.ASTSource(kernel, types, constants)
built = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm

# Each thread has one channel. So warp 0 stores channel 0, which warp 2 loads as its partner.
print(layouts := re.findall(r"#blocked\w* = .*", built["ttgir"]))
assert all("sizePerThread = [1]" in each and "warpsPerCTA = [4]" in each for each in layouts)
assert layouts and "st.global" in built["ptx"]
assert not re.search(r"\bbar(rier)?\.", built["ptx"]), "something orders the warps"
