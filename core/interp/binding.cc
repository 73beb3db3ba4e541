#include "core/interp/binding.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ir/symbols.h"

namespace kiln::core {

absl::StatusOr<SymbolValues> BindSymbols(const Fusion& function,
                                         std::span<const Tensor* const> arguments) {
  const auto fail = [&](const auto&... parts) {
    return absl::InvalidArgumentError(absl::StrCat("@", function.name(), " ", parts...));
  };
  const Values& inputs = function.inputs();
  if (arguments.size() != inputs.size()) {
    return fail("takes ", Plural(inputs.size(), "argument"), ", but is given ", arguments.size());
  }
  SymbolValues symbols;
  const auto mismatch = [&](size_t i) {
    const Type& type = function.type(inputs[i]);
    return fail("needs ", type.Plain().ToString(), " for ", function.Describe(inputs[i]),
                WhereSymbolsAre(type.shape, symbols), ", but is given ", arguments[i]->TypeName());
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = function.type(inputs[i]);
    const Tensor& given = *arguments[i];
    if (given.dtype != type.dtype || given.shape.size() != type.rank() ||
        std::ranges::any_of(given.shape, [](int64_t extent) { return extent < 0; })) {
      return mismatch(i);
    }
    if (given.elements.size() != ElementCount(given.shape)) {
      return fail("is given ", Plural(given.elements.size(), "element"), " for ", given.TypeName());
    }
  }

  for (const auto& [name, source] : SymbolSources(function)) {
    const Tensor& given = *arguments[source.parameter];
    const int64_t value =
        source.axis ? given.shape[*source.axis] : static_cast<int64_t>(given.At(0));
    if (value < 0 && UsedSymbols(function).contains(name)) {
      return fail("uses %", name, " as an extent, but is given ", value);
    }
    symbols[name] = value;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fits = [&](const Extent& wanted, int64_t given) {
      return ValueOf(wanted, symbols) == given;
    };
    if (!std::ranges::equal(function.type(inputs[i]).shape, arguments[i]->shape, fits)) {
      return mismatch(i);
    }
  }
  for (const Fact& fact : function.axioms().facts()) {
    if (Holds(fact, symbols)) continue;
    return fail("assumes ", fact.ToString(), ", which is false",
                WhereSymbolsAre(Shape{fact.left, fact.right}, symbols));
  }
  return symbols;
}

std::string WhereSymbolsAre(std::span<const Extent> extents, const SymbolValues& symbols) {
  SymbolValues shown;
  for (const Extent& extent : extents) {
    extent.ForEachSymbol([&](const std::string& name) {
      if (const auto found = symbols.find(name); found != symbols.end()) shown.insert(*found);
    });
  }
  return shown.empty() ? "" : ", where " + absl::StrJoin(shown, ", ", absl::PairFormatter(" = "));
}

}  // namespace kiln::core
