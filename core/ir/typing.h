#ifndef KILN_CORE_IR_TYPING_H_
#define KILN_CORE_IR_TYPING_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/ir/module.h"

namespace kiln::core {

class UsedSymbolCache;

// Something that a statement needs of the extents, and that only a run can settle.
struct Obligation {
  Fact fact;
  std::string message;  // What is wrong if it does not hold.
};

// Applies one statement's type rule. The rule sees operands that all have types, the right number
// of everything, and its required attributes.
class Typing {
 public:
  // `module` is needed only for a call. Errors are dropped if `diagnostics` is null. Without
  // `callee_symbols`, a call may take as long as reading its callee.
  Typing(const Module* module, const Fusion& fusion, const Expr& expr,
         Diagnostics* diagnostics = nullptr, UsedSymbolCache* callee_symbols = nullptr)
      : module_(module),
        fusion_(fusion),
        expr_(expr),
        diagnostics_(diagnostics),
        callee_symbols_(callee_symbols) {}

  // Checks the counts of operands, results, bodies and successors, and the attributes.
  bool CheckForm();

  // The dtype that a literal takes as this operand. kNone if nothing gives it one.
  Dtype LiteralDtype(size_t position) const;

  // Runs the rule and compares its answer with the declared types. False if it found an error, or
  // met a value that an earlier error left without a type.
  bool Run();

  // After Run: the declared types, with what they left open filled in.
  const std::vector<Type>& results() const { return results_; }
  const std::vector<Obligation>& obligations() const { return obligations_; }

  // For rules. Each check reports what it finds and returns whether all is well.

  const Module* module() const { return module_; }
  UsedSymbolCache* callee_symbols() const { return callee_symbols_; }
  // Whether anyone will read the next error.
  bool is_heard() const;
  const Fusion& fusion() const { return fusion_; }
  const Expr& expr() const { return expr_; }
  absl::string_view name() const { return Name(expr_.op); }
  const Type& operand(size_t position) const { return fusion_.type(expr_.operands[position]); }
  const Type& declared(size_t result = 0) const { return fusion_.type(expr_.results[result]); }
  // "%x is f32[4]"
  std::string Describe(ValueId value) const;
  std::string DescribeOperand(size_t position) const { return Describe(expr_.operands[position]); }

  void Give(Type type) { results_.push_back(std::move(type)); }

  bool FailAt(const Location& location, Code code, std::string message);
  template <typename... Args>
  bool Fail(Code code, const absl::FormatSpec<Args...>& format, const Args&... args) {
    return FailAt(expr_.location, code, absl::StrFormat(format, args...));
  }

  // `?` is the same as anything.
  bool Same(const Extent& a, const Extent& b) const;
  bool Same(std::span<const Extent> a, std::span<const Extent> b) const;
  // `what` needs `wanted`, and is given `value`.
  bool Expect(ValueId value, const Type& wanted, absl::string_view what, const Location& location);
  bool ExpectOperand(size_t position, const Type& wanted);
  bool ExpectSameDtype(size_t first, size_t second);
  bool ExpectIndex(size_t position, bool scalar);
  bool ExpectAxis(int64_t axis, size_t rank);
  bool ExpectDistinctAxes(const Integers& axes, size_t rank);
  bool ExpectLength(absl::string_view attribute, size_t length, size_t wanted);

  // An error if it cannot hold, and an obligation if it may not.
  bool Require(const Extent& left, Comparison comparison, const Extent& right,
               absl::string_view what, Code code = Code::kOutOfRange);

 private:
  bool CheckCount(absl::string_view verb, Arity arity, size_t count, absl::string_view noun);
  bool CheckOperands();
  void RequireDivisors(const Extent& extent);
  void Reconcile(size_t result);

  const Module* module_;
  const Fusion& fusion_;
  const Expr& expr_;
  Diagnostics* diagnostics_;
  UsedSymbolCache* callee_symbols_;
  bool failed_ = false;
  std::vector<Type> results_;
  std::vector<Obligation> obligations_;
};

// The obligations of a well-typed statement that is no call.
std::vector<Obligation> ObligationsOf(const Fusion& fusion, const Expr& expr);

// Fills each `?` of `shape` from `other`, which has the same rank. Returns whether any was filled.
bool FillUnknown(Shape& shape, std::span<const Extent> other);

// Gives every literal and result its type, and reports each statement that has none. Such a
// statement's results are left without a type, so that their users stay silent.
void InferTypes(Module& module, Diagnostics& diagnostics);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_TYPING_H_
