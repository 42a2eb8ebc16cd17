// Comes before the user's source, and makes CUDA's device code ordinary C++.
#pragma GCC system_header

// The thread sanitizer overlooks a struct that is passed to a call, such as a __half: hence flatten.
#define __global__ __attribute__((flatten, noipa, visibility("default")))
// One OS thread runs all of a block. thread_local marks the variable in the symbol table, and the
// alignment leaves a gap after it, in which an overrun shows.
#define __shared__ thread_local __attribute__((used, aligned(1 << 16)))
#define __constant__ __attribute__((used))

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>
#include <utility>

// The toolkit's own types and conversions, in their host versions.
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../runtime/abi.h"
#include "threads.h"
#include "numbers.h"
#include "halves.h"
#include "entry.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
#define __launch_bounds__(...)
#define __builtin_assume(condition) ((void)0)
#undef __noinline__
#define __noinline__
#undef __maxnreg__
#define __maxnreg__(registers)
#undef __inline_hint__
#define __inline_hint__

// What a launch with <<<>>> becomes. It has no definition, so only unused host code may call it.
template <class... Arguments> void ropespec_host_launch(Arguments&&...);

// g++ refuses the standard spelling after __shared__.
namespace ropespec {
template <size_t Bytes> constexpr size_t alignment() { return Bytes; }
template <class T> constexpr size_t alignment() { return alignof(T); }
}  // namespace ropespec
#define alignas(...) __attribute__((aligned(::ropespec::alignment<__VA_ARGS__>())))
