#ifndef KILN_CORE_IR_BUILDER_H_
#define KILN_CORE_IR_BUILDER_H_

#include <string>
#include <utility>

#include "core/ir/module.h"

namespace kiln::core {

// Where a branch goes, and what it passes.
struct Jump {
  BlockId block;
  Values arguments = {};
};

// Adds typed statements at one place. A statement that breaks its type rule is a broken invariant.
class Builder {
 public:
  // `module` is needed only for calls.
  Builder(Fusion& fusion, InsertionPoint where, Location location = {},
          const Module* module = nullptr)
      : fusion_(fusion), module_(module), where_(where), location_(std::move(location)) {}

  // Builds in front of `expr`, with its location.
  static Builder Before(Fusion& fusion, ExprId expr, const Module* module = nullptr) {
    return Builder(fusion, {fusion[expr].block, expr}, fusion[expr].location, module);
  }

  Fusion& fusion() const { return fusion_; }
  const InsertionPoint& where() const { return where_; }
  void MoveTo(InsertionPoint where) { where_ = where; }
  void SetLocation(Location location) { location_ = std::move(location); }

  // A statement with one result. `type` is needed where the operands do not determine it.
  ValueId Emit(Op op, Values operands, Attributes attributes = {}, Type type = {});
  // Any statement, as it is given.
  ExprId Add(Expr expr);

  ValueId Constant(Type type, Element element);
  // `value` itself if it already has that dtype or shape.
  ValueId Cast(ValueId value, Dtype to);
  ValueId Reshape(ValueId value, Shape to);
  // A literal is no operand for a terminator, or for a statement whose other operands are literals.
  ValueId Materialize(ValueId id);

  ExprId Branch(const Jump& to);
  ExprId Branch(ValueId condition, const Jump& if_true, const Jump& if_false);

 private:
  Fusion& fusion_;
  const Module* module_;
  InsertionPoint where_;
  Location location_;
};

// Makes the users of `old` use `replacement`, which takes over its name if it has none.
void Replace(Fusion& fusion, ValueId old, ValueId replacement);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_BUILDER_H_
