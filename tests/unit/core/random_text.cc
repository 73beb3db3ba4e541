#include "tests/unit/core/random_text.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/ir/op.h"

namespace kiln::core {
namespace {

// Every value that is passed around has this type. Its symbols are also words of the language.
constexpr absl::string_view kVector = "f32[inf + 1]";
constexpr absl::string_view kParameters = "%first: f32[inf + 1], %inf: i64, %ssi: i64, %loc: i64";

class Dice {
 public:
  explicit Dice(std::mt19937& random) : random_(random) {}

 protected:
  using Names = std::vector<std::string>;

  size_t Below(size_t limit) { return random_() % limit; }
  std::string Pick(const Names& choices) { return choices[Below(choices.size())]; }
  void Shuffle(Names& names) { std::ranges::shuffle(names, random_); }

 private:
  std::mt19937& random_;
};

class ProgramWriter : Dice {
 public:
  using Dice::Dice;

  std::string Program() {
    std::string text;
    for (size_t count = 1 + Below(3); functions_.size() < count;) {
      const std::string name = Name("@");
      absl::StrAppend(&text, "func ", name, "(", Pick({"", "unaligned "}), kParameters, ") -> ",
                      kVector, Pick({"", " assume(loc % 4 == 0, ssi != 2 * inf)"}), Place());
      absl::StrAppend(&text, Body({"%first"}, "return", 0), "\n");
      functions_.push_back(name);
    }
    return text;
  }

 private:
  std::string Name(absl::string_view sigil) {
    std::string name = absl::StrCat(sigil, Pick({"0", "1", "007", "1e5", "_", ".", "x", "x.1",
                                                 "func", "cfg", "bb0", "return"}));
    while (!names_.insert(name).second) name += Pick({".1", "0", "_"});
    return name;
  }

  std::string Place() {
    if (Below(4) != 0) return "";
    const std::string file = Pick({"m.py", R"(C:\\a \"b\"\n)", "модель/层.py", "// ) {"});
    return absl::StrCat(" loc(\"", file, "\":", Pick({"1:0", "4294967295:4294967295", "12:7"}),
                        ")");
  }

  std::string SomeExtent(int depth) {
    if (depth == 0) return Pick({"inf", "ssi", "loc", "1", "3", "8"});
    const std::string left = SomeExtent(depth - 1);
    const std::string sign = Pick({" + ", "*", " / ", " % ", "%"});
    return absl::StrCat("(", left, sign, "(1 + ", SomeExtent(Below(depth)), "))");
  }

  std::string Real() {
    const uint64_t high = Below(1UL << 32);
    const auto any = std::bit_cast<double>(high << 32 | Below(1UL << 32));
    return Pick({"-0.0", "5e-324", "1.7976931348623157e308", "-inf", "nan", "0.1", ".5", "1E+22",
                 "-9223372036854775808", "18446744073709551615", "18446744073709551616",
                 absl::StrFormat("%.17g", std::isnan(any) ? 0 : any)});
  }

  // A statement whose result nothing uses.
  std::string Source() {
    const std::string value =
        Pick({"-9223372036854775808) : i64[", "18446744073709551615) : u64[", "true) : bool[",
              "-128) : i8[", Real() + ") : f64[", "[]) : bf16[0, "});
    const std::string extent = SomeExtent(static_cast<int>(Below(3)));
    return absl::StrCat(Name("%"), " = constant(value=", value, extent, "]\n");
  }

  // Adds its result to `values`.
  std::string Statement(Names& values, int depth) {
    const std::string operand = Pick(values);
    const std::string result = Name("%");
    const std::string argument = Name("%");
    const std::string takes =
        absl::StrCat("(", argument, ": ", Below(2) ? "ssi<f32[?]>" : kVector, ")");
    const auto body = [&](absl::string_view exit = "yield") {
      return Body({argument}, exit, depth + 1);
    };
    std::string text;
    switch (Below(depth < 3 ? 8 : 3)) {
      case 0:
        text = absl::StrCat("add(", operand, ", ", Real(), ")", Place());
        break;
      case 1:
        text = absl::StrCat("mul(", operand, ", ", Pick(values), ") : ", kVector);
        break;
      case 2:
        text = depth == 0 && !functions_.empty()
                   ? absl::StrCat("call(", Pick(functions_), ", ", operand, ", %inf, %ssi, %loc)")
                   : absl::StrCat("reverse(", operand, ", axes=[])");
        break;
      case 3:
      case 4:
        text = absl::StrCat("region(", operand, ")", Place(), takes);
        text += body();
        break;
      case 5:
        text = absl::StrCat("if(false, ", operand, ") ", takes, body(), " else ", takes);
        text += body();
        break;
      case 6:
        text =
            absl::StrCat("for(9, -9, -1, ", operand, ") (", Name("%"), ": i64, ", takes.substr(1));
        text += body();
        break;
      default:
        text = absl::StrCat("while(", operand, ") ", takes, body("condition"), " do ", takes);
        text += body();
    }
    values.push_back(result);
    return absl::StrCat(result, " = ", text, "\n");
  }

  Names Statements(Names& values, int depth) {
    Names lines = {Source()};
    for (size_t count = Below(3); count > 0; --count) lines.push_back(Statement(values, depth));
    return lines;
  }

  std::string Exit(absl::string_view exit, const Names& values) {
    if (exit != "condition") return absl::StrCat(exit, " ", values.back(), Place(), "\n");
    const std::string flag = Name("%");
    return absl::StrCat(flag, " = constant(value=true) : bool\ncondition ", flag, ", ",
                        values.back(), "\n");
  }

  std::string Body(Names values, absl::string_view exit, int depth) {
    const size_t kind = Below(exit == "condition" ? 3 : 4);
    if (kind == 3) {
      const std::string edge = Name("%");
      return absl::StrCat(" ungraph(policy=contract) {\n", edge, " = edge(open=0)\nnode(",
                          values[0], ", ", edge, ")", Place(), "\n}");
    }
    Names lines = Statements(values, depth);
    if (kind == 2) Shuffle(lines);
    std::string text = absl::StrJoin(lines, "");
    if (kind != 1)
      return absl::StrCat(kind == 2 ? " digraph" : "", " {\n", text, Exit(exit, values), "}");

    // The exit comes first in the text, and uses a value of the loop.
    const Names made = {Name("^"), Name("^"), Name("%"), Name("%")};
    absl::StrAppend(&text, "br ", made[0], "(", values.back(), ")\n");
    values.push_back(made[2]);
    const std::string loop = absl::StrJoin(Statements(values, depth), "");
    return absl::StrCat(" cfg {\n", text, made[1], ":\n", Exit(exit, values), made[0], "(", made[2],
                        ": ", kVector, "):\n", loop, made[3],
                        " = constant(value=false) : bool\ncond_br ", made[3], ", ", made[0], "(",
                        values.back(), "), ", made[1], "\n}");
  }

  std::set<std::string> names_;
  Names functions_;
};

class StatementWriter : Dice {
 public:
  using Dice::Dice;

  std::string Function() {
    // Terminators stand in bodies; and of the ops that share one type rule, a few will do.
    Op op = Op::kReturn;
    while (Has(op, kTerminator) || (Has(op, kElementwise) && Below(8) != 0)) {
      op = *ParseOp(OpNames()[Below(OpNames().size())]);
    }
    const OpInfo& info = Info(op);
    std::string text = "func @f(%x: f32[n], inout %y: f32[4]) -> f32[4] {\n";
    std::string inside = op == Op::kCall ? "@f, " : "";
    for (size_t i = 0, count = Count(info.operands); i < count; ++i) {
      const bool is_index = info.IsIndex(i) && Below(8) != 0;
      const std::string type = is_index ? "i64" + (Below(3) != 0 ? "" : SomeShape()) : SomeType();
      absl::StrAppend(&text, "%", i, " = constant(value=1) : ", type, "\n");
      absl::StrAppend(&inside, Below(8) != 0 ? absl::StrCat("%", i) : Pick({"1", "%x", "%y"}),
                      ", ");
    }
    for (const AttributeSpec& spec : info.attributes) {
      if (spec.required || Below(2) != 0)
        absl::StrAppend(&inside, spec.name, "=", ValueFor(spec), ", ");
    }
    const size_t results = Count(info.results);
    int next = 0;
    absl::StrAppend(&text, List(results, [&] { return absl::StrCat("%r", next++); }),
                    results != 0 ? " = " : "", Name(op), "(", inside, ")");
    if (results != 0 && (Has(op, kNeedsType) || Below(3) == 0)) {
      absl::StrAppend(&text, " : ", List(results, [&] { return SomeType(); }));
    }
    for (size_t count = Count(info.bodies); count > 0; --count) text += SomeBody();
    return text + "\nreturn %y }";
  }

 private:
  size_t Count(Arity arity) {
    return arity.least + Below(std::min<size_t>(arity.most - arity.least, 2) + 1);
  }

  static std::string List(size_t count, absl::FunctionRef<std::string()> item) {
    Names items(count);
    std::ranges::generate(items, item);
    return absl::StrJoin(items, ", ");
  }

  std::string SomeShape() {
    const auto extent = [&] { return Pick({"?", "?", "?", "4", "4", "2", "1", "0", "n"}); };
    return "[" + List(Below(4) != 0 ? rank_ : Below(4), extent) + "]";
  }

  std::string SomeType() { return (Below(8) != 0 ? "f32" : Pick({"bool", "i64"})) + SomeShape(); }

  std::string ValueFor(const AttributeSpec& spec) {
    const auto number = [&] {
      return Pick({"0", "0", "0", "1", "1", "2", "2", "-1", "9223372036854775807"});
    };
    switch (spec.kind) {
      case AttributeKind::kInteger:
      case AttributeKind::kExtent:
        return number();
      case AttributeKind::kDtype:
        return Pick({"bool", "i32", "f64"});
      case AttributeKind::kWord:
        return std::string(spec.choices[Below(spec.choices.size())]);
      default:
        return "[" + List(Below(2) != 0 ? rank_ : Below(3), number) + "]";
    }
  }

  std::string SomeBody() {
    int next = 0;
    const std::string arguments = List(1 + Below(2), [&] {
      return absl::StrCat("%a", next++, ": ", Pick({"f32", "i64", SomeType()}));
    });
    return absl::StrCat(
        " (", arguments, ") ",
        Pick({"{ yield %a0 }", "{ yield }", "{ return %y }", "{}", "digraph { yield %a0 }",
              "{ %c = constant(value=true) : bool  condition %c, %a0 }",
              "{ %b = store(%a0, 0)  yield %b }", "ungraph(policy=contract) { node(%a0) }",
              "ungraph(policy=contract) { %e = edge(open=0)  node(%a0, %e) }"}));
  }

  size_t rank_ = Below(3);
};

}  // namespace

std::string RandomProgramText(std::mt19937& random) { return ProgramWriter(random).Program(); }

std::string RandomStatementText(std::mt19937& random) { return StatementWriter(random).Function(); }

}  // namespace kiln::core
