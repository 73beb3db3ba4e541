// Writes the text of one function, and knows which of its values may be read or consumed.

#ifndef KILN_TESTS_FUZZ_WRITER_H_
#define KILN_TESTS_FUZZ_WRITER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "core/interp/tensor_ops.h"
#include "core/ir/statements.h"
#include "tests/fuzz/random.h"

namespace kiln::core::fuzz {

// A value of the program, or a literal.
struct Var {
  std::string name;
  Type type;
  size_t id = ~size_t{0};  // Its position in the scope, which has the flags' current state.
  bool small = false;      // Each element is NaN or an integer from -4 to 4, so sums are exact.
  bool inexact = false;    // It may only be returned.
  bool owned = true;       // No other value may name its buffer.
  bool dead = false;
  bool used = false;
  int version_of = 0;  // If not 0, it is the last version of that writable parameter, from 1.
};
using Vars = std::vector<Var>;

// A place to which control flow hands a value.
struct Slot {
  Type type;
  bool owned = false;  // The receiver may consume it.
  int version_of = 0;
  std::optional<Var> preferred = {};
};
using Slots = std::vector<Slot>;

struct Scope {
  Vars values;
  size_t first_visible = 0;
  size_t first_consumable = 0;
  std::set<int> frozen_versions;  // Those that this body could not hand back.
  bool in_cfg = false;
  bool in_kernel = false;
  bool may_return = true;
  int depth = 0;
  int64_t runs = 1;             // About how often a statement here runs.
  std::function<void()> leave;  // Ends the current block with an exit from its body.
};

// What the functions of one program share.
struct Program {
  Random random;
  int budget = 0;  // Constructs left to write.
  int names = 0;
  std::vector<Dtype> dtypes = {};  // Few, so that values often match.
  std::string text = {};
};

class Writer {
 public:
  using Filter = absl::FunctionRef<bool(const Var&)>;

  // Statements are valid when the symbols have these values. With others they may fail.
  Writer(Program& program, SymbolValues symbols);

  Program& program() const { return program_; }
  Random& random() const { return program_.random; }
  Scope& scope() { return scope_; }
  const SymbolValues& symbols() const { return symbols_; }

  // Types.

  int64_t ValueOf(const Extent& extent) const;
  // As if no axis were empty.
  int64_t SizeOf(const Shape& shape) const;
  // Whether a statement here can afford a tensor of this shape.
  bool Affords(const Shape& shape) const;
  Dtype AnyDtype(DtypeClass dtypes = DtypeClass::kAllDtypes) const;
  Extent AnyExtent();
  Shape AnyShape(size_t least_rank = 0);

  // Text.

  std::string NewName(absl::string_view prefix);
  Var Define(Type type, std::string name = "");
  void Line(std::string text) { statements_.push_back(std::move(text)); }
  // "op(%a, %b, attributes)". It marks the operands as used.
  std::string Call(absl::string_view op, const Vars& operands, absl::string_view attributes = "");
  Var Emit(absl::string_view op, const Vars& operands, absl::string_view attributes, Type type);
  // A shape-preserving op whose result has the dtype of its last operand, unless it compares.
  Var Apply(Op op, const Vars& operands);
  // A statement that gives these slots, and owns `bodies`.
  Vars EmitOwner(const std::string& call, const Slots& slots, const std::string& bodies = "");
  // "%a, %b". It marks them as used.
  std::string Names(const Vars& values);

  // Finding values. None of these consumes one.

  std::optional<Var> Find(Filter accepts);
  Var Any(DtypeClass dtypes = DtypeClass::kAllDtypes, size_t least_rank = 0);
  Var Obtain(const Type& type);
  Var Source(const Type& type);
  Var Constant(Dtype dtype, int64_t value);
  Var Cast(const Var& value, Dtype to);
  Var Refit(const Var& value, const Shape& to);
  Var Dim(const Var& value, size_t axis);
  Var Condition();
  // A float tensor whose sums do not depend on their order. Others stay as they are.
  Var Small(const Var& value);
  Var MarkSmall(const Var& value, bool small = true);

  // Buffers.

  bool CanConsume(const Var& value) const;
  // Kills `value` or, if it cannot be consumed, a copy, and returns which.
  Var Consume(const Var& value);
  // `value` or a copy, which nothing will consume from now on.
  Var Share(const Var& value);
  // An in-place op on `operands[0]`.
  Var EmitInPlace(absl::string_view op, Vars operands, absl::string_view attributes = "",
                  const std::string& body = "");

  // Control flow.

  Slots AnySlots(int most);
  Vars Give(const Slots& slots);
  Vars Receive(const Slots& slots);
  // Runs `write` on a copy of the scope, and returns that copy.
  Scope Fork(absl::FunctionRef<void()> write);
  // Takes in what happened to this scope's values in a fork.
  void Absorb(const Scope& fork);
  // Returns, in order, the statements that `write` makes.
  std::vector<std::string> Capture(absl::FunctionRef<void()> write);
  // "cfg { ... }" with the statements of `write`, and then those of `leave`.
  std::string Braces(BodyKind kind, absl::FunctionRef<void()> write, std::function<void()> leave);

  // Writes a `return` once the function's results are known.
  void DeferReturn();
  std::string FillReturns(std::string text, const Slots& results);

 private:
  bool IsReadable(const Var& value) const;

  Program& program_;
  SymbolValues symbols_;
  Shape extents_;
  Scope scope_;
  std::vector<std::string> statements_;
  std::vector<Scope> returns_;
};

Var LiteralVar(Dtype dtype, Element element);
Var IntegerLiteral(Dtype dtype, int64_t value);
// Mostly near 0, and now and then at an edge of the dtype.
Element AnyElement(Random& random, Dtype dtype);

// "(%a: f32[n], %b: i64)", or nothing for none.
std::string Declare(const Vars& values);
std::string List(const Integers& integers);

}  // namespace kiln::core::fuzz

#endif  // KILN_TESTS_FUZZ_WRITER_H_
