#ifndef KILN_SERVER_CACHING_HANDLER_H_
#define KILN_SERVER_CACHING_HANDLER_H_

#include "server/cache.h"
#include "server/compile_handler.h"

namespace kiln::server {

// Answers from a cache of whole results, and stores what the next handler answers. A rejected
// program is an answer and is stored; a crash, a deadline or a cancellation is not.
class CachingHandler final : public CompileHandler {
 public:
  // A hit reports `origin`.
  CachingHandler(Cache& results, v1::Origin origin, CompileHandler& next)
      : results_(results), origin_(origin), next_(next) {}

  void Compile(CompileCall call) override;

 private:
  Cache& results_;
  const v1::Origin origin_;
  CompileHandler& next_;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_CACHING_HANDLER_H_
