#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/builder.h"
#include "core/ir/walk.h"
#include "core/passes/rewrites/junctions.h"
#include "core/passes/rewrites/rewrites.h"
#include "core/passes/rewrites/same_statement.h"

namespace kiln::core {
namespace {

// Finds the value that each receiver always holds. It follows chains through receivers that could
// not be replaced themselves, as the argument of a `while`'s body cannot by that of its test.
class Origins {
 public:
  Origins(const Fusion& fusion, const ForwardingGuard& guard) : fusion_(fusion), guard_(guard) {
    // Forwards settles a chain at once, and backwards a nest of loops.
    constexpr int kMostSweeps = 4;
    const std::vector<Junction> junctions = FindJunctions(fusion);
    size_t known = 0;
    for (int sweep = 0; sweep < kMostSweeps; ++sweep, known = found_.size()) {
      for (const Junction& junction : junctions) Learn(junction);
      if (found_.size() == known) break;
      for (const Junction& junction : junctions | std::views::reverse) Learn(junction);
    }
  }

  const std::vector<ValueId>& found() const { return found_; }

  ValueId Of(ValueId value) {
    ValueId root = value;
    for (auto up = origins_.find(root); up != origins_.end(); up = origins_.find(root))
      root = up->second;
    while (value != root) value = std::exchange(origins_[value], root);
    return root;
  }

 private:
  void Learn(const Junction& junction) {
    for (size_t column = 0; column < junction.width; ++column) {
      const Values receivers = junction.Receivers(fusion_, column);
      const ValueId origin = OnlySource(junction, column, receivers);
      for (const ValueId receiver : receivers) {
        if (origin && guard_.MayForward(fusion_, receiver) &&
            origins_.emplace(receiver, origin).second) {
          found_.push_back(receiver);
        }
      }
    }
  }

  ValueId OnlySource(const Junction& junction, size_t column, const Values& receivers) {
    ValueId only;
    for (const Junction::Sender& sender : junction.senders) {
      const ValueId source = Of(sender.Sent(fusion_, column));
      if (source == only || std::ranges::count(receivers, source) != 0) continue;
      if (only) return {};
      only = source;
    }
    return only;
  }

  const Fusion& fusion_;
  const ForwardingGuard& guard_;
  absl::flat_hash_map<ValueId, ValueId> origins_;
  std::vector<ValueId> found_;
};

// Every path to a receiver passes its origin, so only the nesting of bodies can hide that.
bool IsInScope(const Fusion& fusion, ValueId origin, BlockId block) {
  if (fusion[origin].literal) return true;
  const BodyId home = fusion[DefiningBlock(fusion, origin)].body;
  while (fusion[block].body != home) {
    const ExprId owner = OwnerOf(fusion, block);
    if (!owner) return false;
    block = fusion[owner].block;
  }
  return true;
}

bool MergeTwinsOf(Fusion& fusion, const Junction& junction, const ForwardingGuard& guard) {
  bool changed = false;
  // For each kind of receiver, the first that is given these values.
  absl::flat_hash_map<std::vector<OperandKey>, Values> firsts;
  for (size_t column = 0; column < junction.width; ++column) {
    std::vector<OperandKey> sources;
    sources.reserve(junction.senders.size());
    for (const Junction::Sender& sender : junction.senders) {
      sources.push_back(OperandKey::Of(fusion, sender.Sent(fusion, column)));
    }
    const Values receivers = junction.Receivers(fusion, column);
    Values& first = firsts.try_emplace(std::move(sources), receivers.size()).first->second;
    for (size_t i = 0; i < receivers.size(); ++i) {
      if (!guard.MayForward(fusion, receivers[i])) continue;
      if (!first[i]) {
        first[i] = receivers[i];
      } else if (!fusion[receivers[i]].uses.empty()) {
        Replace(fusion, receivers[i], first[i]);
        changed = true;
      }
    }
  }
  return changed;
}

}  // namespace

bool ForwardInvariants(Fusion& fusion, const ForwardingGuard& guard) {
  Origins origins(fusion, guard);
  bool changed = false;
  for (const ValueId receiver : origins.found()) {
    const ValueId origin = origins.Of(receiver);
    const BlockId block = DefiningBlock(fusion, receiver);
    if (fusion[receiver].uses.empty() || !IsInScope(fusion, origin, block)) continue;
    const ExprId definition = fusion[receiver].definition;
    Builder builder = Builder::Before(fusion, definition ? definition : fusion[block].first);
    Replace(fusion, receiver, builder.Materialize(origin));
    changed = true;
  }
  return changed;
}

bool MergeTwins(Fusion& fusion, const ForwardingGuard& guard) {
  bool changed = false;
  for (const Junction& junction : FindJunctions(fusion)) {
    if (junction.width > 1 && !junction.senders.empty())
      changed |= MergeTwinsOf(fusion, junction, guard);
  }
  return changed;
}

}  // namespace kiln::core
