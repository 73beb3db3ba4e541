// The daemon's log, on stderr. Messages hold no text from a request.

#ifndef KILN_SERVER_LOG_H_
#define KILN_SERVER_LOG_H_

#include <string>

namespace kiln::server {

void LogInfo(const std::string& message);
void LogWarning(const std::string& message);

}  // namespace kiln::server

#endif  // KILN_SERVER_LOG_H_
