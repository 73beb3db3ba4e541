#include "client/sim/ptx/operand.h"

#include <bit>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/sim/ops/float_format.h"

namespace kiln::sim {

std::optional<Type> TypeNamed(absl::string_view name) {
  using enum Type::Kind;
  static constexpr std::pair<absl::string_view, Type> kTypes[] = {
      {".f32", kF32},
      {".b32", kB32},
      {".s32", kS32},
      {".u32", {kUnsigned, 32}},
      {".f64", kF64},
      {".b64", kB64},
      {".s64", {kSigned, 64}},
      {".u64", {kUnsigned, 64}},
      {".pred", kPred},
      {".b16", {kBits, 16}},
      {".s16", {kSigned, 16}},
      {".u16", {kUnsigned, 16}},
      {".b8", {kBits, 8}},
      {".s8", {kSigned, 8}},
      {".u8", {kUnsigned, 8}},
      {".f16", {kFloat, 16}},
      {".f16x2", {kFloat, 16, 2}},
      {".bf16", {kBfloat, 16}},
      {".bf16x2", {kBfloat, 16, 2}},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

Operand ParseLiteral(Lexer& lexer) {
  const bool negative = lexer.TakeIf("-");
  const absl::string_view text = lexer.peek().text;
  const char prefix = text.size() > 2 && text[0] == '0' ? absl::ascii_tolower(text[1]) : '\0';
  Operand literal;
  if (prefix == 'f' || prefix == 'd') {
    literal.kind = prefix == 'f' ? Operand::Kind::kSingle : Operand::Kind::kDouble;
    const char* end = std::from_chars(text.begin() + 2, text.end(), literal.value, 16).ptr;
    if (end != text.end() || text.size() != (prefix == 'f' ? 10 : 18)) {
      lexer.FailExpected("a number");
    }
  } else if (prefix != 'x' && text.find_first_of(".eE") != absl::string_view::npos) {
    double value = 0;
    if (!absl::SimpleAtod(text, &value)) lexer.FailExpected("a number");
    literal = {.kind = Operand::Kind::kDouble, .value = std::bit_cast<uint64_t>(value)};
  } else {
    const uint64_t value = lexer.ExpectInteger();
    return {.value = negative ? -value : value};
  }
  lexer.Take();
  if (negative) literal.value ^= (literal.kind == Operand::Kind::kSingle ? kF32 : kF64).sign_bit();
  return literal;
}

std::optional<uint64_t> LiteralBits(const Operand& literal, Type type) {
  if (literal.kind == Operand::Kind::kInteger) {
    if (type.is_float()) return std::nullopt;
    return type == kPred ? literal.value != 0 : literal.value;
  }
  const Type written = literal.kind == Operand::Kind::kSingle ? kF32 : kF64;
  if (type == written || type == Type{Type::Kind::kBits, written.bits}) return literal.value;
  if (type != kF32 && type != kF64) return std::nullopt;
  return EncodeFloat(DecodeFloat(literal.value, written), type);
}

}  // namespace kiln::sim
