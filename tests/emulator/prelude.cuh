// What CUDA C has built in, for the host compiler. Every kernel starts with this, so it includes nothing.

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static
#define memcpy __builtin_memcpy

typedef decltype(sizeof 0) size_t;
struct uint3 { unsigned x, y, z; };
#define VECTORS(name, T)                                                       \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uint, unsigned) VECTORS(int, int) VECTORS(float, float)

// Defined in machine.cpp.
extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
const unsigned long long* emulator_exchange(unsigned mask, unsigned long long offered);
float emulator_from_f16(unsigned short);
unsigned short emulator_to_f16(float);
}

// The sanitizers' hooks lead to the emulator, even in a process that has the real ones.
asm(R"(
.irp size, 1, 2, 4, 8, 16, N
  .weakref __asan_load\size\()_noabort, emulator_access_\size
  .weakref __asan_store\size\()_noabort, emulator_access_\size
.endr
.weakref __asan_handle_no_return, emulator_ignore
.weakref __ubsan_handle_type_mismatch_v1, emulator_misaligned
.weakref __ubsan_handle_out_of_bounds, emulator_bad_index
)");

inline void __threadfence() {}
inline void __syncwarp(unsigned mask = ~0u) { emulator_exchange(mask, 0); }
template <class T> T emulator_shuffle(unsigned mask, T value, unsigned lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 32 or 64 bits");
  union { unsigned long long bits; T value; } slot = {0};
  slot.value = value;
  slot.bits = emulator_exchange(mask, slot.bits)[lane];
  return slot.value;
}
#define SHUFFLE(name, source)                                                     \
  template <class T> T name(unsigned mask, T value, unsigned n, unsigned width = 32) { \
    unsigned lane = threadIdx.x % 32, first = lane / width * width;               \
    return emulator_shuffle(mask, value, source);                                 \
  }
SHUFFLE(__shfl_sync, first + n % width)
SHUFFLE(__shfl_xor_sync, (lane ^ n) < first + width ? lane ^ n : lane)
SHUFFLE(__shfl_up_sync, lane >= first + n ? lane - n : lane)
SHUFFLE(__shfl_down_sync, lane + n < first + width ? lane + n : lane)
inline unsigned __match_any_sync(unsigned mask, unsigned value) {
  const unsigned long long* offered = emulator_exchange(mask, value);
  unsigned alike = 0;
  for (int lane = 0; lane < 32; ++lane) alike |= unsigned(offered[lane] == value) << lane;
  return alike;
}

inline unsigned atomicAdd(unsigned* to, unsigned n) { return (*to += n) - n; }
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcs(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class T> void __stcs(T* to, decltype(T()) value) { *to = value; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

#define BIT_CAST(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }
BIT_CAST(__float_as_uint, unsigned, float) BIT_CAST(__uint_as_float, float, unsigned)
BIT_CAST(__float_as_int, int, float) BIT_CAST(__int_as_float, float, int)
BIT_CAST(__double_as_longlong, long long, double) BIT_CAST(__longlong_as_double, double, long long)

// These saturate. What NaN gives depends on the types, as on the hardware.
#define TRUNCATE(name, To, From, most, nan) \
  inline To name(From x) { return x != x ? nan : x >= (From)most ? most : x <= -(From)most - 1 ? -most - 1 : (To)x; }
TRUNCATE(__float2int_rz, int, float, __INT_MAX__, 0)
TRUNCATE(__double2int_rz, int, double, __INT_MAX__, -__INT_MAX__ - 1)
TRUNCATE(__float2ll_rz, long long, float, __LONG_LONG_MAX__, -__LONG_LONG_MAX__ - 1)
TRUNCATE(__double2ll_rz, long long, double, __LONG_LONG_MAX__, -__LONG_LONG_MAX__ - 1)

template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
inline int abs(int x) { return x < 0 ? 0u - x : x; }
inline long long abs(long long x) { return x < 0 ? 0ull - x : x; }
inline long long llabs(long long x) { return abs(x); }
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

#define UNARY(op) extern "C" { double op(double); float op##f(float); } inline float op(float x) { return op##f(x); }
#define BINARY(op) extern "C" { double op(double, double); float op##f(float, float); } \
  inline float op(float x, float y) { return op##f(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(nearbyint) UNARY(round) UNARY(sqrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc)
UNARY(asin) UNARY(acos) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(copysign) BINARY(fmin) BINARY(fmax) BINARY(atan2)
extern "C" { double fma(double, double, double); float fmaf(float, float, float); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt((double)x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }

// Inline PTX becomes a call: "ptx_", then the opcode with underscores for its dots.
inline float ftz(float x) { return fabsf(x) < __FLT_MIN__ ? copysignf(0, x) : x; }
#define APPROXIMATION(name, expression)                                    \
  inline float ptx_##name##_approx_f32(float x) { return expression; }     \
  inline float ptx_##name##_approx_ftz_f32(float x) { return ftz(ptx_##name##_approx_f32(ftz(x))); }
APPROXIMATION(ex2, exp2f(x))
APPROXIMATION(lg2, log2f(x))
APPROXIMATION(rcp, 1 / x)
APPROXIMATION(rsqrt, rsqrtf(x))
APPROXIMATION(sqrt, sqrtf(x))
inline int ptx_cvt_rni_s8_f32(float x) { return x != x ? 0 : (int)fminf(fmaxf(rintf(x), -128), 127); }
inline int ptx_cvt_rni_u8_f32(float x) { return x != x ? 0 : (int)fminf(fmaxf(rintf(x), 0), 255); }
inline float ptx_div_full_f32(float a, float b) { return a / b; }
inline float ptx_cvt_f32_f16(unsigned short x) { return emulator_from_f16(x); }
inline unsigned short ptx_cvt_rn_f16_f32(float x) { return x != x ? 0x7fff : emulator_to_f16(x); }
#if __CUDA_ARCH__ >= 800
inline unsigned short ptx_cvt_rn_bf16_f32(float x) {
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline unsigned ptx_cvt_rn_f16x2_f32(float high, float low) { return (unsigned)ptx_cvt_rn_f16_f32(high) << 16 | ptx_cvt_rn_f16_f32(low); }
inline unsigned ptx_cvt_rn_bf16x2_f32(float high, float low) { return (unsigned)ptx_cvt_rn_bf16_f32(high) << 16 | ptx_cvt_rn_bf16_f32(low); }
inline float ptx_max_NaN_f32(float a, float b) { return a != a || b != b ? __int_as_float(0x7fffffff) : a > b || (a == b && signbit(b)) ? a : b; }
inline float ptx_min_NaN_f32(float a, float b) { return a != a || b != b ? __int_as_float(0x7fffffff) : a < b || (a == b && signbit(a)) ? a : b; }
#endif
#if __CUDA_ARCH__ >= 890
// The nearest of the finite codes up to `last`, ties going to the even one.
inline double fp8_value(int code, int fraction, int bias) {
  int exponent = code >> fraction, steps = code & ((1 << fraction) - 1);
  return (exponent ? steps + (1 << fraction) : 2 * steps) * exp2(double(exponent - bias - fraction));
}
inline unsigned fp8_saturated(float x, int fraction, int bias, int last) {
  if (x != x) return 0x7f;
  int low = 0, high = last;
  while (low < high) {
    int code = (low + high) / 2;
    double between = (fp8_value(code, fraction, bias) + fp8_value(code + 1, fraction, bias)) / 2;
    if (fabsf(x) > between || (fabsf(x) == between && code % 2)) low = code + 1; else high = code;
  }
  return low | (signbit(x) ? 0x80 : 0);
}
inline unsigned short ptx_cvt_rn_satfinite_e4m3x2_f32(float high, float low) { return fp8_saturated(high, 3, 7, 0x7e) << 8 | fp8_saturated(low, 3, 7, 0x7e); }
inline unsigned short ptx_cvt_rn_satfinite_e5m2x2_f32(float high, float low) { return fp8_saturated(high, 2, 15, 0x7b) << 8 | fp8_saturated(low, 2, 15, 0x7b); }
inline unsigned ptx_cvt_rn_f16x2_e4m3x2(unsigned short pair) {
  auto half = [](int byte) -> unsigned { return (byte & 0x7f) == 0x7f ? 0x7fff : (byte & 0x80) << 8 | emulator_to_f16(fp8_value(byte & 0x7f, 3, 7)); };
  return half(pair >> 8) << 16 | half(pair & 0xff);
}
#endif

// How the driver finds a kernel; machine.h has the same struct.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];
struct EmulatorEntry {
  void (*call)(const unsigned long long*);
  const int* parameter_sizes;
  int max_threads;
  char *image, *shared, *end;
};
template <auto kernel> struct EmulatorCall;
template <class... P, void (*kernel)(P...)> struct EmulatorCall<kernel> {
  static_assert(sizeof...(P) == 1 || ((sizeof(P) <= 8) && ...), "only a lone parameter may span several 64-bit slots");
  static constexpr int sizes[] = {sizeof(P)..., 0};
  template <int... I> __attribute__((no_sanitize("address", "undefined"))) static void call(const unsigned long long* slots) {
    kernel(*(const P*)(slots + I)...);
  }
  static constexpr EmulatorEntry entry(int max_threads = 1024, int = 0) {
    return {call<__integer_pack((int)sizeof...(P))...>, sizes, max_threads, __ehdr_start, __bss_start, _end};
  }
};
#define EMULATOR_EXPORT(name, ...)                                                        \
  extern "C" __attribute__((visibility("default"))) constexpr EmulatorEntry emulator_entry_##name = \
      EmulatorCall<name>::entry(__VA_ARGS__);
