#ifndef KILN_CORE_TEXT_LEXER_H_
#define KILN_CORE_TEXT_LEXER_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace kiln::core {

struct Token {
  enum class Kind : uint8_t {
    kEnd,
    kWord,      // add, f32, matrix.load
    kValue,     // %x
    kFunction,  // @main
    kLabel,     // ^exit
    kInteger,
    kReal,
    kString,  // With its quotes.
    kSign,    // Punctuation, and any character that belongs nowhere.
  };

  Kind kind = Kind::kEnd;
  absl::string_view text;
  uint32_t line = 1;
  uint32_t column = 1;
  bool starts_line = false;

  // Of a value, function or label: without its sigil.
  absl::string_view name() const { return text.substr(1); }
};

// Splits `.kir` text into tokens. It skips white space, comments and byte order marks, and counts
// LF, CRLF and CR alike. A minus sign is a token of its own.
class Lexer {
 public:
  explicit Lexer(absl::string_view text) : text_(text) {}

  Token Next();

  // Goes back to just after the first character of `token`, which Next has returned.
  void ResumeInside(const Token& token);

 private:
  char Peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }
  bool SkipBlanks();
  void SkipName();
  Token::Kind ScanNumber();
  Token::Kind Scan();

  absl::string_view text_;
  size_t at_ = 0;
  uint32_t line_ = 1;
  uint32_t column_ = 1;
};

}  // namespace kiln::core

#endif  // KILN_CORE_TEXT_LEXER_H_
