#include "core/text/dot.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/text/printer.h"

namespace kiln::core {
namespace {

// Graphviz gives meanings to `\` and `&` even inside quotes, and refuses long strings.
std::string DotLabel(absl::string_view text) {
  constexpr size_t kLongest = 120;
  std::string label = "label=\"";
  for (const char c : text.substr(0, kLongest)) {
    if (c == '"' || c == '\\') label += '\\';
    label += c < ' ' || c > '~' ? '?' : c;
    if (c == '&') label += "amp;";
  }
  return absl::StrCat(label, text.size() > kLongest ? "..." : "", "\"");
}

std::string DotName(ValueId value) { return absl::StrCat("v", value.index()); }
std::string DotName(ExprId expr) { return absl::StrCat("s", expr.index()); }
std::string DotName(BlockId block) { return absl::StrCat("b", block.index()); }

class DotPrinter {
 public:
  explicit DotPrinter(const Fusion& function) : function_(function) {}

  // Edges come last, since one inside a frame would pull both its ends in.
  std::string Run() && {
    DrawBody(function_.body(), "@" + function_.name(), "  ");
    return nodes_ + edges_;
  }

 private:
  void DrawBody(BodyId id, absl::string_view owner, const std::string& indent) {
    const Body& body = function_[id];
    const std::string policy =
        body.policy.empty() ? "" : absl::StrCat("(policy=", body.policy, ")");
    absl::StrAppend(&nodes_, indent, "subgraph cluster_body", id.index(), " {\n", indent, "  ",
                    DotLabel(absl::StrCat(owner, " ", Name(body.kind), policy)), "; style=solid\n");
    for (const BlockId block : body.blocks) {
      if (body.kind != BodyKind::kCfg) {
        DrawBlock(block, indent + "  ");
        continue;
      }
      absl::StrAppend(&nodes_, indent, "  subgraph cluster_", DotName(block), " {\n", indent,
                      "    label=\"\"; style=dashed\n");
      DrawBlock(block, indent + "    ");
      absl::StrAppend(&nodes_, indent, "  }\n");
    }
    absl::StrAppend(&nodes_, indent, "}\n");
  }

  // A block's own node is where control enters it.
  void DrawBlock(BlockId id, const std::string& indent) {
    const Block& block = function_[id];
    const Body& body = function_[block.body];
    if (id != body.entry()) {
      DrawNode(indent, DotName(id), DotLabel("^" + block.label) + ", shape=plaintext");
    } else if (body.owner) {
      DrawNode(indent, DotName(id), "shape=point");
      DrawEdge(DotName(body.owner), DotName(id), "style=dotted");
    }
    for (const ValueId argument : block.arguments) {
      const std::string text =
          absl::StrCat(function_.Describe(argument), ": ", function_.type(argument).ToString());
      DrawNode(indent, DotName(argument), DotLabel(text) + ", shape=ellipse");
      if (id != function_.entry()) DrawEdge(DotName(id), DotName(argument), "style=dotted");
    }
    for (const ExprId expr : function_.Exprs(id)) DrawStatement(expr, indent);
  }

  void DrawStatement(ExprId id, const std::string& indent) {
    const Expr& expr = function_[id];
    DrawNode(indent, DotName(id), DotLabel(Print(function_, expr)));
    for (const ValueId operand : expr.operands) {
      const Value& value = function_[operand];
      if (value.literal) continue;
      DrawEdge(value.definition ? DotName(value.definition) : DotName(operand), DotName(id),
               expr.op == Op::kNode ? "dir=none" : "");
    }
    for (size_t i = 0; i < expr.successors.size(); ++i) {
      const std::string when =
          expr.op == Op::kCondBr ? ", " + DotLabel(i == 0 ? "true" : "false") : "";
      DrawEdge(DotName(id), DotName(expr.successors[i].block), "style=bold" + when);
    }
    for (const BodyId body : expr.bodies) {
      const absl::string_view second = expr.op == Op::kWhile ? "do" : "else";
      DrawBody(body, body == expr.bodies.front() ? Name(expr.op) : second, indent);
    }
  }

  void DrawNode(absl::string_view indent, absl::string_view name, absl::string_view style) {
    absl::StrAppend(&nodes_, indent, name, " [", style, "]\n");
  }

  void DrawEdge(absl::string_view from, absl::string_view to, absl::string_view style) {
    absl::StrAppend(&edges_, "  ", from, " -> ", to,
                    style.empty() ? "" : absl::StrCat(" [", style, "]"), "\n");
  }

  const Fusion& function_;
  std::string nodes_;
  std::string edges_;
};

}  // namespace

std::string PrintDot(std::span<const Fusion* const> functions) {
  std::string text =
      "digraph kiln {\n  fontname=monospace\n  node [shape=box, fontname=monospace]\n";
  for (const Fusion* function : functions) text += DotPrinter(*function).Run();
  return text + "}\n";
}

}  // namespace kiln::core
