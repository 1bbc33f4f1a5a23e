#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kMemoryHelpers[] = {
    {"DEVICE", "#define DEVICE __device__ __forceinline__"},
    {"UNROLL", R"(#define UNROLL _Pragma("unroll"))"},
    {"ROLLED", R"(#define ROLLED _Pragma("unroll 1"))"},
    {"HAS_FP8", R"cuda(
// CUDA 12.0 has the instructions for sm_90 alone.
#define HAS_FP8 (__CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ > 1200)))cuda"},
    {"u8", "using u8 = unsigned char;"},
    {"i8", "using i8 = signed char;"},
    {"u16", "using u16 = unsigned short;"},
    {"u32", "using u32 = unsigned;"},
    {"i64", "using i64 = long long;"},
    {"u64", "using u64 = unsigned long long;"},

    {"bit_cast", R"cuda(
template <class To, class From> DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
})cuda"},

    {"f16", R"cuda(
struct f16 {
  u16 bits;
  static DEVICE float widen(u32 pair, int half) {
    u16 bits = half ? pair >> 16 : pair;
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
  static DEVICE f16 narrow(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
  }
  static DEVICE u32 narrow(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return narrow(low).bits | u32(narrow(high).bits) << 16;
#endif
  }
  static DEVICE float round(float x) { return narrow(x); }
  DEVICE operator float() const { return widen(bits, 0); }
};)cuda"},

    {"bf16", R"cuda(
struct bf16 {
  u16 bits;
  static DEVICE float widen(u32 pair, int half) { return __uint_as_float(half ? pair & 0xffff0000 : pair << 16); }
  static DEVICE u32 narrow(float low, float high) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    auto bits_of = [](float x) {
      u32 bits = __float_as_uint(x);
      return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return bits_of(low) | bits_of(high) << 16;
#endif
  }
  static DEVICE bf16 narrow(float x) { return {u16(narrow(x, 0))}; }
  static DEVICE float round(float x) { return __uint_as_float(narrow(0, x)); }
  DEVICE operator float() const { return widen(bits, 0); }
};)cuda"},

    {"ByteFloat", R"cuda(
// An 8-bit float with a sign. Codes rise with magnitudes up to Overflow, which is e4m3's NaN or e5m2's infinity.
template <int Fraction, int LeastExponent, u32 Overflow> struct ByteFloat {
  u8 bits;
  static DEVICE float widen(u32 word, int i) {
    if (Fraction == 2) return f16::widen(__byte_perm(word, 0, i / 2 ? 0x3424 : 0x1404), i % 2);
#if HAS_FP8
    u16 pair = i / 2 ? word >> 16 : word;
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return f16::widen(halves, i % 2);
#else
    // The fields are moved into an f16, whose bias is 8 greater.
    u32 code = word >> 8 * i & 0x7f, sign = word >> 8 * i & 0x80;
    return f16::widen(code == 0x7f ? 0x7fff : sign << 8 | code << 7, 0) * 256;
#endif
  }
  // To the code just before Overflow at most. A NaN may lose its sign.
  static DEVICE u32 saturate(float low, float high) {
#if HAS_FP8
    u16 pair;
    if (Fraction == 2) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    if (Fraction == 3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    constexpr float most = Fraction == 2 ? 57344 : 448;
    return narrow(fabsf(low) > most ? copysignf(most, low) : low, fabsf(high) > most ? copysignf(most, high) : high);
#endif
  }
  static DEVICE u32 narrow(float low, float high) {
    u32 signs = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x73) & 0x8080;
#if HAS_FP8
    u32 codes = saturate(low, high) | signs;
    if (Fraction == 2 ? fabsf(low) >= 61440 : fabsf(low) > 464) codes += 1;
    if (Fraction == 2 ? fabsf(high) >= 61440 : fabsf(high) > 464) codes += 0x100;
    return codes;
#else
    auto code_of = [](float x) -> u32 {
      constexpr u32 dropped = 23 - Fraction;
      u32 bits = __float_as_uint(x) & 0x7fffffff;
      if (x != x) return 0x7f;
      // Beside this power of two, an f32's last bit is worth the least subnormal.
      const float aligner = __uint_as_float((127 + LeastExponent + dropped) << 23);
      if (bits < (127 + LeastExponent) << 23) return __float_as_uint(fabsf(x) + aligner) & 0xff;
      bits += (1 << (dropped - 1)) - 1 + (bits >> dropped & 1) - ((126 + LeastExponent) << 23);
      return min(bits >> dropped, Overflow);
    };
    return code_of(low) | code_of(high) << 8 | signs;
#endif
  }
  static DEVICE ByteFloat narrow(float x) { return {u8(narrow(x, 0))}; }
  static DEVICE float round(float x) { return widen(narrow(x, 0), 0); }
  DEVICE operator float() const { return widen(bits, 0); }
};)cuda"},
    {"f8_e4m3", "using f8_e4m3 = ByteFloat<3, -6, 0x7f>;"},
    {"f8_e5m2", "using f8_e5m2 = ByteFloat<2, -14, 0x7c>;"},

    {"Saturating", R"cuda(
template <class T> struct Saturating {
  static DEVICE u32 narrow(float low, float high) { return T::saturate(low, high); }
  static DEVICE T narrow(float x) { return {u8(narrow(x, 0))}; }
};)cuda"},

    {"f8_e8m0", R"cuda(
// A power of two. The first code is a subnormal f32 and the last is NaN.
struct f8_e8m0 {
  u8 bits;
  static DEVICE float widen(u32 word, int i) {
    u32 code = word >> 8 * i & 0xff;
    return __uint_as_float(code << 23 | (code - 1 > 253 ? 0x400000 : 0));
  }
  static DEVICE f8_e8m0 narrow(float x) {
    u32 bits = __float_as_uint(x) & 0x7fffffff;
    return {u8(min((bits + 0x400000 - (bits < 0x800000)) >> 23, 0xffu))};
  }
  static DEVICE u32 narrow(float low, float high) { return narrow(low).bits | narrow(high).bits << 8; }
  static DEVICE float round(float x) { return narrow(x); }
  DEVICE operator float() const { return widen(bits, 0); }
};)cuda"},

    {"Pack", R"cuda(
// Neighbouring elements, moved in accesses as wide as their alignment.
template <class T, int N, int Alignment> struct alignas(Alignment) Pack {
  T elements[N];
  DEVICE T operator[](int i) const { return elements[i]; }
  template <class V> static DEVICE Pack of(const V (&values)[N]) {
    Pack pack;
    UNROLL for (int i = 0; i < N; ++i) pack.elements[i] = values[i];
    return pack;
  }
};)cuda"},

    {"HalfPack", R"cuda(
// Neighbouring 16-bit floats, held and converted two to a register.
template <class T, int N, int Alignment> struct alignas(Alignment) HalfPack {
  u32 pairs[N / 2];
  DEVICE float operator[](int i) const { return T::widen(pairs[i / 2], i % 2); }
  static DEVICE HalfPack of(const float (&values)[N]) {
    HalfPack pack;
    UNROLL for (int i = 0; i < N; i += 2) pack.pairs[i / 2] = T::narrow(values[i], values[i + 1]);
    return pack;
  }
};)cuda"},

    {"BytePack", R"cuda(
// Neighbouring 8-bit floats, held four to a register and converted in pairs.
template <int N> struct Word { using type = u32; };
template <> struct Word<2> { using type = u16; };
template <class T, int N, int Alignment> struct alignas(Alignment) BytePack {
  typename Word<N>::type words[(N + 3) / 4];
  DEVICE float operator[](int i) const { return T::widen(words[i / 4], i % 4); }
  static DEVICE BytePack of(const float (&values)[N]) {
    BytePack pack = {};
    UNROLL for (int i = 0; i < N; i += 2) pack.words[i / 4] |= T::narrow(values[i], values[i + 1]) << i % 4 * 8;
    return pack;
  }
};)cuda"},

    {"load", R"cuda(
template <class P, class T> DEVICE void load(P& pack, const T* from) { pack = *reinterpret_cast<const P*>(from); })cuda"},
    {"store", R"cuda(
template <class P, class T> DEVICE void store(T* to, const P& pack) { *reinterpret_cast<P*>(to) = pack; })cuda"},

    {"copy", R"cuda(
// Element by element, since a copy of bytes would pack narrow ones together, and so wait for their loads.
template <class T> DEVICE void copy(T& to, const T& from) { to = from; }
template <class T, int N> DEVICE void copy(T (&to)[N], const T (&from)[N]) { UNROLL for (int i = 0; i < N; ++i) copy(to[i], from[i]); })cuda"},

    {"pick", R"cuda(
// Unlike `?:`, it works out both sides, and so makes no branch.
template <class T, class U> DEVICE U pick(bool test, T a, U b) { return test ? a : b; })cuda"},

    {"lanes_inside", R"cuda(
// Bit c is set if column `col + c` is in [0, end).
template <int N, class Index> DEVICE u32 lanes_inside(Index col, Index end) {
  return ((1u << min(end - col, Index(N))) - 1) & (~0u << max(-col, Index(0)));
})cuda"},

    {"lanes_to_load", R"cuda(
// A vector that hangs over its row's end is loaded whole, unless that would leave the tensor.
template <int N, class Index> DEVICE u32 lanes_to_load(Index at, Index size, u32 inside) {
  return at >= 0 && at <= size - N ? (1u << N) - 1 : inside;
})cuda"},

    {"load_some", R"cuda(
template <class P, class T> DEVICE void load_some(P& pack, const T* from, u32 lanes) {
  constexpr int n = sizeof(P) / sizeof(T);
  if (lanes == (1u << n) - 1) return load(pack, from);
  Pack<T, n, alignof(P)> part = {};
  UNROLL for (int i = 0; i < n; ++i) if (lanes >> i & 1) part.elements[i] = from[i];
  pack = bit_cast<P>(part);
})cuda"},
    {"store_some", R"cuda(
template <class P, class T> DEVICE void store_some(T* to, const P& pack, u32 lanes) {
  constexpr int n = sizeof(P) / sizeof(T);
  if (lanes == (1u << n) - 1) return store(to, pack);
  auto part = bit_cast<Pack<T, n, alignof(P)>>(pack);
  UNROLL for (int i = 0; i < n; ++i) if (lanes >> i & 1) to[i] = part.elements[i];
})cuda"},

    {"Skewed", R"cuda(
// A vector at any address, as the two aligned ones that hold it. It is shifted into place only when it is used,
// so that the next load need not wait for this one.
template <class P> struct Skewed {
  uint4 low, high;
  u32 skew;
  DEVICE auto operator[](int i) const {
    u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, moved[4];
    UNROLL for (int w = 0; w < 6; ++w) words[w] = skew & 8 ? words[w + 2] : words[w];
    UNROLL for (int w = 0; w < 5; ++w) words[w] = skew & 4 ? words[w + 1] : words[w];
    UNROLL for (int w = 0; w < 4; ++w) moved[w] = (u64(words[w + 1]) << 32 | words[w]) >> skew % 4 * 8;
    return bit_cast<P>(moved)[i];
  }
};)cuda"},

    {"load_skewed", R"cuda(
// `from[at]` starts the vector. Where the aligned ones would leave [first, end), only the wanted lanes are loaded.
template <class P, class T, class Index, class Lanes>
DEVICE void load_skewed(Skewed<P>& to, const T* from, Index at, Index first, Index end, Lanes is_wanted) {
  constexpr int n = 16 / sizeof(T);
  if (at >= first + n && at <= end - 2 * n) {
    to.skew = u64(from + at) % 16;
    const uint4* aligned = reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(from + at) - to.skew);
    to.low = aligned[0], to.high = aligned[1];
  } else {
    Pack<T, n, 16> part = {};
    UNROLL for (int i = 0; i < n; ++i) if (is_wanted(i)) part.elements[i] = from[at + i];
    to = {bit_cast<uint4>(part)};
  }
})cuda"},

    {"staged_like", R"cuda(
// Where a warp collects what it will store from `to` on. The two are aligned alike.
template <class T> DEVICE T* staged_like(const T* to, uint4* shared) { return reinterpret_cast<T*>(shared) + u64(to) % 16 / sizeof(T); })cuda"},

    {"flush", R"cuda(
// A warp stores what it has collected, in whole vectors but for the two ends.
template <class T> DEVICE void flush(T* to, const T* staged, int count) {
  constexpr int n = 16 / sizeof(T);
  const int lane = threadIdx.x % 32, head = min(int(-u64(to) % 16 / sizeof(T)), count), tail = count - (count - head) % n;
  __syncwarp();
  if (lane < head) to[lane] = staged[lane];
  ROLLED for (int at = head + lane * n; at < tail; at += 32 * n) store(to + at, *reinterpret_cast<const uint4*>(staged + at));
  if (tail + lane < count) to[tail + lane] = staged[tail + lane];
})cuda"},

    {"load_last", R"cuda(
// Marked for early eviction, to leave L2 to the rows that are still to be read again.
template <class P, class T> DEVICE void load_last(P& pack, const T* from) {
  pack = bit_cast<P>(__ldcs(reinterpret_cast<const uint4*>(from)));
})cuda"},
    {"store_last", R"cuda(
template <class P, class T> DEVICE void store_last(T* to, const P& pack) {
  __stcs(reinterpret_cast<uint4*>(to), bit_cast<uint4>(pack));
})cuda"},

    {"load_shared_line", R"cuda(
// A miss brings 256 bytes into L2, for the blocks that take the neighbouring rows.
template <class P, class T> DEVICE void load_shared_line(P& pack, const T* from) {
#if __CUDA_ARCH__ >= 800 && defined(__CUDACC_RTC__)
  u32 x, y, z, w;
  asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
  pack = bit_cast<P>(uint4{x, y, z, w});
#else
  load(pack, from);
#endif
})cuda"},

    {"prefetch",
     R"cuda(DEVICE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); })cuda"},

    {"Stash", R"cuda(
// A thread's loads of one step, kept in shared memory in 16-byte units that lie side by side with its neighbours'.
template <int Threads> struct Stash {
  uint4* own;
  template <int First, int Units, class T> DEVICE void put(const T& loaded) const {
    static_assert(sizeof(T) <= 16 * Units);
    uint4 units[Units] = {};
    memcpy(units, &loaded, sizeof loaded);
    UNROLL for (int i = 0; i < Units; ++i) own[(First + i) * Threads] = units[i];
  }
  template <int First, int Units, class T> DEVICE void take(T& loaded) const {
    uint4 units[Units];
    UNROLL for (int i = 0; i < Units; ++i) units[i] = own[(First + i) * Threads];
    memcpy(&loaded, units, sizeof loaded);
  }
};)cuda"},

    {"let_next_kernel_start", R"cuda(
// If it was launched to start early, it then waits until this one has ended.
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); })cuda"},

    {"await_previous_kernel",
     R"cuda(DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); })cuda"},

    {"report_index", R"cuda(
// The host finds the index there when it next waits for the device. If its waits are another library's, it asks
// for an assert in the words that follow: the extent, a flag, and the operation's name. Exported kernels have none.
DEVICE void report_index(i64* fault, i64 index) {
#ifdef __CUDACC_RTC__
  if (fault[2]) {
    printf("%s: index %lld is out of range for an extent of %lld\n", (const char*)(fault + 3), index, fault[1]);
    __assertfail("index out of range", "fusewright", 0, "report_index", 1);
    __builtin_unreachable();
  }
#endif
  *fault = index;
})cuda"},

    {"divide", R"cuda(
// n / d for a non-negative n, by a multiplier and a shift that the host derives from d.
DEVICE u32 divide(int n, int multiplier, int shift) { return (__umulhi(n, multiplier) + n) >> shift; })cuda"},
    {"divide_wide", R"cuda(
// n / d for a non-negative n, by a multiplier and a shift that the host derives from d.
DEVICE u64 divide_wide(i64 n, i64 multiplier, int shift) { return (__umul64hi(n, multiplier) + n) >> shift; })cuda"},
};

}  // namespace

std::span<const Helper> memory_helpers() { return kMemoryHelpers; }

}  // namespace fusewright::cudagen
