#include "server/caching_handler.h"

#include <utility>

#include "server/request_key.h"

namespace kiln::server {

void CachingHandler::Compile(CompileCall call) {
  std::string key = RequestKey(call.request);
  if (std::optional<absl::Cord> stored = results_.Find(key)) {
    CompileResult hit = {.response = *std::move(stored)};
    hit.stats.set_origin(origin_);
    call.on_done(std::move(hit));
    return;
  }
  call.on_done = [this, key = std::move(key),
                  on_done = std::move(call.on_done)](absl::StatusOr<CompileResult> result) {
    if (result.ok()) results_.Insert(key, result->response);
    on_done(std::move(result));
  };
  next_.Compile(std::move(call));
}

}  // namespace kiln::server
