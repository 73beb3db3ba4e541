#include "client/sim/ptx/declaration.h"

#include <bit>
#include <optional>

#include "absl/strings/str_cat.h"
#include "client/sim/ptx/operand.h"

namespace kiln::sim {
namespace {

constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 31;
constexpr uint64_t kMaxAlignment = 1 << 16;

void ParseInitializer(Lexer& lexer, Declaration& declaration) {
  const bool braced = lexer.TakeIf("{");
  do {
    const std::optional<uint64_t> bits = LiteralBits(ParseLiteral(lexer), declaration.type);
    if (!bits) return lexer.Fail("an initializer has the wrong type");
    for (int i = 0; i < declaration.type.bytes(); ++i) {
      declaration.initializer.push_back(static_cast<std::byte>(*bits >> (8 * i)));
    }
  } while (braced && lexer.TakeIf(","));
  if (braced) lexer.Expect("}");
}

}  // namespace

Declaration ParseAttributes(Lexer& lexer) {
  Declaration declaration;
  std::optional<Type> type;
  uint64_t alignment = 0;
  while (lexer.At(Token::Kind::kDirective)) {
    const absl::string_view word = lexer.Take().text;
    if (word == ".align") {
      alignment = lexer.ExpectInteger();
      if (!std::has_single_bit(alignment) || alignment > kMaxAlignment) lexer.Fail("bad alignment");
    } else if (word == ".ptr") {  // What it points to changes nothing here.
      if (!lexer.TakeIf(".global")) lexer.TakeIf(".const");
      if (lexer.TakeIf(".align")) lexer.ExpectInteger();
    } else if (word == ".v2" || word == ".v4") {
      declaration.elements = word[2] - '0';
    } else if (!type && TypeNamed(word)) {
      type = TypeNamed(word);
    } else {
      lexer.Fail(absl::StrCat("unknown attribute ", word));
    }
  }
  if (!type) lexer.FailExpected("a type");
  declaration.type = type.value_or(kB32);
  declaration.bytes = declaration.type.bytes() * declaration.elements;
  declaration.alignment = alignment != 0 ? alignment : declaration.bytes;
  return declaration;
}

Declaration ParseDeclarator(Lexer& lexer, Declaration attributes) {
  Declaration declaration = std::move(attributes);
  declaration.name = lexer.ExpectName();
  while (lexer.TakeIf("[")) {
    const uint64_t extent = lexer.At(Token::Kind::kNumber) ? lexer.ExpectInteger() : 0;
    declaration.bytes *= extent;
    if (extent > kMaxVariableBytes || declaration.bytes > kMaxVariableBytes) {
      lexer.Fail(absl::StrCat(declaration.name, " is too large"));
      declaration.bytes = 0;
    }
    lexer.Expect("]");
  }
  if (lexer.TakeIf("=")) ParseInitializer(lexer, declaration);
  if (declaration.bytes == 0) declaration.bytes = declaration.initializer.size();
  if (declaration.initializer.size() > declaration.bytes) lexer.Fail("too many initializers");
  return declaration;
}

}  // namespace kiln::sim
