#include <algorithm>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/effects.h"
#include "core/ir/walk.h"
#include "core/passes/rewrites/rewrites.h"
#include "core/passes/rewrites/same_statement.h"

namespace kiln::core {
namespace {

// The types of a block's arguments, its statements, and where it goes.
using BlockKey = std::tuple<std::vector<Type>, std::vector<StatementKey>, std::vector<BlockId>>;

Values DefinedIn(const Fusion& fusion, BlockId block) {
  Values values = fusion[block].arguments;
  for (ExprId at = fusion[block].first; at; at = fusion[at].next) {
    values.insert(values.end(), fusion[at].results.begin(), fusion[at].results.end());
  }
  return values;
}

// Empty if the block must keep its identity. A failure names its own statement, so that counts.
std::optional<BlockKey> KeyOf(const Fusion& fusion, BlockId block) {
  if (HasLiveSsi(fusion, block)) return std::nullopt;
  absl::flat_hash_map<ValueId, size_t> positions;
  for (const ValueId value : DefinedIn(fusion, block)) {
    const auto is_outside = [&](const Use& use) { return fusion[use.expr].block != block; };
    if (std::ranges::any_of(fusion[value].uses, is_outside)) return std::nullopt;
    positions.emplace(value, positions.size());
  }
  BlockKey key;
  auto& [arguments, statements, successors] = key;
  for (const ValueId argument : fusion[block].arguments) arguments.push_back(fusion.type(argument));
  for (ExprId at = fusion[block].first; at; at = fusion[at].next) {
    const Expr& expr = fusion[at];
    if (!expr.bodies.empty() || HasSideEffect(fusion, expr)) return std::nullopt;
    StatementKey::Operands operands;
    for (const ValueId operand : expr.operands) {
      const auto own = positions.find(operand);
      operands.push_back(own == positions.end() ? OperandKey::Of(fusion, operand)
                                                : OperandKey{.bits = own->second});
    }
    statements.emplace_back(fusion, expr, std::move(operands));
    for (const Successor& next : expr.successors) successors.push_back(next.block);
  }
  return key;
}

// `kept` now runs on the paths of `dropped` too.
void JoinFacts(Fusion& fusion, BlockId kept, BlockId dropped) {
  const Values ours = DefinedIn(fusion, kept);
  const Values theirs = DefinedIn(fusion, dropped);
  for (size_t i = 0; i < ours.size(); ++i)
    fusion.SetFacts(ours[i], fusion.facts(ours[i]).Join(fusion.facts(theirs[i])));
}

bool MergeBlocksOf(Fusion& fusion, BodyId body) {
  absl::flat_hash_map<BlockKey, BlockId> firsts;
  absl::flat_hash_map<BlockId, BlockId> merged;
  const auto redirect = [&](BlockId block) {
    const ExprId last = fusion[block].last;
    auto successors = fusion[last].successors;
    bool moved = false;
    for (Successor& next : successors) {
      const auto found = merged.find(next.block);
      if (found == merged.end()) continue;
      next.block = found->second;
      moved = true;
    }
    if (moved) fusion.SetOperands(last, fusion[last].operands, successors);
  };
  // Successors first, so that two equal chains merge in one go.
  const std::vector<BlockId> order = ReversePostOrder(fusion, body);
  for (const BlockId block : order | std::views::drop(1) | std::views::reverse) {
    redirect(block);
    std::optional<BlockKey> key = KeyOf(fusion, block);
    if (!key) continue;
    const auto [first, is_new] = firsts.try_emplace(*std::move(key), block);
    if (is_new) continue;
    JoinFacts(fusion, first->second, block);
    merged[block] = first->second;
  }
  for (const BlockId block : order) redirect(block);
  return !merged.empty();
}

// Decides the `if`, for FoldDecidedBranches to open.
bool MergeArms(Fusion& fusion, ExprId id) {
  const Expr& expr = fusion[id];
  const auto is_block = [&](BodyId body) { return fusion[body].kind == BodyKind::kBlock; };
  if (expr.bodies.size() != 2 || !std::ranges::all_of(expr.bodies, is_block)) return false;
  const BlockId first = fusion[expr.bodies[0]].entry();
  const BlockId second = fusion[expr.bodies[1]].entry();
  const std::optional<BlockKey> key = KeyOf(fusion, first);
  if (!key || key != KeyOf(fusion, second)) return false;
  JoinFacts(fusion, first, second);
  fusion.SetOperand(id, 0, fusion.True());
  return true;
}

}  // namespace

bool MergeIdenticalBlocks(Fusion& fusion) {
  bool changed = false;
  for (const BodyId id : fusion.All<Body>()) {
    const Body& body = fusion[id];
    if (body.blocks.size() > 2) changed |= MergeBlocksOf(fusion, id);
    if (body.owner && fusion[body.owner].op == Op::kIf && id == fusion[body.owner].bodies[0]) {
      changed |= MergeArms(fusion, body.owner);
    }
  }
  return changed;
}

}  // namespace kiln::core
