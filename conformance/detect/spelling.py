"""Adapters are written in torch's words. These are the other frameworks' for the same things."""

import re

_NAMESPACES = {"jax": "jnp", "mlx": "mx", "numpy": "np"}
IMPORTS = {
    "types": "import types",
    "torch": "import torch",
    "jnp": "import jax.numpy as jnp",
    "mx": "import mlx.core as mx",
    "nn": "import mlx.nn as nn",
    "np": "import numpy as np",
    "ropespec": "import ropespec",
}

# In order. The three share NumPy's names, so `xp` stands for any of them.
_WORDS = (
    (r"\.to\([^()]*(\(\)[^()]*)?\)", ""),
    (r"\.float\(\)", ".astype(xp.float32)"),
    (r"\b(\w+)\.clone\(\)", r"xp.array(\1)"),
    (r"\.transpose\(0, 1\)", ".swapaxes(0, 1)"),
    (r"\b(\w+)\.flatten\(0, 1\)", r"\1.reshape(\1.shape[0] * \1.shape[1], *\1.shape[2:])"),
    (r"\b(\w+)\.flatten\(-2\)", r"\1.reshape(*\1.shape[:-2], \1.shape[-2] * \1.shape[-1])"),
    (r"\bresult\.(cos|sin)\(\)", r"xp.\1(result)"),
    (r"\bresult\.chunk\(2, -1\)", "xp.split(result, 2, -1)"),
    (r"\btorch\.nn\.", "nn."),
    (r"\btorch\.cat\b", "xp.concatenate"),
    (r"\btorch\.", "xp."),
)


def spelled(source: str, framework: str) -> str:
    if framework not in _NAMESPACES:
        return source
    for torchs, theirs in _WORDS:
        source = re.sub(torchs, theirs.replace("xp.", f"{_NAMESPACES[framework]}."), source)
    return source
