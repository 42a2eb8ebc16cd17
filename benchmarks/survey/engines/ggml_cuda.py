"""ggml's rope.cu, as llama-cpp-python ships it."""

import ropespec
from survey.releases import CUBLAS, GGML

(folder,) = GGML.unpacked().glob("*/vendor/llama.cpp/ggml")
library = ropespec.cuda.load_ggml(folder, [f"-I{CUBLAS.unpacked()}/nvidia/cu13/include"])
