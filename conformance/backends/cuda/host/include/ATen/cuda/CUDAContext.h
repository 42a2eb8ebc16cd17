#include <ATen/Context.h>
#include <c10/util/Logging.h>
#include <torch_cuda.h>
