// The schema is that of vLLM's torch_bindings.cpp, which needs all the other operators.
#include "ops.h"
STABLE_TORCH_LIBRARY(engine, m) {
  m.def("rope(Tensor positions, Tensor! q, Tensor!? k, int width, Tensor cache, bool neox,"
        " int offset=0, bool inverse=False) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(engine, CUDA, m) { m.impl("rope", TORCH_BOX(&rotary_embedding)); }
