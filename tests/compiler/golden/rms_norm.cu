// t11 = (in0 * rsqrt((sum(in0 * in0) / f32(extent)) + 1.1920929e-07)) * in1
// out0 = t11
// Schedule: rows, resident in registers; a thread takes 4 of 1x8 elements.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

template <class To, class From> DEVICE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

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
};

// Neighbouring 16-bit floats, held and converted two to a register.
template <class T, int N, int Alignment> struct alignas(Alignment) HalfPack {
  u32 pairs[N / 2];
  DEVICE float operator[](int i) const { return T::widen(pairs[i / 2], i % 2); }
  static DEVICE HalfPack of(const float (&values)[N]) {
    HalfPack pack;
    UNROLL for (int i = 0; i < N; i += 2) pack.pairs[i / 2] = T::narrow(values[i], values[i + 1]);
    return pack;
  }
};

template <class P, class T> DEVICE void load(P& pack, const T* from) { pack = *reinterpret_cast<const P*>(from); }

template <class P, class T> DEVICE void store(T* to, const P& pack) { *reinterpret_cast<P*>(to) = pack; }

// If it was launched to start early, it then waits until this one has ended.
DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

template <class T> struct Sum {
  T total;
  DEVICE void add(T x) { total += x; }
  DEVICE void merge(Sum other) { add(other.total); }
  DEVICE T result() const { return total; }
};

// Merges the states of the lanes whose numbers differ only in the bits of `mask`. All get the same bits.
template <class State, int Rows> DEVICE void merge_lanes(State (&states)[Rows], int mask, u32 present = ~0u) {
  struct Words { u32 at[sizeof(State) / 4]; };
  UNROLL for (int bit = 1; bit < 32; bit *= 2) {
    if (!(mask & bit)) continue;
    UNROLL for (State& mine : states) {
      Words words = bit_cast<Words>(mine);
      UNROLL for (u32& word : words.at) word = __shfl_xor_sync(present, word, bit);
      State other = bit_cast<State>(words);
      bool swaps = sizeof(State) > 4 && threadIdx.x & bit;
      State first = swaps ? other : mine;
      first.merge(swaps ? mine : other);
      mine = first;
    }
  }
}

// Merges across a block's warps, with a barrier between `share` and `gather`. A thread is lane `x` of `lanes`
// along the columns, and `y` down the rows.
struct Team {
  int x, y, lanes, mask;
  template <class State> DEVICE State& slot(void* area, int warp, int warps, int r) const {
    return static_cast<State*>(area)[(r * warps + warp) * (32 / lanes) + y];
  }
  template <class State, int Rows> DEVICE void share(const State (&states)[Rows], void* area) const {
    if (x == 0) UNROLL for (int r = 0; r < Rows; ++r) slot<State>(area, threadIdx.x / 32, blockDim.x / 32, r) = states[r];
  }
  template <class State, int Rows> DEVICE void gather(State (&states)[Rows], void* area, State identity, int warps) const {
    const int reach = 1 << (32 - __clz(warps - 1)), first = x & (reach - 1);
    UNROLL for (int r = 0; r < Rows; ++r) states[r] = first < warps ? slot<State>(area, first, warps, r) : identity;
    ROLLED for (int warp = x + lanes; lanes < 32 && warp < warps; warp += lanes) {
      UNROLL for (int r = 0; r < Rows; ++r) states[r].merge(slot<State>(area, warp, warps, r));
    }
    merge_lanes(states, mask & (reach * (mask & -mask) - 1));
  }
};

extern "C" __global__ void __launch_bounds__(512) rms_norm_kernel(
    const bf16* in0, const bf16* in1, bf16* out0, int rows, int cols,
    int stride0, int extent3) {
  let_next_kernel_start();
  await_previous_kernel();
  const int block = blockIdx.x;
  constexpr int lane_bits = 5;
  const int lanes = 1 << lane_bits, warps = 4;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int x = lane & (lanes - 1), y = lane >> lane_bits;
  const int first_col = (warp * 4 * lanes + x) * 8;
  const int mask = lanes - 1;
  const Team team = {x, y, lanes, mask};
  __shared__ u64 exchange[2][8];  // Used in turn, so that one barrier is enough.
  const int own_row = block * (32 >> lane_bits) + y;
  const bool has_row = own_row < rows;
  const int row = has_row ? own_row : 0, end = has_row ? cols : 0;

  HalfPack<bf16, 8, 16> x0[4];
  Sum<float> state2[] = {{0.0f}};
  /* pass 1 */ {
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 8; col < end) {
      load(x0[k], &in0[row * stride0 + col]);
    }
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 8; col < end) {
      UNROLL for (int c = 0; c < 8; ++c) {
        const float t1 = x0[k][c] * x0[k][c];
        state2[0].add(t1);
      }
    }
  }
  merge_lanes(state2, mask);
  team.share(state2, &exchange[0][0]);
  __syncthreads();
  team.gather(state2, &exchange[0][0], {0.0f}, warps);

  const float t4 = float(i64(extent3));
  const float t2 = state2[0].result();
  const float t5 = t2 / t4;
  const float t7 = t5 + 1.1920929e-07f;
  const float t8 = rsqrtf(t7);
  /* pass 2 */ {
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 8; col < end) {
      HalfPack<bf16, 8, 16> x10;
      load(x10, &in1[col]);
      float y0[8];
      UNROLL for (int c = 0; c < 8; ++c) {
        const float t9 = x0[k][c] * t8;
        const float t11 = t9 * x10[c];
        y0[c] = t11;
      }
      store(&out0[row * stride0 + col], HalfPack<bf16, 8, 16>::of(y0));
    }
  }
}
