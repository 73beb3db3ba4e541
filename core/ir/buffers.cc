#include "core/ir/buffers.h"

#include <algorithm>
#include <ranges>

#include "core/ir/forwarding.h"
#include "core/ir/walk.h"
#include "core/support/union_find.h"

namespace kiln::core {
namespace {

// The `return` statements that give the right number of values.
std::vector<const Expr*> ReturnsOf(const Fusion& function) {
  std::vector<const Expr*> returns;
  for (const ExprId id : function.All<Expr>()) {
    const Expr& expr = function[id];
    if (expr.op == Op::kReturn && expr.operands.size() == function.signature().results.size()) {
      returns.push_back(&expr);
    }
  }
  return returns;
}

// Null unless `expr` is a call that fits its callee's signature.
const Fusion* MatchingCallee(const Module& module, const Expr& expr) {
  const Fusion* callee = expr.op == Op::kCall ? module.Callee(expr) : nullptr;
  const bool fits = callee && callee->inputs().size() == expr.operands.size() &&
                    callee->signature().results.size() == expr.results.size();
  return fits ? callee : nullptr;
}

// `values` and all that `next` leads to from them.
Values Closure(Values values, absl::FunctionRef<ValueSpan(ValueId)> next) {
  absl::flat_hash_set<ValueId> seen(values.begin(), values.end());
  for (size_t i = 0; i < values.size(); ++i) {
    std::ranges::copy_if(next(values[i]), std::back_inserter(values),
                         [&](ValueId value) { return seen.insert(value).second; });
  }
  return values;
}

}  // namespace

std::vector<size_t> ConsumedOperands(const Module& module, const Expr& expr) {
  if (Has(expr.op, kInPlace)) return {0};
  std::vector<size_t> consumed;
  if (const Fusion* callee = MatchingCallee(module, expr)) {
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      if (callee->signature().parameters[i].writable()) consumed.push_back(i);
    }
  }
  return consumed;
}

bool Overwrites(const Module& module, const Expr& expr, size_t position) {
  if (expr.op == Op::kCall) {
    const Fusion* callee = module.Callee(expr);
    return !callee || callee->inputs().size() != expr.operands.size() ||
           callee->signature().parameters[position].access == Access::kOut;
  }
  const bool combines = expr.op == Op::kScatterAdd || expr.Find(attr::kOp) || !expr.bodies.empty();
  return Has(expr.op, kInPlace) && position == 0 && !combines;
}

Buffers::Buffers(const Module& module) : module_(module) {
  // One round settles all but recursive functions, whose summaries grow until they stop changing.
  const std::vector<Fusion*> order = module.CalleesFirst();
  size_t size = 0;
  for (const Fusion* function : order) {
    for (const ValueId value : function->All<Value>())
      size = std::max<size_t>(size, value.index() + 1);
  }
  entries_.resize(size);
  bool recursive = false;
  for (const Fusion* function : order) {
    for (const ExprId id : function->All<Expr>()) {
      const Fusion* callee = MatchingCallee(module, (*function)[id]);
      recursive |= callee && !summaries_.contains(callee);
    }
    Summarize(*function);
  }
  for (size_t round = 0; recursive && round <= order.size() + 8; ++round) {
    recursive = false;
    for (const Fusion* function : order) recursive |= Summarize(*function);
  }
  // Callers first, since what they consume reaches back into what their callees return.
  for (const Fusion* function : order | std::views::reverse) Classify(*function);
}

const Buffers::Entry& Buffers::EntryOf(ValueId value) const {
  static const Entry kEmpty;
  return value.index() < entries_.size() ? entries_[value.index()] : kEmpty;
}

ValueId Buffers::ClassOf(ValueId value) const {
  const ValueId representative = EntryOf(value).representative;
  return representative ? representative : value;
}

void Buffers::FindSources(const Fusion& function) {
  if (summaries_.contains(&function)) {
    for (const ValueId value : function.All<Value>()) Edit(value).sources.clear();
  }
  for (const ExprId id : function.All<Expr>()) {
    const Expr& expr = function[id];
    ForEachForward(function, id, [&](size_t operand, ValueId receiver) {
      if (!function[expr.operands[operand]].literal) {
        Edit(receiver).sources.push_back(expr.operands[operand]);
      }
    });
    const auto summary = summaries_.find(MatchingCallee(module_, expr));
    if (summary == summaries_.end()) continue;
    for (size_t i = 0; i < expr.results.size(); ++i) {
      const Returned& returned = summary->second[i];
      for (const size_t parameter : returned.parameters) {
        if (function[expr.operands[parameter]].literal) continue;
        Edit(expr.results[i]).sources.push_back(expr.operands[parameter]);
      }
      for (const size_t twin : returned.results)
        Edit(expr.results[i]).sources.push_back(expr.results[twin]);
    }
  }
}

int Buffers::Meet(int a, int b) {
  if (a == kAnyVersion || b == kAnyVersion) return a == kAnyVersion ? b : a;
  return a == b ? a : kNoVersion;
}

bool Buffers::IsVersionOf(ValueId value, size_t parameter) const {
  const int version = VersionOf(value);
  return version == kAnyVersion || version == static_cast<int>(parameter);
}

// Starts each value at "any version", and lowers it until it agrees with all that it comes from.
void Buffers::FindVersions(const Fusion& function) {
  const std::vector<Parameter>& parameters = function.signature().parameters;
  if (std::ranges::none_of(parameters, &Parameter::writable)) return;

  absl::flat_hash_map<ValueId, Values> next_versions;
  std::vector<ValueId> lowered;
  const auto start = [&](ValueId value, ValueSpan earlier, int version) {
    if (!earlier.empty() || !function.type(value).is_set()) version = kAnyVersion;
    for (const ValueId source : earlier) next_versions[source].push_back(value);
    Edit(value).version = version;
    if (version != kAnyVersion) lowered.push_back(value);
  };
  for (const BlockId block : function.All<Block>()) {
    const Values& arguments = function[block].arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_writable = block == function.entry() && parameters[i].writable();
      start(arguments[i], block == function.entry() ? ValueSpan() : SourcesOf(arguments[i]),
            is_writable ? static_cast<int>(i) : kNoVersion);
    }
  }
  for (const ExprId id : function.All<Expr>()) {
    const Expr& expr = function[id];
    const auto summary = summaries_.find(MatchingCallee(module_, expr));
    const bool is_summarized = summary != summaries_.end();
    // A callee that loses a writable parameter has been reported for it.
    const bool is_unknown =
        is_summarized
            ? std::ranges::count_if(summary->second,
                                    [](const Returned& r) { return r.version_of.has_value(); }) <
                  std::ssize(ConsumedOperands(module_, expr))
            : expr.op == Op::kCall || expr.op == Op::kInvalid;
    for (size_t i = 0; i < expr.results.size(); ++i) {
      std::optional<size_t> renewed = is_summarized ? summary->second[i].version_of : std::nullopt;
      if (Has(expr.op, kInPlace)) renewed = 0;
      const ValueSpan sources = expr.op == Op::kCall ? ValueSpan() : SourcesOf(expr.results[i]);
      start(expr.results[i], renewed ? ValueSpan(expr.operands).subspan(*renewed, 1) : sources,
            is_unknown ? kAnyVersion : kNoVersion);
    }
  }
  for (const ValueId value : function.All<Value>()) {
    if (function[value].literal) start(value, {}, kNoVersion);
  }
  while (!lowered.empty()) {
    const ValueId source = lowered.back();
    lowered.pop_back();
    const int given = VersionOf(source);
    const auto next = next_versions.find(source);
    if (next == next_versions.end()) continue;
    for (const ValueId value : next->second) {
      int& version = Edit(value).version;
      const int met = Meet(version, given);
      if (std::exchange(version, met) != met) lowered.push_back(value);
    }
  }
}

// Gives each writable parameter the first result that is its version at every `return`. A result
// that could be any version goes to a parameter that has none.
void Buffers::MatchVersions(const std::vector<Parameter>& parameters,
                            const std::vector<const Expr*>& returns,
                            std::vector<Returned>& results) const {
  std::vector<bool> matched(parameters.size());
  std::vector<size_t> undecided;
  for (size_t i = 0; i < results.size(); ++i) {
    int version = kAnyVersion;
    for (const Expr* leaving : returns) version = Meet(version, VersionOf(leaving->operands[i]));
    if (version == kAnyVersion) undecided.push_back(i);
    if (version < 0 || matched[version]) continue;
    matched[version] = true;
    results[i].version_of = version;
  }
  auto spare = undecided.begin();
  for (size_t i = 0; i < parameters.size() && spare != undecided.end(); ++i) {
    if (parameters[i].writable() && !matched[i]) results[*spare++].version_of = i;
  }
}

// Returns whether the summary changed.
bool Buffers::Summarize(const Fusion& function) {
  FindSources(function);
  FindVersions(function);
  const std::vector<const Expr*>& returns = returns_[&function] = ReturnsOf(function);
  const std::vector<Parameter>& parameters = function.signature().parameters;
  std::vector<Returned> summary(function.signature().results.size());

  // An ungraph has no `return`, and gives a new tensor.
  if (function[function.body()].kind != BodyKind::kUngraph)
    MatchVersions(parameters, returns, summary);

  absl::flat_hash_map<ValueId, size_t> plain_parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].writable()) plain_parameters[function.inputs()[i]] = i;
  }
  absl::flat_hash_map<ValueId, size_t> first_result;
  for (size_t i = 0; i < summary.size(); ++i) {
    std::vector<ValueId> pending;
    pending.reserve(returns.size());
    for (const Expr* leaving : returns) pending.push_back(leaving->operands[i]);
    absl::flat_hash_set<ValueId> seen;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (!seen.insert(value).second) continue;
      if (const auto plain = plain_parameters.find(value); plain != plain_parameters.end()) {
        summary[i].parameters.push_back(plain->second);
      } else if (const size_t twin = first_result.try_emplace(value, i).first->second;
                 twin != i && std::ranges::count(summary[i].results, twin) == 0) {
        summary[i].results.push_back(twin);
      }
      const ValueSpan sources = SourcesOf(value);
      pending.insert(pending.end(), sources.begin(), sources.end());
    }
  }

  std::vector<Returned>& stored = summaries_[&function];
  const bool changed =
      !std::ranges::equal(stored, summary, [](const Returned& a, const Returned& b) {
        return a.version_of == b.version_of && a.parameters == b.parameters &&
               a.results == b.results;
      });
  stored = std::move(summary);
  return changed;
}

void Buffers::Classify(const Fusion& function) {
  const std::vector<ValueId> values = function.All<Value>();
  UnionFind<ValueId> classes;
  for (const ValueId value : values) {
    for (const ValueId source : SourcesOf(value)) classes.Join(value, source);
  }
  for (const ValueId value : values) Edit(value).representative = classes.Find(value);
  const auto mark = [&](ValueId value) { Edit(ClassOf(value)).class_is_written = true; };
  const std::vector<ExprId> exprs = function.All<Expr>();
  for (const ExprId id : exprs) {
    for (const size_t operand : ConsumedOperands(module_, function[id])) {
      mark(function[id].operands[operand]);
    }
  }
  for (const ValueId value : values) {
    if (VersionOf(value) >= 0 || EntryOf(value).written_for_callers) mark(value);
  }
  for (const ExprId id : exprs) {
    const Expr& call = function[id];
    const Fusion* callee = MatchingCallee(module_, call);
    for (size_t i = 0; callee && i < call.results.size(); ++i) {
      if (!IsWritten(call.results[i]) || !results_written_.emplace(callee, i).second) continue;
      for (const Expr* leaving : returns_.at(callee)) {
        // A callee in a cycle may have been classified already.
        Edit(leaving->operands[i]).written_for_callers = true;
        mark(leaving->operands[i]);
      }
    }
  }
}

bool Buffers::IsWritten(ValueId value) const { return EntryOf(ClassOf(value)).class_is_written; }

std::vector<ExprId> Buffers::ExecutionOrder(const Fusion& function, BlockId block) const {
  if (!IsGraph(function[function[block].body].kind)) return function.Exprs(block);
  absl::flat_hash_map<ValueId, std::vector<ExprId>> readers;
  // Through the statements that may pass a buffer on, and leave it as it is.
  absl::flat_hash_map<ValueId, Values> receivers;
  absl::flat_hash_map<ValueId, Values> sources;
  absl::flat_hash_map<ValueId, ExprId> consumers;  // A second one is an error in any order.
  for (const ExprId top : function.Exprs(block)) {
    if (Has(function[top].op, kTerminator)) continue;
    absl::flat_hash_set<ValueId> reads;
    for (const ValueId value : ReadsOf(function, top)) {
      if (IsWritten(value)) reads.insert(value);
    }
    if (reads.empty()) continue;
    // Those of `reads` that some names within the statement may stand for.
    const auto outer_names = [&](Values inner) {
      const auto is_outer = [&](ValueId value) { return reads.contains(value); };
      Values outer;
      std::ranges::copy_if(
          Closure(std::move(inner),
                  [&](ValueId v) { return is_outer(v) ? ValueSpan() : SourcesOf(v); }),
          std::back_inserter(outer), is_outer);
      return outer;
    };
    Values operands;
    WalkFrom(function, top, [&](ExprId id) {
      for (const size_t position : ConsumedOperands(module_, function[id])) {
        operands.push_back(function[id].operands[position]);
      }
    });
    const Values consumed = outer_names(std::move(operands));
    for (const ValueId value : consumed) consumers.try_emplace(value, top);
    const absl::flat_hash_set<ValueId> is_consumed(consumed.begin(), consumed.end());
    for (const ValueId value : reads) {
      if (!is_consumed.contains(value)) readers[value].push_back(top);
    }
    for (const ValueId result : function[top].results) {
      for (const ValueId value : outer_names({result})) {
        if (is_consumed.contains(value)) continue;
        receivers[value].push_back(result);
        sources[result].push_back(value);
      }
    }
  }

  std::vector<std::pair<ExprId, ExprId>> preferred;
  for (const auto& [value, consumer] : consumers) {
    const Values origins = Closure({value}, [&](ValueId v) { return ValueSpan(sources[v]); });
    for (const ValueId name :
         Closure(origins, [&](ValueId v) { return ValueSpan(receivers[v]); })) {
      for (const ExprId reader : readers[name]) {
        if (reader != consumer) preferred.emplace_back(reader, consumer);
      }
    }
  }
  return DependencyOrder(function, block, preferred).exprs;
}

}  // namespace kiln::core
