#ifndef KILN_CORE_IR_MODULE_H_
#define KILN_CORE_IR_MODULE_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/fusion.h"

namespace kiln::core {

// The functions of one program. They share one container, so an id names one statement of the
// whole program.
class Module {
 public:
  explicit Module(std::shared_ptr<IrContainer> container = std::make_shared<IrContainer>())
      : container_(std::move(container)) {}

  const std::shared_ptr<IrContainer>& container() const { return container_; }

  // Its name must be new. The reference lasts until the function is removed.
  Fusion& Add(Fusion function);
  Fusion* Find(absl::string_view name) const;
  // The function that a `call` names, if there is one.
  const Fusion* Callee(const Expr& call) const { return Find(call.Get(attr::kCallee)); }

  // In the order they were added.
  std::vector<Fusion*> functions();
  std::vector<const Fusion*> functions() const;

  // What must stay callable, whatever passes do to the calls between functions.
  const std::vector<std::string>& entry_points() const { return entry_points_; }
  void SetEntryPoints(std::vector<std::string> names) { entry_points_ = std::move(names); }
  // The functions that no other calls.
  std::vector<std::string> UncalledFunctions() const;

  // The functions that `roots` reach, each after those it calls unless a cycle prevents that.
  std::vector<Fusion*> CalleesFirst(const std::vector<std::string>& roots) const;
  std::vector<Fusion*> CalleesFirst() const;

  // Removes the functions that no entry point reaches. Returns whether there were any.
  bool RemoveUnreachable();

 private:
  std::shared_ptr<IrContainer> container_;
  std::vector<std::unique_ptr<Fusion>> functions_;
  absl::flat_hash_map<std::string, Fusion*> by_name_;
  std::vector<std::string> entry_points_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_IR_MODULE_H_
