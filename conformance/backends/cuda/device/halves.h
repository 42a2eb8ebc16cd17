// The 16-bit functions that the toolkit defines only for the device. Each works in double, and
// rounds to 16 bits once.

#define ROPESPEC_HALF_FUNCTION(One, Two, round, name, value)  \
  inline One h##name(One argument) {                          \
    double x = float(argument);                               \
    return round(value);                                      \
  }                                                           \
  inline Two h2##name(Two a) { return Two(h##name(a.x), h##name(a.y)); }

#define ROPESPEC_HALF_FUNCTIONS(One, Two, round)                                           \
  inline One __hfma(One a, One b, One c) {                                                 \
    return round(double(float(a)) * float(b) + float(c));                                  \
  }                                                                                        \
  inline Two __hfma2(Two a, Two b, Two c) {                                                \
    return Two(__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y));                              \
  }                                                                                        \
  inline Two __hcmadd(Two a, Two b, Two c) {                                               \
    return Two(__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)),                            \
               __hfma(a.y, b.x, __hfma(a.x, b.y, c.y)));                                   \
  }                                                                                        \
  ROPESPEC_HALF_FUNCTION(One, Two, round, sin, sin(x))                                     \
  ROPESPEC_HALF_FUNCTION(One, Two, round, cos, cos(x))                                     \
  ROPESPEC_HALF_FUNCTION(One, Two, round, tanh, tanh(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, exp, exp(x))                                     \
  ROPESPEC_HALF_FUNCTION(One, Two, round, exp2, exp2(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, exp10, exp10(x))                                 \
  ROPESPEC_HALF_FUNCTION(One, Two, round, log, log(x))                                     \
  ROPESPEC_HALF_FUNCTION(One, Two, round, log2, log2(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, log10, log10(x))                                 \
  ROPESPEC_HALF_FUNCTION(One, Two, round, sqrt, sqrt(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, rsqrt, rsqrt(x))                                 \
  ROPESPEC_HALF_FUNCTION(One, Two, round, rcp, 1 / x)                                      \
  ROPESPEC_HALF_FUNCTION(One, Two, round, floor, floor(x))                                 \
  ROPESPEC_HALF_FUNCTION(One, Two, round, ceil, ceil(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, rint, rint(x))                                   \
  ROPESPEC_HALF_FUNCTION(One, Two, round, trunc, trunc(x))

ROPESPEC_HALF_FUNCTIONS(__half, __half2, __double2half)
ROPESPEC_HALF_FUNCTIONS(__nv_bfloat16, __nv_bfloat162, __double2bfloat16)

inline int __half2int_rn(__half x) { return __float2int_rn(x); }
inline int __bfloat162int_rn(__nv_bfloat16 x) { return __float2int_rn(x); }
