#ifndef KILN_CORE_SUPPORT_UNION_FIND_H_
#define KILN_CORE_SUPPORT_UNION_FIND_H_

#include "absl/container/flat_hash_map.h"

namespace kiln::core {

// Disjoint sets. A key that was never joined is a set of its own.
template <typename Key>
class UnionFind {
 public:
  Key Find(Key key) const {
    Key root = key;
    for (auto up = parent_.find(root); up != parent_.end(); up = parent_.find(root)) {
      root = up->second;
    }
    while (key != root) key = std::exchange(parent_[key], root);
    return root;
  }

  // The least key names the set, whatever the order of the joins.
  void Join(Key a, Key b) {
    a = Find(a);
    b = Find(b);
    if (a != b) parent_[std::max(a, b)] = std::min(a, b);
  }

 private:
  mutable absl::flat_hash_map<Key, Key> parent_;
};

}  // namespace kiln::core

#endif  // KILN_CORE_SUPPORT_UNION_FIND_H_
