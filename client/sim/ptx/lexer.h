#ifndef KILN_CLIENT_SIM_PTX_LEXER_H_
#define KILN_CLIENT_SIM_PTX_LEXER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace kiln::sim {

struct Token {
  enum class Kind : uint8_t { kEnd, kName, kDirective, kNumber, kString, kPunctuation };

  Kind kind = Kind::kEnd;
  absl::string_view text;  // `ld.v2.f32` is a name and two directives.
  uint32_t line = 1;
};

// Reads PTX one token at a time, and keeps the first error. After one, the text seems to end.
class Lexer {
 public:
  explicit Lexer(absl::string_view text) : rest_(text) { Scan(); }

  const Token& peek() const { return next_; }
  bool At(Token::Kind kind) const { return next_.kind == kind; }
  bool done() const { return At(Token::Kind::kEnd); }
  // Of the token taken last.
  uint32_t line() const { return taken_line_; }

  Token Take();
  bool TakeIf(absl::string_view text);
  void Expect(absl::string_view text);
  absl::string_view ExpectName();
  uint64_t ExpectInteger();

  void Fail(absl::string_view message);
  void FailExpected(absl::string_view what);
  const absl::Status& status() const { return status_; }

 private:
  void SkipSpaceAndComments();
  void Scan();

  absl::string_view rest_;
  Token next_;
  uint32_t taken_line_ = 1;
  absl::Status status_;
};

}  // namespace kiln::sim

#endif  // KILN_CLIENT_SIM_PTX_LEXER_H_
