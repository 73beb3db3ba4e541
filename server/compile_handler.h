// A compile passes down a chain of handlers, each of which answers it or hands it on. service.h
// lists the chain.

#ifndef KILN_SERVER_COMPILE_HANDLER_H_
#define KILN_SERVER_COMPILE_HANDLER_H_

#include <functional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kiln/v1/compiler.pb.h"

namespace kiln::server {

struct CompileResult {
  // A serialized CompileResponse without its stats: the part that equal requests share.
  absl::Cord response;
  v1::CompileStats stats;
};

struct CompileCall {
  // The bytes that the client sent. Only workers parse them.
  std::string request;
  // Triggered when the client cancels, hangs up or reaches its deadline.
  std::stop_token stop_token;
  // May be empty. Reports come one at a time, and none after `on_done`.
  std::function<void(const v1::Progress&)> on_progress;
  // Called exactly once, on any thread, perhaps before Compile returns.
  std::function<void(absl::StatusOr<CompileResult>)> on_done;
};

class CompileHandler {
 public:
  virtual ~CompileHandler() = default;

  // Runs on a thread that serves every client, so it must not block.
  virtual void Compile(CompileCall call) = 0;
};

}  // namespace kiln::server

#endif  // KILN_SERVER_COMPILE_HANDLER_H_
