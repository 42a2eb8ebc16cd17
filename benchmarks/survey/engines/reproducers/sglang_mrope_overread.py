"""The argument is the folder that holds sglang/. It runs in Triton's own interpreter."""

import ctypes
import mmap
import os
import runpy
import signal
import sys

import torch

os.environ["TRITON_INTERPRET"] = "1"
file = f"{sys.argv[1]}/sglang/kernels/ops/attention/rotary_triton.py"
rope = runpy.run_path(file)["triton_mrope_fused"]

# The table fills one page, and the next may not be read.
memory = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.float32)
table, after = memory.view(2, -1, 64)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(after.data_ptr()), mmap.PAGESIZE, 0) == 0


def exit_code(position, interleaved):
    """Heads of 256, of which 64 channels rotate, as in Qwen3.5."""
    if not (child := os.fork()):
        q, positions = torch.ones(1, 256), torch.full((3, 1), position)
        rope(q, q.clone(), table, positions, [11, 11, 10], 256, 64, interleaved, False, True, None)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


assert exit_code(len(table) - 1, interleaved=False) == 0
assert exit_code(len(table) - 3, interleaved=True) == 0
assert exit_code(len(table) - 2, interleaved=True) == -signal.SIGSEGV
