#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/ir/buffers.h"
#include "core/ir/forwarding.h"
#include "core/support/limits.h"
#include "core/verify/buffer_flow.h"
#include "core/verify/flow_parts.h"
#include "core/verify/stale_reads.h"
#include "core/verify/verifiers.h"

namespace kiln::core {
namespace {

// The rules about parameters, none of which depends on the order of statements.
class ParameterChecker {
 public:
  ParameterChecker(const Module& module, const Buffers& buffers, const Fusion& function,
                   Diagnostics& diagnostics)
      : module_(module), buffers_(buffers), function_(function), diagnostics_(diagnostics) {}

  void Run() {
    for (const ValueId value : function_.All<Value>()) {
      for (const ValueId source : buffers_.SourcesOf(value)) receivers_[source].push_back(value);
    }
    const Origins plain = MayBeParameter(Access::kRead);
    const Origins unwritten = MayBeParameter(Access::kOut);
    for (const ExprId id : function_.All<Expr>()) {
      const Expr& expr = function_[id];
      CheckWrites(expr, plain);
      if (!unwritten.empty()) CheckReads(id, unwritten);
      if (expr.op == Op::kReturn && expr.operands.size() == function_.signature().results.size()) {
        returns_.push_back(&expr);
      } else if (expr.op == Op::kReturn) {
        has_bad_return_ = true;
      }
    }
    std::vector<bool> returned(function_.inputs().size());
    for (const Buffers::Returned& result : buffers_.ResultsOf(function_)) {
      if (result.version_of) returned[*result.version_of] = true;
    }
    for (size_t i = 0; i < returned.size(); ++i) {
      if (function_.signature().parameters[i].writable() && !returned[i]) ReportNotReturned(i);
    }
  }

 private:
  using Origins = absl::flat_hash_map<ValueId, ValueId>;

  // The values that may be a parameter with this access as it came in, and which one.
  Origins MayBeParameter(Access access) {
    Origins origins;
    for (size_t i = 0; i < function_.inputs().size(); ++i) {
      const ValueId input = function_.inputs()[i];
      if (function_.signature().parameters[i].access != access) continue;
      for (std::vector<ValueId> pending = {input}; !pending.empty();) {
        const ValueId value = pending.back();
        pending.pop_back();
        if (!function_.type(value).is_set() || !origins.emplace(value, input).second) continue;
        std::ranges::copy(receivers_[value], std::back_inserter(pending));
      }
    }
    return origins;
  }

  // "%x is" or "%y may be %x,"
  std::string Subject(ValueId value, ValueId parameter) const {
    return value == parameter ? absl::StrFormat("%s is", function_.Describe(value))
                              : absl::StrFormat("%s may be %s,", function_.Describe(value),
                                                function_.Describe(parameter));
  }

  void CheckWrites(const Expr& expr, const Origins& plain) {
    for (const size_t position : ConsumedOperands(module_, expr)) {
      const auto found = plain.find(expr.operands[position]);
      if (found == plain.end()) continue;
      diagnostics_
          .Error(
              Code::kWriteToInput, expr.OperandLocation(position),
              Subject(found->first, found->second) + " a read-only parameter, but is written here")
          .AddNote(function_[found->second].location, "mark it inout, or write to a copy");
    }
  }

  void CheckReads(ExprId id, const Origins& unwritten) {
    const Expr& expr = function_[id];
    if (expr.op == Op::kDim || expr.op == Op::kInvalid) return;
    std::vector<bool> forwarded(expr.operands.size());
    ForEachForward(function_, id, [&](size_t operand, ValueId) { forwarded[operand] = true; });
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      const auto found = unwritten.find(expr.operands[i]);
      if (found == unwritten.end() || forwarded[i] || Overwrites(module_, expr, i)) continue;
      // A loop that fills a buffer might make no trip, and that is the caller's affair.
      if (expr.op == Op::kReturn && found->first != found->second) continue;
      diagnostics_
          .Error(Code::kReadOfOut, expr.OperandLocation(i),
                 absl::StrFormat("%s an out parameter that has not been written, but is %s here",
                                 Subject(found->first, found->second),
                                 expr.op == Op::kReturn ? "returned" : "read"))
          .AddNote(function_[found->second].location, "write it first, or mark it inout");
    }
  }

  void ReportNotReturned(size_t parameter) {
    const ValueId input = function_.inputs()[parameter];
    const auto& results = buffers_.ResultsOf(function_);
    if (has_bad_return_ || !function_.type(input).is_set() ||
        diagnostics_.error_count() > kMaxErrors) {
      return;
    }
    // Blames the returns that disagree with the position at which most give it.
    std::vector<const Expr*> failing = returns_;
    size_t position = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      std::vector<const Expr*> others = returns_;
      std::erase_if(others,
                    [&](const Expr* r) { return buffers_.IsVersionOf(r->operands[i], parameter); });
      if (others.size() >= failing.size()) continue;
      failing = std::move(others);
      position = i;
    }
    const std::string message = absl::StrFormat(
        "@%s must return the last version of %s%s", function_.name(), function_.Describe(input),
        failing.size() == returns_.size()
            ? ""
            : absl::StrFormat(" as result %d, as it does elsewhere", position + 1));
    for (const Expr* leaving : failing) {
      diagnostics_.Error(Code::kInoutNotReturned, leaving->location, message)
          .AddNote(function_[input].location,
                   "it is writable, so its caller needs its new contents");
    }
    const Body& body = function_[function_.body()];
    if (body.kind == BodyKind::kUngraph) {
      diagnostics_.Error(Code::kInoutNotReturned, function_[input].location.Or(body.location),
                         message + ", but an ungraph gives a new tensor");
    }
  }

  const Module& module_;
  const Buffers& buffers_;
  const Fusion& function_;
  Diagnostics& diagnostics_;
  absl::flat_hash_map<ValueId, std::vector<ValueId>> receivers_;
  std::vector<const Expr*> returns_;
  bool has_bad_return_ = false;
};

bool WritesInPlace(const Fusion& function) {
  return std::ranges::any_of(function.signature().parameters, &Parameter::writable) ||
         std::ranges::any_of(function.All<Expr>(),
                             [&](ExprId id) { return Has(function[id].op, kInPlace); });
}

// The analyses below index operands and bodies by what the op table promises.
bool HasExpectedCounts(const Fusion& function) {
  return std::ranges::all_of(function.All<Expr>(), [&](ExprId id) {
    const Expr& expr = function[id];
    return Info(expr.op).operands.Allows(expr.FirstArgument(0)) &&
           Info(expr.op).bodies.Allows(expr.bodies.size());
  });
}

}  // namespace

void VerifyInOutUseValid(const Module& module, Diagnostics& diagnostics) {
  const std::vector<const Fusion*> functions = module.functions();
  if (std::ranges::none_of(functions, [](const Fusion* f) { return WritesInPlace(*f); }) ||
      !std::ranges::all_of(functions, [](const Fusion* f) { return HasExpectedCounts(*f); })) {
    return;
  }
  const Buffers buffers(module);
  for (const Fusion* function : functions) {
    const auto is_written = [&](ValueId value) { return buffers.IsWritten(value); };
    if (std::ranges::none_of(function->All<Value>(), is_written)) continue;
    ParameterChecker(module, buffers, *function, diagnostics).Run();
    ForEachPart(BufferFlow::Of(module, buffers, *function), buffers,
                [&](const BufferFlow& part) { ReportStaleReads(*function, part, diagnostics); });
  }
}

}  // namespace kiln::core
