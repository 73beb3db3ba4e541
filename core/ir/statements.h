// What an IrContainer stores. Only a Fusion creates, changes or removes any of it.

#ifndef KILN_CORE_IR_STATEMENTS_H_
#define KILN_CORE_IR_STATEMENTS_H_

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/ir/attributes.h"
#include "core/ir/literal.h"
#include "core/ir/op.h"
#include "core/ir/type.h"
#include "core/support/diagnostics.h"

namespace kiln::core {

// Names a T within one container. Ids grow in insertion order and are never reused.
template <typename T>
class Id {
 public:
  Id() = default;
  explicit Id(uint32_t index) : index_(index) {}

  uint32_t index() const { return index_; }
  explicit operator bool() const { return index_ != kNone; }

  friend std::strong_ordering operator<=>(Id, Id) = default;

  template <typename H>
  friend H AbslHashValue(H state, Id id) {
    return H::combine(std::move(state), id.index_);
  }

 private:
  static constexpr uint32_t kNone = ~uint32_t{0};

  uint32_t index_ = kNone;
};

struct Value;
struct Expr;
struct Block;
struct Body;
using ValueId = Id<Value>;
using ExprId = Id<Expr>;
using BlockId = Id<Block>;
using BodyId = Id<Body>;

using Values = absl::InlinedVector<ValueId, 4>;
using ValueSpan = std::span<const ValueId>;

struct Use {
  ExprId expr;
  uint32_t operand = 0;

  friend bool operator==(const Use&, const Use&) = default;
};

// A statement's result, a block's argument, or a literal.
struct Value {
  std::string name;  // Chosen by the frontend; may be empty, and need not be unique.
  Type type;
  Location location;
  std::optional<Literal> literal;
  ExprId definition;
  BlockId argument_of;
  uint32_t number = 0;    // From the Fusion's counter. It names a value that has no name.
  std::vector<Use> uses;  // In no particular order.
};

struct Successor {
  BlockId block;
  uint32_t argument_count = 0;
};

struct Expr {
  Op op = Op::kInvalid;
  Values operands = {};  // A branch's own, then the arguments for each successor in turn.
  Attributes attributes = {};
  Values results = {};
  absl::InlinedVector<BodyId, 2> bodies = {};
  absl::InlinedVector<Successor, 2> successors = {};
  Location location = {};
  std::vector<Location> operand_locations = {};  // Empty, or one for each operand.

  // Kept by the Fusion.
  BlockId block = {};
  ExprId previous = {};
  ExprId next = {};
  absl::InlinedVector<uint32_t, 4> use_positions = {};  // Of each operand, in that value's uses.

  ValueId result() const {
    KILN_CHECK(results.size() == 1);
    return results.front();
  }

  template <typename T>
  const T* Find(AttributeKey<T> key) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name == key.name) return std::get_if<T>(&attribute.value);
    }
    return nullptr;
  }

  template <typename T>
  const T& Get(AttributeKey<T> key) const {
    const T* value = Find(key);
    KILN_CHECK(value != nullptr);
    return *value;
  }

  const Location& OperandLocation(size_t operand) const {
    return operand < operand_locations.size() ? operand_locations[operand].Or(location) : location;
  }

  // The position in `operands` of a successor's first argument.
  size_t FirstArgument(size_t successor) const {
    size_t first = operands.size();
    for (size_t i = successor; i < successors.size(); ++i) first -= successors[i].argument_count;
    return first;
  }

  ValueSpan Arguments(size_t successor) const {
    return ValueSpan(operands).subspan(FirstArgument(successor),
                                       successors[successor].argument_count);
  }
};

struct Block {
  std::string label;
  Location location;
  Values arguments;
  BodyId body;
  ExprId first;
  ExprId last;
};

// In the order of kiln.v1.BodyKind.
enum class BodyKind : uint8_t { kBlock, kCfg, kDigraph, kUngraph };

inline constexpr absl::string_view kBodyKindNames[] = {"block", "cfg", "digraph", "ungraph"};
inline absl::string_view Name(BodyKind kind) { return kBodyKindNames[static_cast<int>(kind)]; }
inline bool IsGraph(BodyKind kind) { return kind >= BodyKind::kDigraph; }

struct Body {
  BodyKind kind = BodyKind::kBlock;
  std::string policy;
  Location location;
  std::vector<BlockId> blocks;  // The entry first.
  ExprId owner;                 // None for a function's own body.

  BlockId entry() const { return blocks.front(); }
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_STATEMENTS_H_
