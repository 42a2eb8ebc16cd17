#include <torch_cuda.h>
