// A consumer is wrong exactly if its operand, or a value that may share its buffer, is live after
// it. So the one fixpoint here is over which live values may share a buffer, and the reads
// themselves are only looked for once there is an error.

#include "core/verify/stale_reads.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/support/limits.h"

namespace kiln::core {
namespace {

using FlowStep = BufferFlow::Step;

// The pairs of values that may name one buffer. It is symmetric, but not transitive.
class AliasPairs {
 public:
  Values Of(ValueId value) const {
    Values aliases;
    for (auto pair = pairs_.lower_bound({value, ValueId(0)});
         pair != pairs_.end() && pair->first == value; ++pair) {
      aliases.push_back(pair->second);
    }
    return aliases;
  }

  void Forget(ValueId value) {
    for (const ValueId alias : Of(value)) {
      pairs_.erase({value, alias});
      pairs_.erase({alias, value});
    }
  }

  // Makes all the definitions at once.
  void Define(std::span<const BufferFlow::Definition> definitions) {
    // The values that receive each old name, and the old names that each value may share with.
    absl::flat_hash_map<ValueId, Values> receivers;
    std::vector<std::pair<ValueId, ValueId>> shared;
    for (const auto& [value, sources] : definitions) {
      for (const ValueId source : sources) {
        receivers[source].push_back(value);
        shared.emplace_back(value, source);
        for (const ValueId alias : Of(source)) shared.emplace_back(value, alias);
      }
    }
    absl::flat_hash_set<ValueId> defined;
    for (const BufferFlow::Definition& definition : definitions) {
      Forget(definition.value);
      if (!shared.empty()) defined.insert(definition.value);
    }
    for (const auto& [value, old_name] : shared) {
      if (!defined.contains(old_name)) Add(value, old_name);
      for (const ValueId twin : receivers[old_name]) Add(value, twin);
    }
  }

  // Takes in the pairs of `other` that are in `live`, which is sorted. Returns whether any is new.
  bool Merge(const AliasPairs& other, const std::vector<ValueId>& live) {
    const size_t size = pairs_.size();
    for (const auto& [a, b] : other.pairs_) {
      if (std::ranges::binary_search(live, a) && std::ranges::binary_search(live, b)) {
        pairs_.emplace(a, b);
      }
    }
    return pairs_.size() != size;
  }

 private:
  void Add(ValueId a, ValueId b) {
    if (a == b) return;
    pairs_.emplace(a, b);
    pairs_.emplace(b, a);
  }

  std::set<std::pair<ValueId, ValueId>> pairs_;
};

class StaleReadFinder {
 public:
  StaleReadFinder(const Fusion& function, const BufferFlow& flow, Diagnostics& diagnostics)
      : function_(function), flow_(flow), diagnostics_(diagnostics), states_(flow.nodes.size()) {}

  void Run() {
    FindLiveValues();
    for (size_t node = 0; node < states_.size(); ++node) FindDeaths(node);

    // Earliest first, so that an inner loop settles before what follows it.
    std::set<size_t> pending = {0};
    states_[0].reached = true;
    while (!pending.empty()) {
      const size_t node = pending.extract(pending.begin()).value();
      const AliasPairs leaving = Traverse(node, /*report=*/false);
      for (const size_t successor : flow_.nodes[node].successors) {
        NodeState& next = states_[successor];
        const bool grew = next.aliases.Merge(leaving, next.live);
        if (!std::exchange(next.reached, true) || grew) pending.insert(successor);
      }
    }
    for (size_t node = 0; node < states_.size(); ++node) {
      if (states_[node].reached) Traverse(node, /*report=*/true);
    }
  }

 private:
  struct NodeState {
    std::vector<ValueId> live;   // On entry; sorted.
    std::vector<Values> deaths;  // For each step, the values in it that are not read later; sorted.
    AliasPairs aliases;          // On entry.
    bool reached = false;
  };

  // Walks back from each value's reads to its definitions, so the cost is that of the live ranges.
  void FindLiveValues() {
    absl::flat_hash_set<std::pair<ValueId, size_t>> defined_in;
    std::vector<std::pair<ValueId, size_t>> exposed;
    for (size_t node = 0; node < states_.size(); ++node) {
      for (const FlowStep& step : flow_.nodes[node].steps) {
        for (const BufferFlow::Operand& operand : step.operands) {
          if (!defined_in.contains({operand.value, node}))
            exposed.emplace_back(operand.value, node);
        }
        for (const auto& definition : step.definitions) defined_in.emplace(definition.value, node);
      }
    }
    std::ranges::sort(exposed);
    std::vector<size_t> pending;
    for (const auto& [value, reader] : exposed) {
      for (pending = {reader}; !pending.empty();) {
        const size_t node = pending.back();
        pending.pop_back();
        std::vector<ValueId>& live = states_[node].live;
        if (!live.empty() && live.back() == value) continue;
        live.push_back(value);
        for (const size_t predecessor : flow_.nodes[node].predecessors) {
          if (!defined_in.contains({value, predecessor})) pending.push_back(predecessor);
        }
      }
    }
  }

  bool IsLiveInto(size_t node, ValueId value) const {
    return std::ranges::binary_search(states_[node].live, value);
  }

  void FindDeaths(size_t node) {
    const std::vector<FlowStep>& steps = flow_.nodes[node].steps;
    absl::flat_hash_map<ValueId, bool> read_later;
    const auto is_live = [&](ValueId value) {
      if (const auto found = read_later.find(value); found != read_later.end())
        return found->second;
      return std::ranges::any_of(flow_.nodes[node].successors,
                                 [&](size_t next) { return IsLiveInto(next, value); });
    };
    states_[node].deaths.resize(steps.size());
    for (size_t i = steps.size(); i-- > 0;) {
      Values& deaths = states_[node].deaths[i];
      for (const auto& operand : steps[i].operands) {
        if (!is_live(operand.value)) deaths.push_back(operand.value);
      }
      for (const auto& definition : steps[i].definitions) {
        if (!is_live(definition.value)) deaths.push_back(definition.value);
        read_later[definition.value] = false;
      }
      for (const auto& operand : steps[i].operands) read_later[operand.value] = true;
      std::ranges::sort(deaths);
    }
  }

  AliasPairs Traverse(size_t node, bool report) {
    AliasPairs aliases = states_[node].aliases;
    const std::vector<FlowStep>& steps = flow_.nodes[node].steps;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (report) CheckConsumer(node, i, aliases);
      aliases.Define(steps[i].definitions);
      for (const ValueId value : states_[node].deaths[i]) aliases.Forget(value);
    }
    return aliases;
  }

  void CheckConsumer(size_t node, size_t index, const AliasPairs& aliases) {
    const FlowStep& step = flow_.nodes[node].steps[index];
    absl::flat_hash_set<ValueId> consumed;
    for (const BufferFlow::Operand& operand : step.operands) {
      if (!operand.consumed) continue;
      Values names = aliases.Of(operand.value);
      names.insert(names.begin(), operand.value);
      const auto* earlier =
          std::ranges::find_if(names, [&](ValueId name) { return consumed.contains(name); });
      if (earlier != names.end()) ReportAliased(*step.expr, operand, *earlier);
      consumed.insert(operand.value);
      for (const ValueId name : names) {
        // One that is live into the function lacks a definition, which is another's error.
        if (std::ranges::binary_search(states_[node].deaths[index], name) || IsLiveInto(0, name)) {
          continue;
        }
        ReportReads(name, node, index, operand);
      }
    }
  }

  static std::string ConsumerName(const Expr& expr) {
    return expr.op == Op::kCall ? "@" + expr.Get(attr::kCallee) : std::string(Name(expr.op));
  }

  void ReportAliased(const Expr& expr, const BufferFlow::Operand& operand, ValueId earlier) {
    const std::string name = function_.Describe(operand.value);
    diagnostics_.Error(
        Code::kInoutAliased, expr.OperandLocation(operand.position),
        absl::StrFormat("%s would write one buffer through two parameters: %s; pass a copy",
                        ConsumerName(expr),
                        earlier == operand.value
                            ? absl::StrCat("both get ", name)
                            : absl::StrCat(name, " may be ", function_.Describe(earlier))));
  }

  // Reports the reads of `value` that the step `index` of `node` reaches.
  void ReportReads(ValueId value, size_t node, size_t index, const BufferFlow::Operand& consumed) {
    if (diagnostics_.error_count() > kMaxErrors) return;
    const FlowStep& consumer = flow_.nodes[node].steps[index];
    std::vector<std::pair<size_t, size_t>> pending = {{node, index + 1}};
    while (!pending.empty()) {
      const auto [at, first] = pending.back();
      pending.pop_back();
      const auto ends_search = [&](const FlowStep& step) {
        if (!searched_.emplace(value, &step).second) return true;
        const auto* read = std::ranges::find(step.operands, value, &BufferFlow::Operand::value);
        if (read != step.operands.end()) ReportRead(*step.expr, *read, *consumer.expr, consumed);
        return std::ranges::count(step.definitions, value, &BufferFlow::Definition::value) != 0;
      };
      if (std::ranges::any_of(std::span(flow_.nodes[at].steps).subspan(first), ends_search))
        continue;
      for (const size_t next : flow_.nodes[at].successors) {
        if (IsLiveInto(next, value) && entered_.emplace(value, next).second) {
          pending.emplace_back(next, 0);
        }
      }
    }
  }

  void ReportRead(const Expr& reader, const BufferFlow::Operand& read, const Expr& consumer,
                  const BufferFlow::Operand& consumed) {
    const bool same_name = read.value == consumed.value;
    std::string note = &reader == &consumer
                           ? "consumed here on an earlier trip; carry it through the loop"
                           : "consumed here";
    if (&reader != &consumer && consumer.results.size() == 1) {
      absl::StrAppend(&note, "; its new contents are in ", function_.Describe(consumer.result()));
    }
    diagnostics_
        .Error(Code::kUseAfterInout, reader.OperandLocation(read.position),
               absl::StrFormat("%s is read after %s consumed it%s", function_.Describe(read.value),
                               ConsumerName(consumer),
                               same_name ? "" : " as " + function_.Describe(consumed.value)))
        .AddNote(consumer.location, std::move(note));
  }

  const Fusion& function_;
  const BufferFlow& flow_;
  Diagnostics& diagnostics_;
  std::vector<NodeState> states_;
  // Where the reads of a value have been looked for, so that each is reported once.
  absl::flat_hash_set<std::pair<ValueId, const FlowStep*>> searched_;
  absl::flat_hash_set<std::pair<ValueId, size_t>> entered_;
};

}  // namespace

void ReportStaleReads(const Fusion& function, const BufferFlow& flow, Diagnostics& diagnostics) {
  StaleReadFinder(function, flow, diagnostics).Run();
}

}  // namespace kiln::core
