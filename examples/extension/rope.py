"""A torch extension (rope.cu), checked through its own launcher.

ropespec check examples/extension/rope.py
"""

import torch

import ropespec

ropespec.cuda.load_extension("example", ["rope.cu"], is_python_module=False)


@ropespec.kernel(layout="thd", table_dtype="float32", precision="fp32")
def rope(x, cos, sin):
    return torch.ops.example.rope(x, cos, sin)
