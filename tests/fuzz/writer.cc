#include "tests/fuzz/writer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace kiln::core::fuzz {
namespace {

constexpr int64_t kMostElements = 2048;
constexpr int64_t kMostElementsOverAllRuns = 8192;

std::string ReturnMarker(size_t position) { return absl::StrCat("<return ", position, ">"); }

}  // namespace

Writer::Writer(Program& program, SymbolValues symbols)
    : program_(program), symbols_(std::move(symbols)) {
  for (const auto& [name, value] : symbols_) extents_.push_back(Extent::Symbol(name));
  extents_.emplace_back(random().OneOf({1, 2, 3, 4, 5, 8}));
  extents_.emplace_back(random().OneOf({2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 33, 64}));
  if (random().Percent(15)) extents_.emplace_back(random().OneOf({100, 128, 256, 257, 384, 520}));
  if (random().Percent(5)) extents_.emplace_back(0);
}

int64_t Writer::ValueOf(const Extent& extent) const {
  return core::ValueOf(extent, symbols_).value();
}

int64_t Writer::SizeOf(const Shape& shape) const {
  int64_t size = 1;
  for (const Extent& extent : shape) size *= std::max<int64_t>(ValueOf(extent), 1);
  return size;
}

bool Writer::Affords(const Shape& shape) const {
  return SizeOf(shape) <=
         std::clamp<int64_t>(kMostElementsOverAllRuns / scope_.runs, 64, kMostElements);
}

Dtype Writer::AnyDtype(DtypeClass dtypes) const {
  for (int attempt = 0;; ++attempt) {
    const Dtype dtype =
        attempt < 3 && random().Percent(85)
            ? random().OneOf(program_.dtypes)
            : static_cast<Dtype>(random().Between(1, static_cast<int>(Dtype::kF64)));
    if (Contains(dtypes, dtype)) return dtype;
  }
}

Extent Writer::AnyExtent() { return random().OneOf(extents_); }

Shape Writer::AnyShape(size_t least_rank) {
  if (scope_.in_kernel) return {};
  Shape shape;
  for (size_t rank = std::max<size_t>(least_rank, random().OneOf({0, 1, 1, 1, 2, 2, 2, 3, 4}));
       shape.size() < rank;) {
    shape.push_back(AnyExtent());
    if (!Affords(shape)) shape.back() = random().Between(1, 3);
    if (!Affords(shape)) shape.back() = 1;
  }
  random().Shuffle(shape);
  return shape;
}

std::string Writer::NewName(absl::string_view prefix) {
  return absl::StrCat(prefix, program_.names++);
}

Var Writer::Define(Type type, std::string name) {
  return scope_.values.emplace_back(
      Var{name.empty() ? NewName("%v") : std::move(name), std::move(type), scope_.values.size()});
}

std::string Writer::Names(const Vars& values) {
  return absl::StrJoin(values, ", ", [&](std::string* text, const Var& value) {
    if (value.id < scope_.values.size()) scope_.values[value.id].used = true;
    text->append(value.name);
  });
}

std::string Writer::Call(absl::string_view op, const Vars& operands, absl::string_view attributes) {
  return absl::StrCat(op, "(", Names(operands), operands.empty() || attributes.empty() ? "" : ", ",
                      attributes, ")");
}

Var Writer::Emit(absl::string_view op, const Vars& operands, absl::string_view attributes,
                 Type type) {
  type.ssi = false;
  return EmitOwner(Call(op, operands, attributes), {{std::move(type), /*owned=*/true}})[0];
}

Var Writer::Apply(Op op, const Vars& operands) {
  Type type{Has(op, kComparison) ? Dtype::kBool : operands.back().type.dtype};
  for (const Var& operand : operands) {
    if (!operand.type.is_scalar()) type.shape = operand.type.shape;
  }
  return Emit(Name(op), operands, "", std::move(type));
}

Vars Writer::EmitOwner(const std::string& call, const Slots& slots, const std::string& bodies) {
  Vars results = Receive(slots);
  std::string line = call;
  if (!results.empty()) {
    const auto name = [](std::string* text, const Var& value) { text->append(value.name); };
    const auto type = [](std::string* text, const Var& v) { text->append(v.type.ToString()); };
    line = absl::StrCat(absl::StrJoin(results, ", ", name), " = ", call, " : ",
                        absl::StrJoin(results, ", ", type));
  }
  Line(bodies.empty() ? line : absl::StrCat(line, " ", bodies));
  return results;
}

bool Writer::IsReadable(const Var& value) const {
  return value.id >= scope_.first_visible && !value.dead && !value.inexact;
}

// Prefers what is new and unread, so that little of a program is dead.
std::optional<Var> Writer::Find(Filter accepts) {
  Vars found;
  for (const Var& value : scope_.values) {
    if (IsReadable(value) && accepts(value)) found.push_back(value);
  }
  if (found.empty()) return std::nullopt;
  const auto unread = std::ranges::find(found.rbegin(), found.rend(), false, &Var::used);
  if (unread != found.rend() && random().Percent(65)) return *unread;
  return random().OneOf(found);
}

bool Writer::CanConsume(const Var& value) const {
  const Var& now = scope_.values[value.id];
  return now.owned && !now.dead && value.id >= scope_.first_consumable &&
         !scope_.frozen_versions.contains(now.version_of);
}

Var Writer::Consume(const Var& value) {
  const Var taken = CanConsume(value) ? value : Apply(Op::kCopy, {value});
  scope_.values[taken.id].dead = true;
  return taken;
}

Var Writer::Share(const Var& value) {
  const Var shared = value.version_of == 0 ? value : Apply(Op::kCopy, {value});
  scope_.values[shared.id].owned = false;
  return shared;
}

Var Writer::EmitInPlace(absl::string_view op, Vars operands, absl::string_view attributes,
                        const std::string& body) {
  operands[0] = Consume(operands[0]);
  const Slot result{operands[0].type.Plain(), /*owned=*/true, operands[0].version_of};
  return EmitOwner(Call(op, operands, attributes), {result}, body)[0];
}

Slots Writer::AnySlots(int most) {
  Slots slots;
  for (int64_t count = random().Between(1, most); count > 0; --count) {
    const Var value = Any();
    Slot slot{value.type, !scope_.in_kernel && random().Percent(40), 0, value};
    slot.type.ssi = random().Percent(IsFloat(value.type.dtype) ? 10 : 35);
    if (value.version_of != 0 && CanConsume(value) &&
        std::ranges::count(slots, value.version_of, &Slot::version_of) == 0) {
      slot.owned = true;
      slot.version_of = value.version_of;
    }
    slots.push_back(std::move(slot));
  }
  return slots;
}

Vars Writer::Give(const Slots& slots) {
  Vars given;
  for (const Slot& slot : slots) {
    if (slot.version_of != 0) {
      given.push_back(*std::ranges::find_if(scope_.values, [&](const Var& value) {
        return value.version_of == slot.version_of && !value.dead;
      }));
      scope_.values[given.back().id].dead = true;
      continue;
    }
    const bool has_preferred = slot.preferred && IsReadable(scope_.values[slot.preferred->id]);
    Var value = has_preferred ? *slot.preferred : Obtain(slot.type);
    if (slot.owned && value.version_of != 0) value = Apply(Op::kCopy, {value});
    given.push_back(slot.owned ? Consume(value) : Share(value));
  }
  return given;
}

Vars Writer::Receive(const Slots& slots) {
  Vars received;
  for (const Slot& slot : slots) {
    for (Var& value : scope_.values) {
      value.dead |= slot.version_of != 0 && value.version_of == slot.version_of;
    }
    Var& value = scope_.values[Define(slot.type).id];
    value.owned = slot.owned;
    value.version_of = slot.version_of;
    received.push_back(value);
  }
  return received;
}

Scope Writer::Fork(absl::FunctionRef<void()> write) {
  Scope outer = scope_;
  ++scope_.depth;
  write();
  return std::exchange(scope_, std::move(outer));
}

void Writer::Absorb(const Scope& fork) {
  for (Var& value : scope_.values) {
    const Var& forked = fork.values[value.id];
    value.owned &= forked.owned;
    value.dead |= forked.dead;
    value.used |= forked.used;
  }
}

std::vector<std::string> Writer::Capture(absl::FunctionRef<void()> write) {
  std::vector<std::string> outer = std::exchange(statements_, {});
  write();
  return std::exchange(statements_, std::move(outer));
}

std::string Writer::Braces(BodyKind kind, absl::FunctionRef<void()> write,
                           std::function<void()> leave) {
  scope_.in_cfg = kind == BodyKind::kCfg;
  scope_.may_return &= !IsGraph(kind);
  scope_.leave = leave;
  std::vector<std::string> statements = Capture([&] {
    write();
    leave();
  });
  if (kind == BodyKind::kDigraph) {
    const std::string terminator = std::move(statements.back());
    statements.pop_back();
    random().Shuffle(statements);
    statements.push_back(terminator);
  }
  std::string text = kind == BodyKind::kBlock ? "{" : absl::StrCat(Name(kind), " {");
  for (const std::string& statement : statements) {
    absl::StrAppend(&text, statement[0] == '^' ? "\n" : "\n  ",
                    absl::StrReplaceAll(statement, {{"\n", "\n  "}}));
  }
  return text + "\n}";
}

void Writer::DeferReturn() {
  Line(ReturnMarker(returns_.size()));
  returns_.push_back(scope_);
}

std::string Writer::FillReturns(std::string text, const Slots& results) {
  for (size_t i = 0; i < returns_.size(); ++i) {
    scope_ = returns_[i];
    const size_t marker = text.find(ReturnMarker(i));
    const size_t line = text.rfind('\n', marker);
    const std::vector<std::string> statements =
        Capture([&] { Line("return " + Names(Give(results))); });
    text.replace(marker, ReturnMarker(i).size(),
                 absl::StrJoin(statements, text.substr(line, marker - line)));
  }
  return text;
}

std::string Declare(const Vars& values) {
  const auto declare = [](std::string* text, const Var& value) {
    absl::StrAppend(text, value.name, ": ", value.type.ToString());
  };
  return values.empty() ? "" : absl::StrCat("(", absl::StrJoin(values, ", ", declare), ")");
}

std::string List(const Integers& integers) {
  return absl::StrCat("[", absl::StrJoin(integers, ", "), "]");
}

}  // namespace kiln::core::fuzz
