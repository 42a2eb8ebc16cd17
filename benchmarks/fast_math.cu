// The hardware approximations that calibrate_fast_math.py measures, and --use_fast_math selects.
#define ELEMENTWISE(name, value)                                                   \
  extern "C" __global__ void name(const float* xs, const float* ys, float* out) {  \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                           \
    const float x = xs[i], y = ys[i];                                              \
    out[i] = value;                                                                \
  }

ELEMENTWISE(sine, __sinf(x))
ELEMENTWISE(cosine, __cosf(x))
ELEMENTWISE(logarithm, __logf(x))
ELEMENTWISE(logarithm2, __log2f(x))
ELEMENTWISE(power_of_two, exp2f(x))
ELEMENTWISE(quotient, __fdividef(x, y))
ELEMENTWISE(frequency_by_pow, __fdividef(1, __powf(x, y)))
ELEMENTWISE(frequency_by_exp, __expf(-y * __logf(x)))
