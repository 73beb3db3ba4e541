// The parts are the sparse evaluation graphs of Choi, Cytron and Ferrante.

#include "core/verify/flow_parts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/ir/dominance.h"

namespace kiln::core {
namespace {

constexpr size_t kClassesPerPart = 16;

using NodeList = std::vector<size_t>;
using Frontier = absl::InlinedVector<size_t, 2>;
// The steps of one part, by node.
using PartSteps = std::map<size_t, std::vector<BufferFlow::Step>>;

NodeList ReachedNodes(const BufferFlow& flow) {
  NodeList order;
  std::vector<bool> seen(flow.nodes.size());
  for (std::vector<std::pair<size_t, size_t>> path = {{0, 0}}; !path.empty();) {
    auto& [node, taken] = path.back();
    const auto& successors = flow.nodes[node].successors;
    if (taken == successors.size()) {
      order.push_back(node);
      path.pop_back();
    } else if (const size_t next = successors[successors.size() - ++taken]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
  std::ranges::reverse(order);
  return order;
}

// Numbers the nodes by their position in `order`, which is a reverse post-order.
class DominatorTree {
 public:
  DominatorTree(const BufferFlow& flow, const NodeList& order)
      : predecessors_(order.size()), first_(order.size()), size_(order.size(), 1) {
    NodeList position(flow.nodes.size());
    for (size_t i = 0; i < order.size(); ++i) position[order[i]] = i;
    for (size_t i = order.size(); i-- > 0;) {
      for (const size_t next : flow.nodes[order[i]].successors) {
        predecessors_[position[next]].push_back(i);
      }
    }
    parent_ = ImmediateDominators(predecessors_);
    for (size_t i = order.size(); i-- > 1;) size_[parent_[i]] += size_[i];
    NodeList numbered(order.size(), 1);
    for (size_t i = 1; i < order.size(); ++i) {
      first_[i] = first_[parent_[i]] + numbered[parent_[i]];
      numbered[parent_[i]] += size_[i];
    }
  }

  // Each node's dominance frontier. Empty if those are out of proportion to the graph, as they are
  // when thousands of loops in a CFG share their first blocks.
  std::optional<std::vector<Frontier>> Frontiers() const {
    std::vector<Frontier> frontiers(parent_.size());
    size_t room = 32 * parent_.size();
    for (size_t join = 1; join < parent_.size(); ++join) {
      for (size_t node : predecessors_[join]) {
        for (; node != parent_[join]; node = parent_[node]) {
          if (!frontiers[node].empty() && frontiers[node].back() == join) break;
          if (room-- == 0) return std::nullopt;
          frontiers[node].push_back(join);
        }
      }
    }
    return frontiers;
  }

  BufferFlow Part(PartSteps steps, const std::vector<Frontier>& frontiers) const {
    steps.try_emplace(0);
    NodeList pending;
    for (const auto& entry : steps) pending.push_back(entry.first);
    absl::flat_hash_set<size_t> joins;
    for (size_t i = 0; i < pending.size(); ++i) {
      for (const size_t join : frontiers[pending[i]]) {
        joins.insert(join);
        if (steps.try_emplace(join).second) pending.push_back(join);
      }
    }

    // Control comes to a node from the nearest kept one that dominates where it comes from.
    BufferFlow part;
    std::vector<Mark> marks;
    for (auto& [node, own] : steps) {
      const size_t index = part.nodes.size();
      part.nodes.push_back({std::move(own)});
      marks.push_back({first_[node], false, node, index});
      if (node == 0) continue;
      for (const size_t from :
           joins.contains(node) ? predecessors_[node] : NodeList{parent_[node]}) {
        marks.push_back({first_[from], true, from, index});
      }
    }
    Connect(std::move(marks), part);
    return part;
  }

 private:
  // A kept node, or a place from which control comes to one.
  struct Mark {
    size_t preorder;
    bool is_source;
    size_t node;
    size_t index;  // In the part.

    friend std::strong_ordering operator<=>(const Mark&, const Mark&) = default;
  };

  void Connect(std::vector<Mark> marks, BufferFlow& part) const {
    std::ranges::sort(marks);
    std::vector<Mark> above;
    absl::flat_hash_set<std::pair<size_t, size_t>> edges;
    for (const Mark& mark : marks) {
      while (!above.empty() && above.back().preorder + size_[above.back().node] <= mark.preorder) {
        above.pop_back();
      }
      if (!mark.is_source) {
        above.push_back(mark);
      } else if (edges.emplace(above.back().index, mark.index).second) {
        part.nodes[above.back().index].successors.push_back(mark.index);
        part.nodes[mark.index].predecessors.push_back(above.back().index);
      }
    }
  }

  std::vector<NodeList> predecessors_;
  NodeList parent_;
  NodeList first_;  // Each subtree's numbers in a pre-order walk.
  NodeList size_;
};

// One operand of a step or, counting on past those, one definition.
struct Share {
  const BufferFlow::Step* step;
  uint32_t node;
  uint32_t item;
};

std::vector<std::vector<Share>> DealShares(const BufferFlow& flow, const NodeList& order,
                                           const Buffers& buffers) {
  std::vector<std::vector<Share>> parts;
  absl::flat_hash_map<ValueId, size_t> classes;
  for (uint32_t node = 0; node < order.size(); ++node) {
    for (const BufferFlow::Step& step : flow.nodes[order[node]].steps) {
      uint32_t item = 0;
      const auto deal = [&](ValueId value) {
        const size_t number =
            classes.try_emplace(buffers.ClassOf(value), classes.size()).first->second;
        if (number / kClassesPerPart == parts.size()) parts.emplace_back();
        parts[number / kClassesPerPart].push_back({&step, node, item++});
      };
      for (const BufferFlow::Operand& operand : step.operands) deal(operand.value);
      for (const BufferFlow::Definition& definition : step.definitions) deal(definition.value);
    }
  }
  return parts;
}

PartSteps StepsOf(const std::vector<Share>& shares) {
  PartSteps part;
  const BufferFlow::Step* previous = nullptr;
  for (const auto& [step, node, item] : shares) {
    std::vector<BufferFlow::Step>& steps = part.try_emplace(part.end(), node)->second;
    if (std::exchange(previous, step) != step) steps.push_back({step->expr});
    if (item < step->operands.size()) {
      steps.back().operands.push_back(step->operands[item]);
    } else {
      steps.back().definitions.push_back(step->definitions[item - step->operands.size()]);
    }
  }
  return part;
}

}  // namespace

void ForEachPart(const BufferFlow& flow, const Buffers& buffers,
                 absl::FunctionRef<void(const BufferFlow&)> visit) {
  const NodeList order = ReachedNodes(flow);
  const DominatorTree tree(flow, order);
  const std::optional<std::vector<Frontier>> frontiers = tree.Frontiers();
  if (!frontiers) return visit(flow);
  for (const std::vector<Share>& shares : DealShares(flow, order, buffers)) {
    visit(tree.Part(StepsOf(shares), *frontiers));
  }
}

}  // namespace kiln::core
