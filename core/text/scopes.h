#ifndef KILN_CORE_TEXT_SCOPES_H_
#define KILN_CORE_TEXT_SCOPES_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/text/token_reader.h"

namespace kiln::core {

// Turns the names in one function's text into positions. Each body is a scope. Where statements
// run in text order, a name means its latest definition in sight; in a cfg or a graph, it may also
// mean a later one. Whether a definition dominates its use is for the verifier to say.
class Scopes {
 public:
  using Resolve = std::function<void(uint32_t)>;

  explicit Scopes(const TokenReader& in) : in_(in) {}

  void Open(bool in_text_order);
  // Returns false if a branch names a label that the body lacks.
  bool Close();
  size_t depth() const { return scopes_.size(); }

  void Define(const Token& name, uint32_t position);
  // Calls `resolve` now or when a scope closes; with kUndefinedValue if there is no such value.
  void Use(const Token& name, Resolve resolve);

  // Reports the names that never resolved. After a syntax error they would be mere echoes.
  void ReportUndefined();

 private:
  struct Definition {
    Token token;
    uint32_t position;
  };
  struct PendingUse {
    Token token;
    Resolve resolve;
  };
  struct Scope {
    bool in_text_order;
    absl::flat_hash_map<absl::string_view, Definition> names;
    std::vector<PendingUse> pending;
  };

  void Lookup(PendingUse use);

  const TokenReader& in_;
  std::vector<Scope> scopes_;
  std::vector<Token> defined_;
  std::vector<Token> undefined_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_SCOPES_H_
