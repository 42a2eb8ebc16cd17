#include "ops.h"
STABLE_TORCH_LIBRARY(engine, m) {
  m.def("rope(Tensor positions, Tensor! q, Tensor!? k, int width, Tensor cache, bool neox, int offset, bool inverse) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(engine, CUDA, m) { m.impl("rope", TORCH_BOX(&rotary_embedding)); }
