#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kMathHelpers[] = {
    {"maximum", R"cuda(
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}
#endif)cuda"},

    {"minimum", R"cuda(
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}
#endif)cuda"},

    {"implies", R"cuda(
// a <= b. Written so, beside a < b, CUDA 13.0 merges the two into one instruction that gets true <= true wrong.
DEVICE bool implies(bool a, bool b) {
#ifdef __CUDACC__
  int least;
  asm("min.s32 %0, %1, %2;" : "=r"(least) : "r"(int(b) - int(a)), "r"(0));
  return least == 0;
#else
  return a <= b;
#endif
})cuda"},

    {"floor_divide", R"cuda(
template <class T> DEVICE T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (b + 1 == 0) return T(0 - u64(a));
  return a / b - (a % b != 0 && (a ^ b) < 0);
})cuda"},

    {"floor_remainder", R"cuda(
template <class T> DEVICE T floor_remainder(T a, T b) {
  if (b == 0 || b + 1 == 0) return 0;
  T rest = a % b;
  return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
})cuda"},

    {"real_remainder", R"cuda(
template <class T> DEVICE T real_remainder(T a, T b) {
  T rest = sizeof(T) == 4 ? fmodf(a, b) : fmod(double(a), double(b));
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
})cuda"},

    {"real_floor_divide", R"cuda(
// floor(a / b) would be one too high where the quotient rounds up to a whole number.
template <class T> DEVICE T real_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  T rest = sizeof(T) == 4 ? fmodf(a, b) : fmod(double(a), double(b));
  T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  if (quotient == 0) return copysign(0.0, double(a / b));
  T whole = floor(double(quotient));
  return quotient - whole > T(0.5) ? whole + 1 : whole;
})cuda"},

    {"integer_pow", R"cuda(
template <class T> DEVICE T integer_pow(T base, T exponent) {
  if (i64(exponent) < 0) return base == 1 || i64(base) == -1 ? (exponent & 1 ? base : 1) : 0;
  u64 result = 1;
  for (u64 square = base; exponent; exponent >>= 1, square *= square) result *= exponent & 1 ? square : 1;
  return T(result);
})cuda"},

    {"shift_left", R"cuda(
template <class T> DEVICE T shift_left(T a, T count) { return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : 0; })cuda"},
    {"shift_right", R"cuda(
template <class T> DEVICE T shift_right(T a, T count) { return u64(count) < 8 * sizeof(T) ? a >> count : -(i64(a) < 0); })cuda"},

    {"saturate_to", R"cuda(
// The hardware's conversions saturate, but only the one from f32 to 32 bits takes NaN to 0.
template <class T, class F> DEVICE T saturate_to(F x) {
  constexpr T high = T(-1) > 0 ? T(-1) : T(~0ull >> (65 - 8 * sizeof(T))), low = ~high;
  if (sizeof(F) == 8 || sizeof(T) == 8) x = x == x ? x : 0;
  if (sizeof(T) == 8) return sizeof(F) == 4 ? __float2ll_rz(x) : __double2ll_rz(x);
  return min(max(sizeof(F) == 4 ? __float2int_rz(x) : __double2int_rz(x), int(low)), int(high));
})cuda"},
    {"nearest_byte", R"cuda(
// Rounds and saturates in one instruction, NaN giving 0: the last step of a quantisation.
template <class T> DEVICE T nearest_byte(float x) {
  int whole;
  if (T(-1) < 0) asm("cvt.rni.s8.f32 %0, %1;" : "=r"(whole) : "f"(x));
  if (T(-1) > 0) asm("cvt.rni.u8.f32 %0, %1;" : "=r"(whole) : "f"(x));
  return whole;
})cuda"},

    {"rough_exp2", R"cuda(
DEVICE float rough_exp2(float x) {
  asm("ex2.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
})cuda"},
    {"flushed_exp2", R"cuda(
DEVICE float flushed_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
})cuda"},
    {"flushed_reciprocal", R"cuda(
DEVICE float flushed_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
})cuda"},
    {"divide_sparse", R"cuda(
// For dividends that are often zero, which would send CUDA's division down its slow path.
DEVICE float divide_sparse(float x, float divisor) {
  const float quotient = (x == 0 ? 0x1p-30f : x) / divisor;
  return x == 0 ? x * quotient : quotient;
})cuda"},
    {"divide_all", R"cuda(
__device__ __noinline__ float divide_slowly(float x, float divisor) { return x / divisor; }
// Correctly rounded quotients by one divisor. The steps are those of CUDA's own division, but the elements share
// the reciprocal, and one test that no step can overflow or lose digits.
template <int N> DEVICE void divide_all(float (&x)[N], float divisor) {
  float greatest = 0;
  u32 least = ~0u;  // Of the magnitudes' bits, doubled and less one, which leaves the zeros out.
  UNROLL for (float one : x) greatest = fmaxf(greatest, fabsf(one)), least = min(least, __float_as_uint(one) * 2 - 1);
  if (divisor >= 0x1p-40f && divisor <= 0x1p40f && greatest <= 0x1p80f && least >= __float_as_uint(0x1p-80f) * 2) {
    float inverse = flushed_reciprocal(divisor);
    inverse = fmaf(inverse, fmaf(-divisor, inverse, 1), inverse);
    UNROLL for (float& one : x) one = fmaf(-fmaf(one * inverse, divisor, -one), inverse, one * inverse);
  } else {
    UNROLL for (float& one : x) one = divide_slowly(one, divisor);
  }
})cuda"},
    {"rough_log2", R"cuda(
DEVICE float rough_log2(float x) {
  asm("lg2.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
})cuda"},
    {"rough_sqrt", R"cuda(
DEVICE float rough_sqrt(float x) {
  asm("sqrt.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
})cuda"},
    {"rough_div", R"cuda(
DEVICE float rough_div(float a, float b) {
  asm("div.full.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
})cuda"},
    {"rough_div_by_large", R"cuda(
// For a b of 1 or more. The reciprocal of a quarter of it is never subnormal, so it needs no tests.
DEVICE float rough_div_by_large(float a, float b) { return a * (flushed_reciprocal(b * 0.25f) * 0.25f); })cuda"},
    {"rough_exp", R"cuda(
// The square of half the power reaches the subnormals, which the fast instruction flushes.
DEVICE float rough_exp(float x) {
  float root = flushed_exp2(x * 0.72134752f);
  return root * root;
})cuda"},
    {"rough_log", "DEVICE float rough_log(float x) { return rough_log2(x) * 0.69314718f; }"},

    {"rough_tanh", R"cuda(
DEVICE float rough_tanh(float x) {
  float y = fmaf(-2, flushed_reciprocal(1 + flushed_exp2(x * 2.88539008f)), 1);
  return fabsf(x) < 0.01f ? x : y;
})cuda"},

    {"rough_erf", R"cuda(
// 1 - 2^(-x p(x)), with p fitted for the least absolute error.
DEVICE float rough_erf(float x) {
  float a = minimum(fabsf(x), 4.5f);
  float p = fmaf(fmaf(-0.00014203107f, a, 0.0036642286f), a, -0.030896112f);
  p = fmaf(fmaf(fmaf(p, a, 0.14969939f), a, 0.9181655f), a, 1.627925f);
  return copysignf(1 - flushed_exp2(-a * p), x);
})cuda"},

    {"philox", R"cuda(
// Philox4x32-10.
DEVICE uint4 philox(u64 counter, u64 seed, u64 salt) {
  uint4 x = {u32(counter), u32(counter >> 32), u32(salt), u32(salt >> 32)};
  u32 key0 = seed, key1 = seed >> 32;
  UNROLL for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9, key1 += 0xbb67ae85) {
    const u32 a = 0xd2511f53, b = 0xcd9e8d57;
    x = {__umulhi(x.z, b) ^ x.y ^ key0, x.z * b, __umulhi(x.x, a) ^ x.w ^ key1, x.x * a};
  }
  return x;
})cuda"},

    {"draw_one", R"cuda(
DEVICE int draw_one(u64 index, u64 seed, u64 salt, bool fine) {
  uint4 x = philox(index >> (fine ? 2 : 3), seed, salt);
  u32 at = fine ? index : index >> 1, word = at & 2 ? (at & 1 ? x.w : x.z) : (at & 1 ? x.y : x.x);
  return fine ? word : index & 1 ? word & 0xffff0000 : word << 16;
})cuda"},

    {"draw", R"cuda(
// N neighbouring draws, from a multiple of N on. One counter yields four fine draws, or eight of 16 bits.
template <int N> DEVICE void draw(int (&draws)[N], u64 first, u64 seed, u64 salt, bool fine) {
  if (fine) {
    UNROLL for (int i = 0; i < N; i += 4) {
      uint4 x = philox(first / 4 + i / 4, seed, salt);
      draws[i] = x.x, draws[i + 1] = x.y, draws[i + 2] = x.z, draws[i + 3] = x.w;
    }
    return;
  }
  UNROLL for (int i = 0; i < N; i += 8) {
    uint4 x = philox(first / 8 + i / 8, seed, salt);
    if (N == 4 && first & 4) x.x = x.z, x.y = x.w;
    const u32 words[] = {x.x, x.y, x.z, x.w};
    UNROLL for (int j = 0; j < 8 && j < N; ++j) draws[i + j] = j % 2 ? words[j / 2] & 0xffff0000 : __byte_perm(words[j / 2], 0, 0x1044);
  }
})cuda"},
};

}  // namespace

std::span<const Helper> math_helpers() { return kMathHelpers; }

}  // namespace fusewright::cudagen
