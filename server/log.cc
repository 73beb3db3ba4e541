#include "server/log.h"

#include <memory>

#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace kiln::server {
namespace {

spdlog::logger& Logger() {
  static auto* const logger =
      new spdlog::logger("kilnd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *logger;
}

}  // namespace

void LogInfo(const std::string& message) { Logger().info(message); }
void LogWarning(const std::string& message) { Logger().warn(message); }

}  // namespace kiln::server
