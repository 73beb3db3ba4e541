#include "core/text/load.h"

#include <google/protobuf/arena.h>

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/support/limits.h"
#include "core/support/spelling.h"
#include "core/text/parser.h"
#include "core/wire/codec.h"

namespace kiln::core {
namespace {

Location WholeFile(absl::string_view path) { return {std::make_shared<const std::string>(path)}; }

std::optional<Module> Deserialize(const std::string& bytes, absl::string_view path,
                                  Diagnostics& diagnostics) {
  google::protobuf::Arena arena;
  v1::Module& message = *google::protobuf::Arena::CreateMessage<v1::Module>(&arena);
  if (message.ParseFromString(bytes)) return Decode(message, {.path = path}, diagnostics);
  diagnostics.Error(Code::kMalformedModule, WholeFile(path),
                    "this is not a serialized kiln.v1.Module, or it is cut short");
  return std::nullopt;
}

}  // namespace

std::optional<Module> Load(const v1::Program& program, Diagnostics& diagnostics) {
  switch (program.form_case()) {
    case v1::Program::kText:
      return Parse(program.text(), program.path(), diagnostics);
    case v1::Program::kModule:
      return Decode(program.module(), {.path = program.path()}, diagnostics);
    case v1::Program::kSerializedModule:
      return Deserialize(program.serialized_module(), program.path(), diagnostics);
    case v1::Program::FORM_NOT_SET:
      break;
  }
  diagnostics.Error(Code::kEmptyProgram, WholeFile(program.path()), "the request has no program");
  return std::nullopt;
}

bool SelectEntryPoints(Module& module, std::span<const std::string> names, absl::string_view path,
                       Diagnostics& diagnostics) {
  if (names.empty()) return true;
  const absl::flat_hash_set<absl::string_view> wanted(names.begin(), names.end());
  std::vector<std::string> all;
  std::vector<std::string> selected;
  for (const Fusion* function : module.functions()) {
    all.push_back(function->name());
    if (wanted.contains(function->name())) selected.push_back(function->name());
  }
  if (selected.size() == wanted.size()) {
    module.SetEntryPoints(std::move(selected));
    return true;
  }
  for (const std::string& name : names) {
    if (module.Find(name) != nullptr || diagnostics.error_count() > kMaxErrors) continue;
    diagnostics.Error(
        Code::kUnknownEntryPoint, WholeFile(path),
        absl::StrCat("the program has no function ", Quote(name), DidYouMean(name, all, "@")));
  }
  return false;
}

}  // namespace kiln::core
