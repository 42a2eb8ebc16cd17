// CUDA's maths library and integer intrinsics, where they go beyond the C library.

// The toolkit's own headers would declare these again.
#define __MATH_FUNCTIONS_H__
#define __DEVICE_FUNCTIONS_H__

namespace ropespec {

template <class To, class From> To reinterpret(From value) { return __builtin_bit_cast(To, value); }

// Out of range, a GPU saturates where C++ leaves the result undefined.
template <class Integer> Integer saturate(double value) {
  constexpr Integer high = std::make_unsigned_t<Integer>(-1) >> std::is_signed_v<Integer>;
  if (value != value) return 0;
  return value >= double(high) ? high : value <= double(Integer(~high)) ? ~high : Integer(value);
}

// Hardware sine works in turns, after a float32 product that truncates. That loses the phase of
// a large angle, so it is modelled. The error of the approximation that follows is not.
inline double hardware_angle(float angle) {
  double exact = double(angle) * float(0.5 / M_PI);
  float turns = exact;
  if (fabs(turns) > fabs(exact)) turns = nextafterf(turns, 0);
  return 2 * M_PI * remainder(turns, 1.0);
}

// Each stores its results itself, since the C library's stores would not be checked.
inline void sincos(double x, double* s, double* c) { *s = ::sin(x), *c = ::cos(x); }
inline void sincos(float x, float* s, float* c) { *s = ::sinf(x), *c = ::cosf(x); }
inline void sincosf(float x, float* s, float* c) { sincos(x, s, c); }

}  // namespace ropespec

// Macros, because glibc declares these names for its own use.
inline float ropespec_fast_sin(float x) { return sin(ropespec::hardware_angle(x)); }
inline float ropespec_fast_cos(float x) { return cos(ropespec::hardware_angle(x)); }
inline void ropespec_fast_sincos(float x, float* s, float* c) {
  *s = ropespec_fast_sin(x), *c = ropespec_fast_cos(x);
}
#define __sinf ropespec_fast_sin
#define __cosf ropespec_fast_cos
#define __sincosf ropespec_fast_sincos
#define __tanf tanf
#define __tanhf tanhf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define sincos(...) ropespec::sincos(__VA_ARGS__)
#ifdef ROPESPEC_FAST_MATH
#define sinf __sinf
#define cosf __cosf
#define sincosf __sincosf
namespace std {
using ::__cosf;
using ::__sinf;
}  // namespace std
#else
#define sincosf(...) ropespec::sincosf(__VA_ARGS__)
#endif

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
#if !__GLIBC_PREREQ(2, 41)
inline double sinpi(double x) {
  double r = remainder(x, 2.0);
  return sin(M_PI * (fabs(r) > 0.5 ? copysign(1.0, r) - r : r));
}
inline double cospi(double x) { return sin(M_PI * (0.5 - fabs(remainder(x, 2.0)))); }
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }
#endif
inline void sincospi(double x, double* s, double* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincospif(float x, float* s, float* c) { *s = sinpif(x), *c = cospif(x); }

inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
#define ROPESPEC_ROUNDED(T, letter)                        \
  inline T __##letter##add_rn(T x, T y) { return x + y; }  \
  inline T __##letter##sub_rn(T x, T y) { return x - y; }  \
  inline T __##letter##mul_rn(T x, T y) { return x * y; }  \
  inline T __##letter##div_rn(T x, T y) { return x / y; }  \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }       \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
ROPESPEC_ROUNDED(float, f)
ROPESPEC_ROUNDED(double, d)

#define ROPESPEC_CONVERSIONS(Real, Integer, name)                                            \
  inline Integer __##Real##2##name##_rn(Real x) { return ropespec::saturate<Integer>(rint(x)); }  \
  inline Integer __##Real##2##name##_rz(Real x) { return ropespec::saturate<Integer>(trunc(x)); } \
  inline Integer __##Real##2##name##_rd(Real x) { return ropespec::saturate<Integer>(floor(x)); } \
  inline Integer __##Real##2##name##_ru(Real x) { return ropespec::saturate<Integer>(ceil(x)); }  \
  inline Real __##name##2##Real##_rn(Integer x) { return x; }
#define ROPESPEC_CONVERSIONS_OF(Real)          \
  ROPESPEC_CONVERSIONS(Real, int, int)         \
  ROPESPEC_CONVERSIONS(Real, unsigned, uint)   \
  ROPESPEC_CONVERSIONS(Real, long long, ll)    \
  ROPESPEC_CONVERSIONS(Real, unsigned long long, ull)
ROPESPEC_CONVERSIONS_OF(float)
ROPESPEC_CONVERSIONS_OF(double)
inline float __double2float_rn(double x) { return x; }
inline int __float_as_int(float x) { return ropespec::reinterpret<int>(x); }
inline unsigned __float_as_uint(float x) { return ropespec::reinterpret<unsigned>(x); }
inline float __int_as_float(int x) { return ropespec::reinterpret<float>(x); }
inline float __uint_as_float(unsigned x) { return ropespec::reinterpret<float>(x); }
inline long long __double_as_longlong(double x) { return ropespec::reinterpret<long long>(x); }
inline double __longlong_as_double(long long x) { return ropespec::reinterpret<double>(x); }

// For any two numbers. As in fmin and fmax, a NaN loses.
#define ROPESPEC_EXTREME(name, beats)                                                   \
  template <class A, class B, class T = decltype(+A() + B()),                           \
            class = std::enable_if_t<std::is_arithmetic_v<T>>>                          \
  constexpr T name(A a, B b) {                                                          \
    return T(b) beats T(a) || a != a ? T(b) : T(a);                                     \
  }
ROPESPEC_EXTREME(min, <)
ROPESPEC_EXTREME(max, >)
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __mul24(int a, int b) { return int64_t(a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> (shift & 31);
}
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (x >> i & 1) << (31 - i);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}
