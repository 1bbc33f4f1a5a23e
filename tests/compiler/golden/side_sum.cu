// out0 = in0 - sum(in0)
// out1 += in0
// Schedule: rows, resident in registers; a thread takes 4 of 1x4 elements; blocks loop over rows with side reductions.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
using u32 = unsigned;
using u64 = unsigned long long;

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

// Element by element, since a copy of bytes would pack narrow ones together, and so wait for their loads.
template <class T> DEVICE void copy(T& to, const T& from) { to = from; }
template <class T, int N> DEVICE void copy(T (&to)[N], const T (&from)[N]) { UNROLL for (int i = 0; i < N; ++i) copy(to[i], from[i]); }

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

extern "C" __global__ void __launch_bounds__(64, 8) side_sum_kernel(
    const float* __restrict__ in0, float* __restrict__ out0, float* __restrict__ out1, int rows, int cols,
    int stride0, int row_blocks, float* partials1) {
  const int block = blockIdx.x;
  constexpr int lane_bits = 5;
  const int lanes = 1 << lane_bits, warps = 2;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int x = lane & (lanes - 1), y = lane >> lane_bits;
  const int first_col = (warp * 4 * lanes + x) * 4;
  const int mask = lanes - 1;
  const Team team = {x, y, lanes, mask};
  __shared__ u64 exchange[2][1];  // Used in turn, so that one barrier is enough.
  float sum1[4][4] = {};
  Pack<float, 4, 16> next0[4];
  /* the first row */ {
    const int own_row = block * (32 >> lane_bits) + y;
    const bool has_row = own_row < rows;
    const int row = has_row ? own_row : 0, end = has_row ? cols : 0;
    UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 4; col < end) {
      load(next0[k], &in0[row * stride0 + col]);
    }
  }
  for (int row_block = block; row_block < row_blocks; row_block += gridDim.x) {
    Pack<float, 4, 16> x0[4];
    copy(x0, next0);
    /* the next row */ {
      const int own_row = (row_block + int(gridDim.x)) * (32 >> lane_bits) + y;
      const bool has_row = own_row < rows;
      const int row = has_row ? own_row : 0, end = has_row ? cols : 0;
      UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 4; col < end) {
        load(next0[k], &in0[row * stride0 + col]);
      }
    }
    const int own_row = row_block * (32 >> lane_bits) + y;
    const bool has_row = own_row < rows;
    const int row = has_row ? own_row : 0, end = has_row ? cols : 0;

    Sum<float> state1[] = {{0.0f}};
    /* pass 1 */ {
      UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 4; col < end) {
        UNROLL for (int c = 0; c < 4; ++c) {
          state1[0].add(x0[k][c]);
        }
      }
    }
    merge_lanes(state1, mask);
    team.share(state1, &exchange[0][0]);
    __syncthreads();
    team.gather(state1, &exchange[0][0], {0.0f}, warps);

    const float t1 = state1[0].result();
    /* pass 2 */ {
      UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 4; col < end) {
        float y0[4];
        UNROLL for (int c = 0; c < 4; ++c) {
          const float t2 = x0[k][c] - t1;
          y0[c] = t2;
          sum1[k][c] = sum1[k][c] + x0[k][c];
        }
        store(&out0[row * stride0 + col], Pack<float, 4, 16>::of(y0));
      }
    }
    __syncthreads();
  }

  const int own_row = block * (32 >> lane_bits) + y;
  const bool has_row = own_row < rows;
  const int row = has_row ? own_row : 0, end = has_row ? cols : 0;
  UNROLL for (int k = 0; k < 4; ++k) if (const int col = first_col + k * lanes * 4; col < end) {
    store(&partials1[block * cols + col], Pack<float, 4, 16>::of(sum1[k]));
  }
}
