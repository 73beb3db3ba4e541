#ifndef KILN_CORE_IR_BUFFERS_H_
#define KILN_CORE_IR_BUFFERS_H_

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/ir/module.h"

namespace kiln::core {

// The positions of the operands that `expr` consumes.
std::vector<size_t> ConsumedOperands(const Module& module, const Expr& expr);

// Whether `expr` writes this operand without looking at what it held.
bool Overwrites(const Module& module, const Expr& expr, size_t position);

// Which values of a module may name one buffer, and which buffers are written in place. It ignores
// the order of statements, so it stays true while a pass moves or removes them.
class Buffers {
 public:
  // What a function's result is, seen from a caller.
  struct Returned {
    std::optional<size_t> version_of;  // It is the last version of this writable parameter.
    std::vector<size_t> parameters;    // It may be one of these plain parameters, unchanged.
    std::vector<size_t> results;       // It may be the same buffer as these earlier results.
  };

  explicit Buffers(const Module& module);

  // Whether `value` takes part in writing in place: its buffer may be consumed under this name or
  // another, in this function or a caller, or it is a version of a writable parameter. No rewrite
  // may merge such a value with another, or forward one in its place, without a `copy`.
  bool IsWritten(ValueId value) const;

  // Equal for two values that may be one buffer at one time. A consumer's result is a new value.
  ValueId ClassOf(ValueId value) const;

  const std::vector<Returned>& ResultsOf(const Fusion& function) const {
    return summaries_.at(&function);
  }

  // The values that control flow or a call hands on to `receiver`.
  ValueSpan SourcesOf(ValueId receiver) const { return EntryOf(receiver).sources; }

  // Whether `value` is, on every path, a version of the writable parameter at this position.
  bool IsVersionOf(ValueId value, size_t parameter) const;

  // The order in which a block's statements run. In a digraph, that puts the readers of a buffer
  // before its consumer wherever the dependencies allow it.
  std::vector<ExprId> ExecutionOrder(const Fusion& function, BlockId block) const;

 private:
  // Below 0, a version is one of these instead of a parameter's position.
  static constexpr int kAnyVersion = -1;  // Not known yet, or hidden by an error.
  static constexpr int kNoVersion = -2;

  struct Entry {
    Values sources;
    int version = kNoVersion;
    ValueId representative;         // Of its class.
    bool class_is_written = false;  // Set on the representative.
    bool written_for_callers = false;
  };

  // A value that was made later has an empty entry.
  const Entry& EntryOf(ValueId value) const;
  Entry& Edit(ValueId value) { return entries_[value.index()]; }

  static int Meet(int a, int b);

  bool Summarize(const Fusion& function);
  void MatchVersions(const std::vector<Parameter>& parameters,
                     const std::vector<const Expr*>& returns, std::vector<Returned>& results) const;
  void FindSources(const Fusion& function);
  void FindVersions(const Fusion& function);
  int VersionOf(ValueId value) const { return EntryOf(value).version; }
  void Classify(const Fusion& function);

  const Module& module_;
  absl::flat_hash_map<const Fusion*, std::vector<Returned>> summaries_;
  absl::flat_hash_map<const Fusion*, std::vector<const Expr*>> returns_;  // Only while it is built.
  absl::flat_hash_set<std::pair<const Fusion*, size_t>> results_written_;  // By some caller.
  std::vector<Entry> entries_;                                             // By the value's index.
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_BUFFERS_H_
