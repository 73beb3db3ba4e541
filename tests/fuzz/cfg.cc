// Control flow that is written as blocks and branches.

#include "absl/strings/str_cat.h"
#include "tests/fuzz/constructs.h"

namespace kiln::core::fuzz {
namespace {

std::string JumpText(Writer& w, const std::string& label, const Vars& values) {
  return values.empty() ? label : absl::StrCat(label, "(", w.Names(values), ")");
}

// Starts a block, and returns its arguments.
Vars OpenBlock(Writer& w, const std::string& label, const Slots& slots) {
  Vars arguments = w.Receive(slots);
  w.Line(absl::StrCat(label, Declare(arguments), ":"));
  return arguments;
}

void BranchOn(Writer& w, Var condition, std::string if_true, std::string if_false) {
  if (w.random().Percent(25)) {
    condition = w.Apply(Op::kNot, {condition});
    std::swap(if_true, if_false);
  }
  w.Line(absl::StrCat("cond_br ", w.Names({condition}), ", ", if_true, ", ", if_false));
}

void WriteBlockContents(Writer& w, const Slots& slots) {
  FreezeOtherVersions(w, slots);
  WriteSome(w, 3);
}

}  // namespace

void WriteDiamond(Writer& w) {
  if (!w.scope().in_cfg) return;
  const Var condition = w.Share(w.Condition());
  const Slots slots = w.AnySlots(3);
  const Slots joined = WithoutMostPreferences(w, slots);
  const std::string join = w.NewName("^join");
  const std::vector<std::string> arms = {w.NewName("^arm"), w.NewName("^arm")};
  // With one arm, the other edge goes straight to the join.
  const size_t count = w.random().Between(1, 2);
  const Slots arguments = count == 1 || w.random().Percent(50) ? slots : Slots();
  const Vars given = w.Give(arguments);
  BranchOn(w, condition, JumpText(w, arms[0], given),
           JumpText(w, count == 1 ? join : arms[1], given));
  std::vector<Scope> forks;
  forks.reserve(count);
  for (size_t arm = 0; arm < count; ++arm) {
    forks.push_back(w.Fork([&] {
      OpenBlock(w, arms[arm], arguments);
      WriteBlockContents(w, slots);
      w.Line("br " + JumpText(w, join, w.Give(joined)));
    }));
  }
  for (const Scope& fork : forks) w.Absorb(fork);
  OpenBlock(w, join, slots);
}

// A ring of one or two blocks that each count and test. Entering it at either makes it irreducible.
void WriteCfgLoop(Writer& w) {
  if (!w.scope().in_cfg || w.scope().runs > 200) return;
  const Var limit = w.Share(TripCount(w));
  const Var start = w.Constant(Dtype::kI64, w.random().OneOf({0, 0, 1, -1}));
  std::vector<std::string> ring = {w.NewName("^loop")};
  if (w.random().Percent(20)) ring.push_back(w.NewName("^loop"));
  const Var chooser = ring.size() == 2 ? w.Share(w.Condition()) : Var();
  Slots slots = w.AnySlots(3);
  slots.insert(slots.begin(), {{Dtype::kI64}, false, 0, start});
  const Vars initial = w.Give(slots);
  slots = WithoutMostPreferences(w, slots);
  if (ring.size() == 2) {
    BranchOn(w, chooser, JumpText(w, ring[0], initial), JumpText(w, ring[1], initial));
  } else {
    w.Line("br " + JumpText(w, ring[0], initial));
  }

  const std::string done = w.NewName("^done");
  for (size_t i = 0; i < ring.size(); ++i) {
    w.Absorb(w.Fork([&] {
      w.scope().first_consumable = w.scope().values.size();
      w.scope().runs *= 3;
      const Vars carried = OpenBlock(w, ring[i], slots);
      const bool tests_first = w.random().Percent(65);
      if (tests_first) {
        const std::string body = w.NewName("^body");
        BranchOn(w, w.Apply(Op::kLt, {carried[0], limit}), body, JumpText(w, done, carried));
        w.Line(body + ":");
      }
      WriteBlockContents(w, slots);
      Slots next = slots;
      const Var step = IntegerLiteral(Dtype::kI64, w.random().OneOf({1, 1, 2}));
      next[0].preferred = w.Apply(Op::kAdd, {carried[0], step});
      const Vars given = w.Give(next);
      const std::string again = JumpText(w, ring[(i + 1) % ring.size()], given);
      if (tests_first) return w.Line("br " + again);
      BranchOn(w, w.Apply(Op::kLt, {given[0], limit}), again, JumpText(w, done, given));
    }));
  }
  OpenBlock(w, done, slots);
}

}  // namespace kiln::core::fuzz
