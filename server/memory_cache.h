#ifndef KILN_SERVER_MEMORY_CACHE_H_
#define KILN_SERVER_MEMORY_CACHE_H_

#include <cstddef>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/cache.h"

namespace kiln::server {

// Drops the least recently used entries to stay within a number of bytes.
class MemoryCache final : public Cache {
 public:
  // What an entry costs beside its key and value, so that tiny entries are bounded too.
  static constexpr size_t kEntryOverhead = 192;

  explicit MemoryCache(size_t capacity) : capacity_(capacity) {}

  std::optional<absl::Cord> Find(const std::string& key) override;
  // An entry larger than the whole cache is not stored, and evicts nothing.
  void Insert(const std::string& key, absl::Cord value) override;

 private:
  struct Entry {
    size_t Cost() const { return key.size() + value.size() + kEntryOverhead; }

    std::string key;
    absl::Cord value;
  };
  using Entries = std::list<Entry>;

  void Evict(Entries::iterator entry, Entries& evicted);

  const size_t capacity_;
  std::mutex mutex_;
  size_t used_ = 0;
  Entries entries_;  // The most recently used first.
  absl::flat_hash_map<absl::string_view, Entries::iterator> index_;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_MEMORY_CACHE_H_
