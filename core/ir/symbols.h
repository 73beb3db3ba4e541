// Where symbols get their values.

#ifndef KILN_CORE_IR_SYMBOLS_H_
#define KILN_CORE_IR_SYMBOLS_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "core/ir/cloner.h"
#include "core/ir/fusion.h"

namespace kiln::core {

struct SymbolSource {
  size_t parameter = 0;
  std::optional<size_t> axis;  // If empty, the parameter's own value.
};

// Every symbol that a call of `function` can bind. An i64 parameter wins over an axis.
std::map<std::string, SymbolSource> SymbolSources(const Fusion& function);

// Visits every extent of a function's signature, types, attributes and assumptions.
void ForEachExtent(const Fusion& function,
                   absl::FunctionRef<void(const Extent&, const Location&)> visit);

std::set<std::string> UsedSymbols(const Fusion& function);

// Remembers UsedSymbols, for as long as no function gains or loses a symbol.
class UsedSymbolCache {
 public:
  const std::set<std::string>& Of(const Fusion& function) {
    const auto [entry, is_new] = used_.try_emplace(&function);
    if (is_new) entry->second = UsedSymbols(function);
    return entry->second;
  }

 private:
  std::map<const Fusion*, std::set<std::string>> used_;
};

// The extent that a rank-0 i64 value is known to equal: a constant, a `dim`, a parameter, or
// arithmetic on those.
std::optional<Extent> AsExtent(const Fusion& fusion, ValueId value);

// What the callee's symbols are in the caller's terms. One that comes from an i64 argument is left
// out if that argument is not an extent. The arguments' ranks must be right.
SymbolMap BindCall(const Fusion& caller, const Expr& call, const Fusion& callee);

}  // namespace kiln::core

#endif  // KILN_CORE_IR_SYMBOLS_H_
