// out0 = in0 + in1
// Schedule: tiles; a thread takes 1 of 4x4 elements.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
using u32 = unsigned;

template <class To, class From> DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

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

// A miss brings 256 bytes into L2, for the blocks that take the neighbouring rows.
template <class P, class T> DEVICE void load_shared_line(P& pack, const T* from) {
#if __CUDA_ARCH__ >= 800 && defined(__CUDACC_RTC__)
  u32 x, y, z, w;
  asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
  pack = bit_cast<P>(uint4{x, y, z, w});
#else
  load(pack, from);
#endif
}

// If it was launched to start early, it then waits until this one has ended.
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// n / d for a non-negative n, by a multiplier and a shift that the host derives from d.
DEVICE u32 divide(int n, int multiplier, int shift) { return (__umulhi(n, multiplier) + n) >> shift; }

extern "C" __global__ void __launch_bounds__(256, 1) transposed_add_kernel(
    const float* in0, const float* in1, float* out0,
    int parts_multiplier, int parts_shift, int parts, int rows, int cols, int stride0, int stride1) {
  let_next_kernel_start();
  await_previous_kernel();
  const int block = blockIdx.x;
  const int row_block = divide(block, parts_multiplier, parts_shift), part = block - row_block * parts;
  constexpr int lane_bits = 3;
  const int lanes = 1 << lane_bits, warps = 2;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int x = lane & (lanes - 1), y = lane >> lane_bits;
  const int first_col = part * warps * lanes * 4 + (warp % warps * lanes + x) * 4;
  const int own_row = ((row_block * 4 + warp / warps) * (32 >> lane_bits) + y) * 4;
  const bool has_row = own_row < rows;
  const int row = has_row ? own_row : 0, end = has_row ? cols : 0;

  if (const int col = first_col; col < end) {
    Pack<float, 4, 16> x0[4];
    Pack<float, 4, 16> x1[4];
    UNROLL for (int r = 0; r < 4; ++r) load(x0[r], &in0[(row + r) * stride0 + col]);
    UNROLL for (int c = 0; c < 4; ++c) load_shared_line(x1[c], &in1[row + (col + c) * stride1]);
    float y0[4][4];
    UNROLL for (int r = 0; r < 4; ++r) {
      UNROLL for (int c = 0; c < 4; ++c) {
        const float t2 = x0[r][c] + x1[c][r];
        y0[r][c] = t2;
      }
    }
    UNROLL for (int r = 0; r < 4; ++r) store(&out0[(row + r) * stride0 + col], Pack<float, 4, 16>::of(y0[r]));
  }
}
