#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/ir/network.h"
#include "core/ir/walk.h"
#include "core/network/policies.h"
#include "core/support/spelling.h"
#include "core/verify/verifiers.h"

namespace kiln::core {
namespace {

class BodyChecker {
 public:
  BodyChecker(const Fusion& function, Diagnostics& diagnostics)
      : function_(function), diagnostics_(diagnostics) {}

  void Run() { CheckBody(function_.body(), {Op::kReturn}); }

 private:
  // How control may leave a body.
  struct Exits {
    Op usual;                    // kInvalid if the body's owner was reported as wrong.
    std::string no_return = {};  // What keeps a `return` from leaving the function, if anything.
  };

  void CheckBody(BodyId id, const Exits& exits) {
    const Body& body = function_[id];
    const bool is_cfg = body.kind == BodyKind::kCfg;
    // A branch is what makes the labels a mistake, so one report does for both.
    const bool needs_cfg = !is_cfg && body.blocks.size() > 1;
    if (needs_cfg) {
      diagnostics_.Error(
          Code::kBadBody, function_[body.blocks[1]].location.Or(LocationOf(body)),
          absl::StrFormat("this %s body has several blocks; write `cfg {`", Name(body.kind)));
    }
    if (body.kind == BodyKind::kUngraph) {
      CheckUngraph(id, exits);
    } else {
      if (!body.policy.empty()) {
        diagnostics_.Error(Code::kBadBody, LocationOf(body), "only an ungraph takes a policy");
      }
      for (const BlockId block : body.blocks) CheckBlock(block, exits, is_cfg || needs_cfg);
      if (body.kind == BodyKind::kDigraph) CheckAcyclic(body.entry());
    }
    for (const BlockId block : body.blocks) {
      for (ExprId at = function_[block].first; at; at = function_[at].next) {
        const Expr& owner = function_[at];
        for (const BodyId owned : owner.bodies) CheckBody(owned, ExitsFor(owner, owned, exits));
      }
    }
  }

  Exits ExitsFor(const Expr& owner, BodyId body, const Exits& outer) const {
    if (owner.op == Op::kInvalid) return {Op::kInvalid};
    const bool is_test = owner.op == Op::kWhile && body == owner.bodies.front();
    Exits exits{is_test ? Op::kCondition : Op::kYield, outer.no_return};
    if (Has(owner.op, kPerElementBody)) {
      exits.no_return = absl::StrCat("the body of a ", Name(owner.op));
    } else if (IsGraph(function_[body].kind)) {
      exits.no_return = "a graph that a statement owns";
    }
    return exits;
  }

  const Location& LocationOf(const Body& body) const {
    return body.location.Or(body.owner ? function_[body.owner].location
                                       : function_.signature().location);
  }

  void CheckBlock(BlockId id, const Exits& exits, bool may_branch) {
    const Block& block = function_[id];
    for (ExprId at = block.first; at; at = function_[at].next) {
      const Expr& expr = function_[at];
      if (expr.op == Op::kEdge || expr.op == Op::kNode) {
        diagnostics_.Error(Code::kBadBody, expr.location,
                           absl::StrCat(Name(expr.op), " can only stand in an ungraph"));
      }
      if (!Has(expr.op, kTerminator)) continue;
      if (!expr.next) return CheckTerminator(expr, exits, may_branch);
      diagnostics_
          .Error(Code::kBadTerminator, expr.location,
                 absl::StrCat(Name(expr.op), " ends a block, so it must be the last statement"))
          .AddNote(function_[expr.next].location, "this follows it");
      return;
    }
    // A statement that was reported as wrong may have been meant as the terminator.
    if (exits.usual == Op::kInvalid || (block.last && function_[block.last].op == Op::kInvalid)) {
      return;
    }
    const Location& at = block.last ? function_[block.last].location : block.location;
    diagnostics_.Error(Code::kBadTerminator, at.Or(LocationOf(function_[block.body])),
                       absl::StrFormat("the block must end in %s%s", Name(exits.usual),
                                       may_branch ? " or a branch" : ""));
  }

  void CheckTerminator(const Expr& expr, const Exits& exits, bool may_branch) {
    const auto fail = [&](std::string message) {
      diagnostics_.Error(Code::kBadTerminator, expr.location, std::move(message));
    };
    if (!expr.successors.empty()) {
      const Body& body = function_[function_[expr.block].body];
      if (!may_branch) return fail(absl::StrCat(Name(expr.op), " needs a cfg; write `cfg {`"));
      for (const Successor& successor : expr.successors) {
        if (successor.block == body.entry()) return fail("a branch cannot go to the entry block");
        if (&function_[function_[successor.block].body] != &body) {
          return fail("a branch cannot leave its body");
        }
      }
    } else if (expr.op == Op::kReturn) {
      if (!exits.no_return.empty()) fail(absl::StrCat("return cannot leave ", exits.no_return));
    } else if (expr.op != exits.usual && exits.usual != Op::kInvalid) {
      fail(absl::StrFormat("this body ends in %s, not %s", Name(exits.usual), Name(expr.op)));
    }
  }

  void CheckAcyclic(BlockId block) {
    constexpr size_t kMostNotes = 8;
    for (const std::vector<ExprId>& cycle : DependencyOrder(function_, block).cycles) {
      const auto name_of = [&](size_t i) {
        return function_.Describe(function_[cycle[i % cycle.size()]].results.front());
      };
      Diagnostic& error =
          diagnostics_.Error(Code::kGraphCycle, function_[cycle.front()].location,
                             absl::StrCat(name_of(0), " depends on itself",
                                          cycle.size() > 1 ? " through " + name_of(1) : ""));
      for (size_t i = 1; i < std::min(cycle.size(), kMostNotes); ++i) {
        error.AddNote(function_[cycle[i]].location,
                      absl::StrCat(name_of(i), " reads ", name_of(i + 1)));
      }
    }
  }

  void CheckUngraph(BodyId id, const Exits& exits) {
    const Body& body = function_[id];
    if (exits.usual == Op::kCondition) {
      diagnostics_.Error(Code::kBadBody, LocationOf(body),
                         "the test of a while must end in condition, so it cannot be an ungraph");
      return;
    }
    CheckPolicy(body);
    for (const ExprId at : function_.Exprs(body.entry())) {
      const Expr& expr = function_[at];
      if (expr.op == Op::kEdge || expr.op == Op::kNode || expr.op == Op::kInvalid) continue;
      const bool is_terminator = Has(expr.op, kTerminator);
      diagnostics_.Error(
          is_terminator ? Code::kBadTerminator : Code::kBadBody, expr.location,
          is_terminator ? "an ungraph has no terminator; its result is the tensor on its open edges"
                        : absl::StrCat("an ungraph holds only edge and node, not ", Name(expr.op)));
    }
    const std::optional<Network> network = Network::Of(function_, id, &diagnostics_);
    // The type rule of a body's owner checks what it gives.
    if (network && !body.owner) CheckFunctionResult(network->result, LocationOf(body));
  }

  void CheckPolicy(const Body& body) {
    if (body.policy.empty()) {
      diagnostics_.Error(Code::kNoDefaultWalker, LocationOf(body),
                         "an ungraph has no order of its own; name a policy, as in "
                         "`ungraph(policy=contract)`");
    } else if (!PolicyRegistry::Global().Find(body.policy)) {
      diagnostics_.Error(Code::kUnknownPolicy, LocationOf(body),
                         absl::StrCat("there is no policy ", Quote(body.policy),
                                      DidYouMean(body.policy, PolicyRegistry::Global().Names())));
    }
  }

  void CheckFunctionResult(const Type& given, const Location& location) {
    const std::vector<Type>& results = function_.signature().results;
    if (results.size() != 1) {
      diagnostics_.Error(Code::kArityMismatch, location,
                         absl::StrFormat("@%s has %s, but a network gives one", function_.name(),
                                         Plural(results.size(), "result")));
      return;
    }
    const Type& wanted = results.front();
    const auto same = [&](const Extent& a, const Extent& b) {
      return a.is_unknown() || b.is_unknown() || function_.axioms().Equal(a, b);
    };
    const bool same_dtype = wanted.dtype == given.dtype;
    if (!wanted.is_set() || (same_dtype && std::ranges::equal(wanted.shape, given.shape, same))) {
      return;
    }
    diagnostics_.Error(same_dtype ? Code::kShapeMismatch : Code::kTypeMismatch, location,
                       absl::StrFormat("@%s returns %s, but the network gives %s", function_.name(),
                                       wanted.ToString(), given.ToString()));
  }

  const Fusion& function_;
  Diagnostics& diagnostics_;
};

}  // namespace

void VerifyBodiesWellFormed(const Module& module, Diagnostics& diagnostics) {
  for (const Fusion* function : module.functions()) BodyChecker(*function, diagnostics).Run();
}

}  // namespace kiln::core
