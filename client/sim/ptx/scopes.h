#ifndef KILN_CLIENT_SIM_PTX_SCOPES_H_
#define KILN_CLIENT_SIM_PTX_SCOPES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/sim/program.h"
#include "client/sim/ptx/lexer.h"
#include "client/sim/ptx/operand.h"

namespace kiln::sim {

// What names mean inside nested braces, and which slots they have. A closed scope's slots serve the
// next one, so that a hundred pasted copies of a function need the registers of one.
class Scopes {
 public:
  // Starts with the module's scope. Errors go to `lexer`.
  Scopes(Lexer& lexer, Program& program);

  void Open();
  // Points the branches in `code` at this scope's labels.
  void Close(std::vector<Instruction>& code);

  // What is allocated next shares no slot with anything before it.
  void StartFunction() { next_slot_ = program_.slot_count; }
  Slot Allocate(uint64_t count);

  void Declare(absl::string_view name, Operand meaning);
  // As in `.reg .b32 %r<count>`.
  void DeclareRange(absl::string_view prefix, uint64_t count, Type type);
  Operand Find(absl::string_view name);

  void DefineLabel(absl::string_view name, uint32_t position);
  void UseLabel(absl::string_view name, uint32_t branch_position);

 private:
  struct Scope {
    Slot first_slot = 0;
    Slot end_slot = 0;  // Past all that it and its inner scopes have used.
    std::map<absl::string_view, Operand> names;
    std::map<absl::string_view, Operand> ranges;  // `value` is the count.
    std::map<absl::string_view, uint32_t> labels;
    std::vector<std::pair<absl::string_view, uint32_t>> branches;
  };

  static std::optional<Operand> FindInRanges(const Scope& scope, absl::string_view name);

  Lexer& lexer_;
  Program& program_;
  std::vector<Scope> stack_;
  Slot next_slot_ = kFirstFreeSlot;
};

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PTX_SCOPES_H_
