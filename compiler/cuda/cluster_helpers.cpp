// How the blocks of a cluster, which sm_90 runs together, merge their states through each other's shared
// memory.

#include "compiler/cuda/helpers.h"

namespace fusewright::cudagen {
namespace {

constexpr Helper kClusterHelpers[] = {
    {"announce_inboxes", R"cuda(
DEVICE void announce_inboxes() {
  if (threadIdx.x == 0) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
})cuda"},
    {"await_inboxes",
     R"cuda(DEVICE void await_inboxes() { asm volatile("barrier.cluster.wait;" ::: "memory"); })cuda"},

    {"Inbox", R"cuda(
// Takes one reduction's states from every block. Counting the bytes that arrive needs no memory fence, as a
// cluster barrier would.
template <class State, int Parts, int Rows, int Across> struct Inbox {
  struct Words { u32 at[sizeof(State) / 4]; };
  u64 arrivals;
  alignas(8) Words states[Rows][Parts][Across];

  static DEVICE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }
  static DEVICE u32 address_in(int block, const void* shared) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(shared)), "r"(block));
    return remote;
  }
  DEVICE void open() {
    if (threadIdx.x != 0) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&arrivals)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&arrivals)), "n"(int(sizeof states)) : "memory");
  }
  DEVICE void send(const State (&mine)[Rows], const Team& team, int part) {
    for (int block = team.x; block < Parts; block += team.lanes) {
      UNROLL for (int r = 0; r < Rows; ++r) UNROLL for (int i = 0; i < sizeof(State) / 4; ++i) {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
                     ::"r"(address_in(block, &states[r][part][team.y].at[i])), "r"(bit_cast<Words>(mine[r]).at[i]),
                       "r"(address_in(block, &arrivals)) : "memory");
      }
    }
  }
  DEVICE void receive(State (&merged)[Rows], const Team& team, State identity) {
    for (u32 is_full = 0; !is_full;) {
      asm volatile("{ .reg .pred full; mbarrier.try_wait.parity.shared::cta.b64 full, [%1], 0; selp.u32 %0, 1, 0, full; }"
                   : "=r"(is_full) : "r"(address(&arrivals)) : "memory");
    }
    team.gather(merged, states, identity, Parts);
  }
};)cuda"},
};

}  // namespace

std::span<const Helper> cluster_helpers() { return kClusterHelpers; }

}  // namespace fusewright::cudagen
