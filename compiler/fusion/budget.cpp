#include "compiler/fusion/budget.h"

#include <cstdlib>

namespace fusewright::fusion {
namespace {

// Each operation and each parameter costs one. NVRTC's time is not linear beyond this, and the parameters
// stay within CUDA's 4,096 bytes. It also bounds the recursion of lowering.
constexpr int kMaxCost = 400;

}  // namespace

void Budget::charge_for(const Affine& index) {
  cost_ += 1 + (patterns_.insert(index.strides).second ? static_cast<int>(index.strides.size()) : 0);
}

void Budget::enter(ir::NodeId node) { path_.push_back({node, cost_++}); }

void Budget::leave(bool can_be_cut) {
  if (can_be_cut) consider_for_middle(path_.back());
  path_.pop_back();
}

bool Budget::is_exceeded() const { return cost_ > kMaxCost; }

std::optional<ir::NodeId> Budget::middle() {
  for (size_t i = 1; i + 1 < path_.size(); ++i) consider_for_middle(path_[i]);
  return middle_;
}

void Budget::consider_for_middle(const Visit& visit) {
  int distance = std::abs(cost_ - visit.cost_before - kMaxCost / 2);
  if (middle_ && distance >= middle_distance_) return;
  middle_ = visit.node;
  middle_distance_ = distance;
}

}  // namespace fusewright::fusion
