// t2 = in0 + in1
// out0 = t2 * (minimum(maximum(t2 + 3, 0), 6) * 0.16666667)
// Schedule: flat; a thread takes 1 of 1x4 elements.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
using u32 = unsigned;

// Neighbouring elements, moved in accesses as wide as their alignment.
template <class T, int N, int Alignment> struct alignas(Alignment) Pack {
  T elements[N];
  DEVICE T operator[](int i) const { return elements[i]; }
  template <class V> static DEVICE Pack of(const V (&values)[N]) {
    Pack pack;
    UNROLL for (int i = 0; i < N; ++i) pack.elements[i] = values[i];
    return pack;
  }
};

template <class P, class T> DEVICE void load(P& pack, const T* from) { pack = *reinterpret_cast<const P*>(from); }

template <class P, class T> DEVICE void store(T* to, const P& pack) { *reinterpret_cast<P*>(to) = pack; }

// If it was launched to start early, it then waits until this one has ended.
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// n / d for a non-negative n, by a multiplier and a shift that the host derives from d.
DEVICE u32 divide(int n, int multiplier, int shift) { return (__umulhi(n, multiplier) + n) >> shift; }

template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}
#endif

template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}
#endif

extern "C" __global__ void __launch_bounds__(128) bias_hardswish_kernel(
    const float* in0, const float* in1, float* out0, int cols,
    int run0_multiplier, int run0_shift, int offset0_jump1) {
  let_next_kernel_start();
  await_previous_kernel();
  auto offset0 = [=](int i) {
    return int(u32(i) +
               divide(i, run0_multiplier, run0_shift) * offset0_jump1);
  };
  constexpr int lanes = 32;
  const int warp = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  const int first_col = int(blockIdx.x) * 512 + (warp * lanes + lane) * 4;

  if (const int col = first_col; col < cols) {
    Pack<float, 4, 16> x0;
    Pack<float, 4, 16> x1;
    load(x0, &in0[col]);
    load(x1, &in1[offset0(col)]);
    float y0[4];
    UNROLL for (int c = 0; c < 4; ++c) {
      const float t2 = x0[c] + x1[c];
      const float t4 = t2 + 3.0f;
      const float t6 = maximum(t4, 0.0f);
      const float t8 = minimum(t6, 6.0f);
      const float t10 = t8 * 0.16666667f;
      const float t11 = t2 * t10;
      y0[c] = t11;
    }
    store(&out0[col], Pack<float, 4, 16>::of(y0));
  }
}
