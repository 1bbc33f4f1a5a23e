#pragma once

// Writes a body's steps wherever a skeleton's loops stand. A step is written once in each scope, and as a
// scalar unless it differs between lanes.

#include <map>
#include <optional>

#include "compiler/cpu/draws.h"
#include "compiler/cpu/facts.h"
#include "compiler/cpu/indexing.h"
#include "compiler/fusion/passes.h"

namespace fusewright::cpugen {

using fusion::Pass;

class Printer {
 public:
  explicit Printer(Context& context);

  std::vector<Value> position;  ///< On each axis that a loop has opened; in lanes, that of the run's start.
  Vector vector;

  Value value(fusion::StepId id);
  /// Evaluates all that the pass stores before it stores any. A side reduction is merged with what its access
  /// holds.
  void write(const Pass& pass);
  void write_identities(const std::vector<fusion::Store>& stores);

  /// Forgets afterwards what `body` has evaluated.
  void in_scope(const Action& body);
  /// Evaluates all that depends on neither the position nor a reduction.
  void hoist_constants();
  /// Evaluates as much of the work as does not vary along `open`, the axes whose loops are yet to start.
  void hoist(const Pass& work, fusion::AxisSet open);
  /// The same once only the lane axes are open; it also finds where each operand's run starts.
  void start_run(const Pass& work);
  fusion::AxisSet varies(fusion::StepId id) const { return varies_[id]; }

  /// From now on the step comes from `source`. Every reduction and scan needs one.
  void supply(fusion::StepId id, std::function<Value()> source) { sources_[id] = std::move(source); }
  bool is_supplied(fusion::StepId id) const { return bool(sources_[id]); }
  /// In this scope, the step has this value.
  const Value& remember(int key, Value value);
  bool is_known(fusion::StepId id) const { return known_[id].has_value(); }

  /// Where the run of an access with terms starts.
  Value start_with_terms(int access);
  /// Where it would start if the loop along `axis` were at `place`.
  Value start_elsewhere(int access, int axis, const Value& place);

  Index& index(int access) { return indices_[access]; }
  /// Where the run starts, for an access or another index.
  Value start_of(int index);
  /// In this scope, the run of the access starts at `address`.
  void redirect(int access, const Value& address) { remember(start_key(access), address); }

 private:
  Value evaluate(fusion::StepId id);
  void narrow_comparison(const fusion::Step& step, std::vector<Value>& operands);
  Computed terms_of(int access);
  Computed computed_for(int access);
  /// The bundle of the access, if the current vector can move it whole.
  const std::vector<int>* bundle_of(int access) const;
  Value load_bundled(fusion::StepId id, const std::vector<int>& bundle);
  /// The steps that the work needs, down to those that are known or supplied.
  fusion::Needs unknown_in(const Pass& work) const;
  int start_key(int index) const { return static_cast<int>(varies_.size()) + index; }

  Context& context_;
  std::vector<Index> indices_;  ///< Of the accesses, and then of the steps that have their own.
  std::vector<int> index_of_;   ///< For each step, or -1.
  std::map<fusion::StepId, Draws> draws_;
  std::vector<Facts> facts_;
  std::vector<fusion::AxisSet> varies_;
  std::vector<std::function<Value()>> sources_;
  std::vector<std::optional<Value>> known_;  ///< Steps, and then the start of each index's run.
  std::vector<int> history_;
};

}  // namespace fusewright::cpugen
