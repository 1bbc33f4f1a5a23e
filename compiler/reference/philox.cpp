#include "compiler/reference/philox.h"

namespace fusewright::reference {
namespace {

uint32_t low(uint64_t x) { return static_cast<uint32_t>(x); }
uint32_t high(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

}  // namespace

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    uint64_t first = counter[0] * uint64_t{0xd2511f53}, second = counter[2] * uint64_t{0xcd9e8d57};
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1],
               low(first)};
    key = {key[0] + 0x9e3779b9, key[1] + 0xbb67ae85};
  }
  return counter;
}

int32_t random_bits(int64_t position, int64_t seed, int64_t salt, bool fine) {
  int pieces = fine ? 4 : 8;
  int64_t counter = position / pieces, piece = position % pieces;
  auto words = philox({low(counter), high(counter), low(salt), high(salt)}, {low(seed), high(seed)});
  return static_cast<int32_t>(fine ? words[piece] : words[piece / 2] >> (piece % 2 * 16) << 16);
}

}  // namespace fusewright::reference
