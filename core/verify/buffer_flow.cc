#include "core/verify/buffer_flow.h"

#include <algorithm>

#include "core/ir/forwarding.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

class BufferFlowBuilder {
 public:
  BufferFlowBuilder(const Module& module, const Buffers& buffers, const Fusion& function)
      : module_(module), buffers_(buffers), function_(function) {}

  BufferFlow Build() && {
    Step start;
    Define(start, function_.inputs());
    const size_t entry = AddNode({});
    Append(entry, std::move(start));
    AddBody(function_.body(), entry);
    return std::move(flow_);
  }

 private:
  using Step = BufferFlow::Step;
  using Nodes = absl::InlinedVector<size_t, 2>;

  bool IsTracked(ValueId value) const {
    return buffers_.IsWritten(value) && !function_[value].literal && function_.type(value).is_set();
  }

  void Connect(const Nodes& sources, size_t target) {
    for (const size_t source : sources) {
      flow_.nodes[source].successors.push_back(target);
      flow_.nodes[target].predecessors.push_back(source);
    }
  }

  size_t AddNode(const Nodes& predecessors) {
    flow_.nodes.emplace_back();
    Connect(predecessors, flow_.nodes.size() - 1);
    return flow_.nodes.size() - 1;
  }

  void Append(size_t node, Step step) {
    if (step.operands.empty() && step.definitions.empty()) return;
    flow_.nodes[node].steps.push_back(std::move(step));
    ++step_count_;
  }

  void Define(Step& step, ValueSpan values) const {
    for (const ValueId value : values) {
      if (IsTracked(value)) step.definitions.push_back({value});
    }
  }

  void Forward(Step& step, ValueId source, ValueId receiver) const {
    if (!IsTracked(receiver)) return;
    step.definitions.push_back({receiver});
    if (IsTracked(source)) step.definitions.back().sources.push_back(source);
  }

  Step Reading(const Expr& expr, size_t first, size_t end) const {
    Step step{&expr};
    for (size_t i = first; i < end; ++i) {
      if (IsTracked(expr.operands[i])) step.operands.push_back({expr.operands[i], i});
    }
    return step;
  }

  Step Forwarding(ExprId id) const {
    const Expr& expr = function_[id];
    Step step = Reading(expr, 0, expr.operands.size());
    ForEachForward(function_, id, [&](size_t operand, ValueId receiver) {
      Forward(step, expr.operands[operand], receiver);
    });
    return step;
  }

  // Returns the nodes from which control goes back to the body's owner.
  Nodes AddBody(BodyId id, size_t predecessor) {
    const Body& body = function_[id];
    Nodes exits;
    absl::flat_hash_map<BlockId, Nodes> arriving = {{body.entry(), {predecessor}}};
    absl::flat_hash_map<BlockId, size_t> starts;
    starts.reserve(body.blocks.size());
    for (const BlockId block : ReversePostOrder(function_, id)) {
      size_t node = starts[block] = AddNode(arriving[block]);
      arriving.erase(block);
      for (const ExprId at : buffers_.ExecutionOrder(function_, block)) {
        const Expr& expr = function_[at];
        if (!expr.successors.empty()) {
          Append(node, Reading(expr, 0, expr.FirstArgument(0)));
          for (size_t i = 0; i < expr.successors.size(); ++i) {
            const size_t edge = AddEdge(expr, i, node);
            const BlockId target = expr.successors[i].block;
            starts.contains(target) ? Connect({edge}, starts[target])
                                    : arriving[target].push_back(edge);
          }
          break;
        }
        if (Has(expr.op, kTerminator)) {
          Append(node, Forwarding(at));
          return_count_ += expr.op == Op::kReturn ? 1 : 0;
          if (expr.op != Op::kReturn) exits.push_back(node);
          break;
        }
        node = AddStatement(at, node);
      }
      if (body.kind == BodyKind::kUngraph && body.owner) {
        AddNetworkResult(function_[body.owner], node);
        exits.push_back(node);
      }
    }
    return exits;
  }

  size_t AddEdge(const Expr& branch, size_t successor, size_t from) {
    const ValueSpan sources = branch.Arguments(successor);
    const Values& receivers = function_[branch.successors[successor].block].arguments;
    const size_t first = branch.FirstArgument(successor);
    Step step = Reading(branch, first, first + sources.size());
    for (size_t i = 0; i < std::min(sources.size(), receivers.size()); ++i) {
      Forward(step, sources[i], receivers[i]);
    }
    const size_t edge = AddNode({from});
    Append(edge, std::move(step));
    return edge;
  }

  // An ungraph has no `yield`; it gives a new tensor to whatever one would reach.
  void AddNetworkResult(const Expr& owner, size_t node) {
    Step step;
    if (owner.op != Op::kWhile) Define(step, owner.results);
    if (owner.op == Op::kWhile || owner.op == Op::kFor) {
      Define(step, CarriedArguments(function_, owner.bodies.front()));
    }
    Append(node, std::move(step));
  }

  // Returns the node in which the next statement stands.
  size_t AddStatement(ExprId id, size_t node) {
    const Expr& expr = function_[id];
    const bool is_control = Has(expr.op, kControl) && expr.op != Op::kCall;
    if (is_control) Append(node, Forwarding(id));
    if (!expr.bodies.empty() && expr.op != Op::kInvalid) {
      const size_t node_count = flow_.nodes.size();
      const size_t events = step_count_ + return_count_;
      const size_t after = AddOwnedBodies(expr, node);
      if (events != step_count_ + return_count_) {
        node = after;
      } else {  // Each node costs time for every value that is live across it.
        flow_.nodes.resize(node_count);
        flow_.nodes[node].successors.clear();
      }
    }
    if (!is_control) AddOperation(expr, node);
    return node;
  }

  size_t AddOwnedBodies(const Expr& expr, size_t before) {
    if (expr.op == Op::kIf || expr.op == Op::kRegion) {
      Nodes exits;
      if (expr.op == Op::kIf && expr.bodies.size() == 1) exits.push_back(before);
      for (const BodyId body : expr.bodies) {
        std::ranges::copy(AddBody(body, before), std::back_inserter(exits));
      }
      return AddNode(exits);
    }
    const size_t head = AddNode({before});
    if (expr.op == Op::kWhile) {
      const size_t tested = AddNode(AddBody(expr.bodies.front(), head));
      Connect(AddBody(expr.bodies.back(), tested), head);
      return AddNode({tested});
    }
    // Each trip makes a `for`'s counter, or all of a per-element body's arguments, anew.
    const BodyId body = expr.bodies.front();
    const ValueSpan arguments = function_[function_[body].entry()].arguments;
    const size_t carried = expr.op == Op::kFor ? CarriedArguments(function_, body).size() : 0;
    Step trip;
    Define(trip, arguments.first(arguments.size() - carried));
    Append(head, std::move(trip));
    Connect(AddBody(body, head), head);
    return AddNode({head});
  }

  void AddOperation(const Expr& expr, size_t node) {
    Step step = Reading(expr, 0, expr.op == Op::kDim ? 0 : expr.operands.size());
    if (!step.operands.empty()) {
      const std::vector<size_t> consumed = ConsumedOperands(module_, expr);
      for (BufferFlow::Operand& operand : step.operands) {
        operand.consumed = std::ranges::binary_search(consumed, operand.position);
      }
    }
    Define(step, expr.results);
    // A call may hand back its operands, or one buffer as several results.
    std::vector<Step> twins;
    for (BufferFlow::Definition& result : step.definitions) {
      for (const ValueId source : buffers_.SourcesOf(result.value)) {
        if (expr.op != Op::kCall || !IsTracked(source)) continue;
        if (function_.definition(source) != &expr) {
          result.sources.push_back(source);
        } else {
          twins.push_back(
              {&expr, {{result.value, 0}, {source, 0}}, {{result.value, {result.value, source}}}});
        }
      }
    }
    Append(node, std::move(step));
    for (Step& twin : twins) Append(node, std::move(twin));
  }

  const Module& module_;
  const Buffers& buffers_;
  const Fusion& function_;
  BufferFlow flow_;
  size_t step_count_ = 0;
  size_t return_count_ = 0;
};

}  // namespace

BufferFlow BufferFlow::Of(const Module& module, const Buffers& buffers, const Fusion& function) {
  return BufferFlowBuilder(module, buffers, function).Build();
}

}  // namespace kiln::core
