#include "core/passes/rewrites/blocks.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/ir/buffers.h"
#include "core/ir/builder.h"
#include "core/ir/walk.h"

namespace kiln::core {
namespace {

// Applies `rewrite` to each CFG that is still there when its turn comes.
bool ForEachCfg(Fusion& fusion, bool (*rewrite)(Fusion&, BodyId)) {
  bool changed = false;
  for (const BodyId body : fusion.All<Body>()) {
    if (fusion.Owns(body) && fusion[body].kind == BodyKind::kCfg) changed |= rewrite(fusion, body);
  }
  return changed;
}

bool RemoveUnreachableOf(Fusion& fusion, BodyId body) {
  const std::vector<BlockId> order = ReversePostOrder(fusion, body);
  if (order.size() == fusion[body].blocks.size()) return false;
  const absl::flat_hash_set<BlockId> reached(order.begin(), order.end());
  std::vector<BlockId> unreachable = fusion[body].blocks;
  std::erase_if(unreachable, [&](BlockId block) { return reached.contains(block); });
  fusion.EraseBlocks(unreachable);
  return true;
}

// Leaves the block that `block` branches to empty.
void AbsorbSuccessor(Fusion& fusion, BlockId block) {
  const ExprId branch = fusion[block].last;
  const BlockId next = fusion[branch].successors[0].block;
  for (size_t i = 0; i < fusion[next].arguments.size(); ++i) {
    Replace(fusion, fusion[next].arguments[i], fusion[branch].operands[i]);
  }
  fusion.RemoveExpr(branch);
  while (const ExprId expr = fusion[next].first) fusion.MoveExpr(expr, {block});
}

bool SpliceBlocksOf(Fusion& fusion, BodyId body) {
  const bool removed = RemoveUnreachableOf(fusion, body);
  const absl::flat_hash_map<BlockId, size_t> edges = CountEdges(fusion, body);
  std::vector<BlockId> kept;
  std::vector<BlockId> emptied;
  // From the head of each chain, so that no statement moves twice.
  for (const BlockId block : ReversePostOrder(fusion, body)) {
    if (!fusion[block].last) {
      emptied.push_back(block);
      continue;
    }
    kept.push_back(block);
    for (const Expr* last = TerminatorOf(fusion, block);
         last->op == Op::kBr && edges.at(last->successors[0].block) == 1;
         last = TerminatorOf(fusion, block)) {
      AbsorbSuccessor(fusion, block);
    }
  }
  fusion.EraseBlocks(emptied);
  const bool is_single = kept.size() == 1;
  const bool reordered = kept != fusion[body].blocks;
  fusion.SetBlocks(body, std::move(kept));
  if (is_single) fusion.SetBodyKind(body, BodyKind::kBlock);
  return removed || !emptied.empty() || reordered || is_single;
}

}  // namespace

bool OrderGraphs(Module& module) {
  std::optional<Buffers> buffers;
  for (Fusion* function : module.functions()) {
    for (const BodyId body : function->All<Body>()) {
      if ((*function)[body].kind != BodyKind::kDigraph) continue;
      if (!buffers) buffers.emplace(module);
      const BlockId block = (*function)[body].entry();
      for (const ExprId expr : buffers->ExecutionOrder(*function, block))
        function->MoveExpr(expr, {block});
      function->SetBodyKind(body, BodyKind::kBlock);
    }
  }
  return buffers.has_value();
}

bool RemoveUnreachableBlocks(Fusion& fusion) { return ForEachCfg(fusion, RemoveUnreachableOf); }

bool SpliceBlocks(Fusion& fusion) { return ForEachCfg(fusion, SpliceBlocksOf); }

absl::flat_hash_map<BlockId, size_t> CountEdges(const Fusion& fusion, BodyId body) {
  absl::flat_hash_map<BlockId, size_t> edges;
  for (const BlockId block : fusion[body].blocks) {
    for (const Successor& next : TerminatorOf(fusion, block)->successors) ++edges[next.block];
  }
  return edges;
}

}  // namespace kiln::core
