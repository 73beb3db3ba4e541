#include "core/wire/references.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "core/support/limits.h"
#include "core/support/spelling.h"
#include "core/wire/codec.h"

namespace kiln::core {
namespace {

class ReferenceChecker {
 public:
  ReferenceChecker(const v1::Function& function, bool from_parser)
      : in_(function),
        from_parser_(from_parser),
        at_(&function.location()),
        definitions_(function.values_size()),
        depths_(function.bodies_size()) {}

  std::vector<ReferenceFault> Run() && {
    if (in_.name().empty()) Fault("has no name");
    CheckName(in_.name());
    for (int i = 0; i < in_.extents_size(); ++i) CheckExtent(in_.extents(i), i);
    for (const v1::Value& value : in_.values()) {
      CheckName(value.name());
      if (value.has_type()) CheckType(value.type());
    }
    for (const v1::Parameter& parameter : in_.parameters()) {
      if (!v1::Access_IsValid(parameter.access())) Fault("has a parameter with an unknown access");
      Define(parameter.value(), /*needs_type=*/true);
    }
    for (const v1::Type& type : in_.result_types()) CheckType(type);
    for (const v1::Fact& fact : in_.assumptions()) {
      CheckPosition(fact.left(), in_.extents_size(), "extent");
      CheckPosition(fact.right(), in_.extents_size(), "extent");
      if (fact.comparison() == 0 || !v1::Comparison_IsValid(fact.comparison())) {
        Fault("has an assumption without a known comparison");
      }
    }

    if (in_.bodies().empty()) Fault("has no body");
    for (int i = 0; i < in_.bodies_size(); ++i) CheckBody(in_.bodies(i), i);
    at_ = &in_.location();
    for (size_t i = 0; i < definitions_.size(); ++i) {
      if (definitions_[i] != 1) Fault("defines value %d %s", i, Plural(definitions_[i], "time"));
    }
    return std::move(faults_);
  }

 private:
  template <typename... Args>
  void Fault(const absl::FormatSpec<Args...>& format, const Args&... args) {
    Report(Code::kMalformedModule,
           absl::StrFormat("function %s %s", Quote(in_.name()), absl::StrFormat(format, args...)));
  }

  void Report(Code code, std::string message) {
    if (faults_.size() < kMaxErrors) faults_.push_back({code, at_, std::move(message)});
  }

  bool CheckPosition(uint32_t position, size_t size, absl::string_view noun) {
    if (position >= size) Fault("refers to %s %d, but has only %d", noun, position, size);
    return position < size;
  }

  void CheckName(absl::string_view name) {
    const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    if (!std::ranges::all_of(name, allowed)) {
      Fault("has the name %s; names have only letters, digits, '_' and '.'", Quote(name));
    }
  }

  void CheckExtent(const v1::Extent& extent, size_t position) {
    if (extent.kind_case() == v1::Extent::KIND_NOT_SET) Fault("leaves extent %d empty", position);
    if (const std::string& name = extent.symbol(); extent.has_symbol()) {
      CheckName(name);
      if (name.empty() || absl::ascii_isdigit(name[0]) || name.find('.') != std::string::npos) {
        Fault("has the symbol %s; a symbol starts with a letter or '_', and has no '.'",
              Quote(name));
      }
    }
    if (const v1::ExtentOperation& operation = extent.operation(); extent.has_operation()) {
      if (operation.op() == 0 || !v1::ExtentOperator_IsValid(operation.op())) {
        Fault("gives extent %d no known operator", position);
      }
      if (std::max(operation.left(), operation.right()) >= position) {
        Fault("builds extent %d from one that does not come before it", position);
      }
    }
  }

  void CheckDtype(v1::Dtype dtype) {
    if (dtype == 0 || !v1::Dtype_IsValid(dtype)) Fault("has the unknown dtype %d", dtype);
  }

  void CheckType(const v1::Type& type) {
    // The parser leaves out a dtype that it reported as unknown.
    if (!from_parser_) CheckDtype(type.dtype());
    if (std::cmp_greater(type.extents_size(), kMaxRank)) {
      Report(Code::kLimitExceeded,
             absl::StrFormat("a type has %d axes; the limit is %d", type.extents_size(), kMaxRank));
    }
    for (const uint32_t extent : type.extents())
      CheckPosition(extent, in_.extents_size(), "extent");
  }

  void CheckLiteral(const v1::Literal& literal) {
    if (literal.kind_case() == v1::Literal::KIND_NOT_SET) Fault("has an empty literal");
  }

  void Define(uint32_t value, bool needs_type) {
    if (!CheckPosition(value, definitions_.size(), "value")) return;
    ++definitions_[value];
    if (needs_type && !in_.values(value).has_type())
      Fault("gives argument value %d no type", value);
  }

  void CheckUse(uint32_t value) {
    if (!from_parser_ || value != kUndefinedValue)
      CheckPosition(value, definitions_.size(), "value");
  }

  void CheckBody(const v1::Body& body, size_t position) {
    at_ = body.has_location() ? &body.location() : &in_.location();
    if (!v1::BodyKind_IsValid(body.kind())) Fault("gives body %d an unknown kind", position);
    CheckName(body.policy());
    if (body.blocks().empty()) Fault("gives body %d no block", position);
    if (position == 0 && !body.blocks().empty() && !body.blocks(0).arguments().empty()) {
      Fault("lists arguments for its first block, which takes the parameters");
    }
    if (position != 0 && depths_[position] == 0)
      Fault("has no statement that owns body %d", position);
    if (depths_[position] == kMaxNesting + 1) {
      Report(Code::kLimitExceeded, absl::StrFormat("bodies nest deeper than %d", kMaxNesting));
    }
    for (const v1::Block& block : body.blocks()) {
      CheckName(block.label());
      for (const uint32_t argument : block.arguments()) Define(argument, /*needs_type=*/true);
      for (const v1::Statement& statement : block.statements()) CheckStatement(statement, position);
    }
  }

  void CheckStatement(const v1::Statement& statement, size_t parent) {
    if (statement.has_location()) at_ = &statement.location();
    CheckName(statement.callee());
    for (const v1::Operand& operand : statement.operands()) {
      if (operand.kind_case() == v1::Operand::KIND_NOT_SET) Fault("has an empty operand");
      if (operand.has_value()) CheckUse(operand.value());
      if (operand.has_literal()) CheckLiteral(operand.literal());
    }
    for (const uint32_t result : statement.results()) Define(result, /*needs_type=*/false);
    for (const v1::Successor& successor : statement.successors()) {
      CheckPosition(successor.block(), in_.bodies(parent).blocks_size(), "block");
      for (const uint32_t argument : successor.arguments()) CheckUse(argument);
    }
    for (const v1::Attribute& attribute : statement.attributes()) {
      if (attribute.has_dtype()) CheckDtype(attribute.dtype());
      if (attribute.has_literal()) CheckLiteral(attribute.literal());
      if (attribute.has_extent()) CheckPosition(attribute.extent(), in_.extents_size(), "extent");
      for (const v1::Literal& item : attribute.literals().items()) CheckLiteral(item);
      for (const uint32_t item : attribute.extents().items()) {
        CheckPosition(item, in_.extents_size(), "extent");
      }
    }
    for (const uint32_t body : statement.bodies()) {
      if (!CheckPosition(body, depths_.size(), "body")) continue;
      if (body <= parent || depths_[body] != 0) {
        Fault("must give body %d one owner, in an earlier body", body);
      } else {
        depths_[body] = depths_[parent] + 1;
      }
    }
  }

  const v1::Function& in_;
  bool from_parser_;
  const v1::Location* at_;
  std::vector<size_t> definitions_;
  std::vector<int> depths_;
  std::vector<ReferenceFault> faults_;
};

}  // namespace

std::vector<ReferenceFault> CheckReferences(const v1::Function& function, bool from_parser) {
  return ReferenceChecker(function, from_parser).Run();
}

}  // namespace kiln::core
