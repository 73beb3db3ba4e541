#include "client/sim/ptx/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kiln::sim {
namespace {

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '$'; }

size_t EndOfName(absl::string_view text, size_t from) {
  while (from < text.size() && IsNameCharacter(text[from])) ++from;
  return from;
}

size_t EndOfNumber(absl::string_view text) {
  size_t end = EndOfName(text, 0);
  if (text.substr(end, 1) == ".") end = EndOfName(text, end + 1);
  const bool decimal = text.find_first_not_of("0123456789.") == end - 1;
  const absl::string_view sign = text.substr(end, 1);
  if (decimal && absl::ascii_tolower(text[end - 1]) == 'e' && (sign == "+" || sign == "-")) {
    end = EndOfName(text, end + 1);
  }
  return end;
}

}  // namespace

void Lexer::SkipSpaceAndComments() {
  while (!rest_.empty()) {
    size_t length = 1;
    if (rest_[0] == '/' && absl::StartsWith(rest_, "//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_[0] == '/' && absl::StartsWith(rest_, "/*")) {
      const size_t end = rest_.find("*/", 2);
      if (end == absl::string_view::npos) return Fail("a comment never ends");
      length = end + 2;
      next_.line += std::count(rest_.begin(), rest_.begin() + length, '\n');
    } else if (rest_[0] == '\n') {
      ++next_.line;
    } else if (!absl::ascii_isspace(rest_[0])) {
      return;
    }
    rest_.remove_prefix(length);
  }
}

void Lexer::Scan() {
  SkipSpaceAndComments();
  size_t length = 1;
  if (rest_.empty()) {
    next_.kind = Token::Kind::kEnd;
    length = 0;
  } else if (absl::ascii_isdigit(rest_[0])) {
    next_.kind = Token::Kind::kNumber;
    length = EndOfNumber(rest_);
  } else if (rest_[0] == '.') {
    next_.kind = Token::Kind::kDirective;
    length = EndOfName(rest_, 1);
    while (rest_.substr(length, 2) == "::") length = EndOfName(rest_, length + 2);
  } else if (rest_[0] == '%' || IsNameCharacter(rest_[0])) {
    next_.kind = Token::Kind::kName;
    length = EndOfName(rest_, 1);
  } else if (rest_[0] == '"') {
    next_.kind = Token::Kind::kString;
    const size_t end = rest_.find('"', 1);
    if (end == absl::string_view::npos) return Fail("a string never ends");
    length = end + 1;
  } else {
    next_.kind = Token::Kind::kPunctuation;
  }
  next_.text = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

Token Lexer::Take() {
  const Token token = next_;
  taken_line_ = token.line;
  Scan();
  return token;
}

bool Lexer::TakeIf(absl::string_view text) {
  if (next_.text != text) return false;
  Take();
  return true;
}

void Lexer::Expect(absl::string_view text) {
  if (!TakeIf(text)) FailExpected(absl::StrCat("'", text, "'"));
}

absl::string_view Lexer::ExpectName() {
  if (!At(Token::Kind::kName)) FailExpected("a name");
  return Take().text;
}

uint64_t Lexer::ExpectInteger() {
  absl::string_view digits = absl::StripSuffix(next_.text, "U");
  int base = 10;
  if (absl::ConsumePrefix(&digits, "0x") || absl::ConsumePrefix(&digits, "0X")) {
    base = 16;
  } else if (absl::ConsumePrefix(&digits, "0b") || absl::ConsumePrefix(&digits, "0B")) {
    base = 2;
  } else if (absl::StartsWith(digits, "0")) {
    base = 8;
  }
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) FailExpected("an integer");
  Take();
  return value;
}

void Lexer::Fail(absl::string_view message) {
  status_.Update(absl::InvalidArgumentError(absl::StrCat("PTX line ", taken_line_, ": ", message)));
  rest_ = {};
  next_.kind = Token::Kind::kEnd;
  next_.text = {};
}

void Lexer::FailExpected(absl::string_view what) {
  taken_line_ = next_.line;
  Fail(done() ? absl::StrCat("expected ", what, " before the end")
              : absl::StrCat("expected ", what, ", not '", next_.text, "'"));
}

}  // namespace kiln::sim
