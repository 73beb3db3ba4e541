#ifndef KILN_TESTS_FUZZ_RANDOM_H_
#define KILN_TESTS_FUZZ_RANDOM_H_

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <utility>
#include <vector>

namespace kiln::core::fuzz {

// Gives the same numbers with every standard library, which its distributions do not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Below(int64_t count) { return static_cast<int64_t>(Bits() % count); }
  int64_t Between(int64_t least, int64_t most) { return least + Below(most - least + 1); }
  bool Percent(int chance) { return Below(100) < chance; }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  template <typename T>
  void Shuffle(std::vector<T>& items) {
    for (int64_t i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[Below(i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kiln::core::fuzz

#endif  // KILN_TESTS_FUZZ_RANDOM_H_
