// out0 = scan(1, in0, 0, false)
// Schedule: chunk scan; columns, in a loop; a thread takes 8 of 4x1 elements; an exact fit.

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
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

// Element by element, since a copy of bytes would pack narrow ones together, and so wait for their loads.
template <class T> DEVICE void copy(T& to, const T& from) { to = from; }
template <class T, int N> DEVICE void copy(T (&to)[N], const T (&from)[N]) { UNROLL for (int i = 0; i < N; ++i) copy(to[i], from[i]); }

// n / d for a non-negative n, by a multiplier and a shift that the host derives from d.
DEVICE u32 divide(int n, int multiplier, int shift) { return (__umulhi(n, multiplier) + n) >> shift; }

template <class T> struct SumSpan {
  using State = T;
  T total;
  static DEVICE T step(T h, T, T input) { return h + input; }
  static DEVICE SumSpan none() { return {0}; }
  DEVICE void add(T, T input) { total += input; }
  DEVICE SumSpan then(SumSpan next) const { return {total + next.total}; }
  DEVICE T apply(T h) const { return h + total; }
};

// Joins the spans of a block's threads. Along time, a thread is lane `x` of `Lanes`, which lie `Stride` apart,
// in warp `w` of `Warps`. It has `Rows` of the block's channels, and is number `y` across them.
template <class S, int Lanes, int Stride, int Warps, int Rows, int C> struct BlockScan {
  using Span = S;
  using State = typename Span::State;
  static constexpr int Channels = C;
  struct Words { u32 at[sizeof(Span) / 4]; };
  struct Shared {
    Span totals[Warps][Channels];
    State starts[Warps][Channels], carry[Channels];
  };
  Shared& shared;
  int x, w, y;

  DEVICE int channel(int r) const { return r * (Channels / Rows) + y; }
  // Lanes before the first have no steps. They are selected away, since a branch would keep the rows from overlapping.
  DEVICE Span of_lane(Span span, int ahead) const {
    Words words = bit_cast<Words>(span), none = bit_cast<Words>(Span::none());
    UNROLL for (int i = 0; i < sizeof(Span) / 4; ++i) {
      const u32 word = __shfl_sync(~0u, words.at[i], (threadIdx.x + ahead * Stride) % 32);
      words.at[i] = x + ahead < 0 ? none.at[i] : word;
    }
    return bit_cast<Span>(words);
  }

  DEVICE void begin(const State (&initial)[Rows]) const {
    if (x == 0 && w == 0) UNROLL for (int r = 0; r < Rows; ++r) shared.carry[channel(r)] = initial[r];
  }
  // Turns each span into that of the warp's earlier steps. The lanes take turns, a segment each.
  template <int Segments> DEVICE void share(Span (&spans)[Segments][Rows]) const {
    Span total[Rows];
    UNROLL for (int r = 0; r < Rows; ++r) UNROLL for (int s = 0; s < Segments; ++s) {
      Span through = spans[s][r];
      UNROLL for (int gap = 1; gap < Lanes; gap *= 2) through = of_lane(through, -gap).then(through);
      const Span earlier = Lanes > 1 ? of_lane(through, -1) : Span::none();
      if (Segments > 1) through = of_lane(through, Lanes - 1 - x);
      spans[s][r] = s == 0 ? earlier : total[r].then(earlier);
      total[r] = s == 0 ? through : total[r].then(through);
    }
    if (x == Lanes - 1) UNROLL for (int r = 0; r < Rows; ++r) shared.totals[w][channel(r)] = total[r];
    __syncthreads();
  }
  // A thread for each channel carries its state across the warps.
  DEVICE void carry() const {
    for (int at = threadIdx.x; at < Channels; at += blockDim.x) {
      State h = shared.carry[at];
      UNROLL for (int warp = 0; warp < Warps; ++warp) {
        shared.starts[warp][at] = h;
        h = shared.totals[warp][at].apply(h);
      }
      shared.carry[at] = h;
    }
    __syncthreads();
  }
  DEVICE State state_after(Span earlier, int r) const { return earlier.apply(shared.starts[w][channel(r)]); }
};

extern "C" __global__ void __launch_bounds__(256, 1) running_sum_kernel(
    const float* __restrict__ in0, float* __restrict__ out0, int rows, int cols, int run0_multiplier,
    int run0_shift, int offset0_jump1, int stride0, int span) {
  auto offset0 = [=](int i) {
    return int(u32(i) +
               divide(i, run0_multiplier, run0_shift) * offset0_jump1);
  };
  using Span = SumSpan<float>;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, w = warp % 8;
  const int x = lane / 8, y = warp / 8 * 8 + lane % 8;
  const int row_block = blockIdx.x;
  const int first_step = w * 32 + x * 8;
  const int own_row = row_block * 32 + y * 4;
  const bool has_row = own_row < rows;
  const int row = has_row ? own_row : 0, end = has_row ? cols : 0;
  Span::State state[4];
  UNROLL for (int r = 0; r < 4; ++r) {
    state[r] = 0.0f;
  }
  using Block = BlockScan<Span, 4, 8, 8, 4, 32>;
  __shared__ Block::Shared shared;
  const Block scan = {shared, x, w, y};
  scan.begin(state);

  Pack<float, 4, 16> next1[8];
  UNROLL for (int k = 0; k < 8; ++k) if (const int col = first_step + k; col < end) {
    load(next1[k], &in0[offset0(row) + col * stride0]);
  }
  ROLLED for (int done = 0; done < span; done += 256) {
    Pack<float, 4, 16> x1[8];
    copy(x1, next1);
    UNROLL for (int k = 0; k < 8; ++k) if (const int col = done + 256 + first_step + k; col < end) {
      load(next1[k], &in0[offset0(row) + col * stride0]);
    }
    Span spans[1][4];
    UNROLL for (auto& segment : spans) UNROLL for (Span& one : segment) one = Span::none();
    UNROLL for (int k = 0; k < 8; ++k) {
      const int col = done + first_step + k;
      UNROLL for (int r = 0; r < 4; ++r) {
        spans[0][r].add(1.0f, x1[k][r]);
      }
    }
    scan.share(spans);
    scan.carry();
    UNROLL for (int r = 0; r < 4; ++r) {
      state[r] = scan.state_after(spans[0][r], r);
    }
    UNROLL for (int k = 0; k < 8; ++k) {
      const int col = done + first_step + k;
      float y0[4];
      UNROLL for (int r = 0; r < 4; ++r) {
        state[r] = Span::step(state[r], 1.0f, x1[k][r]);
        const float t4 = state[r];
        y0[r] = t4;
      }
      store(&out0[offset0(row) + col * stride0], Pack<float, 4, 16>::of(y0));
    }
  }
}
