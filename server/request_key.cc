#include "server/request_key.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <cstdlib>
#include <memory>

#include "client/cpp/build_id.h"
#include "server/log.h"

namespace kiln::server {

std::string RequestKey(absl::string_view request) {
  // Looking the algorithm up takes longer than hashing a small request.
  static const EVP_MD* const sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  const absl::string_view build_id = internal::BuildId();
  unsigned char digest[SHA256_DIGEST_LENGTH];
  if (context == nullptr || EVP_DigestInit_ex(context.get(), sha256, nullptr) != 1 ||
      EVP_DigestUpdate(context.get(), build_id.data(), build_id.size()) != 1 ||
      EVP_DigestUpdate(context.get(), request.data(), request.size()) != 1 ||
      EVP_DigestFinal_ex(context.get(), digest, nullptr) != 1) {
    // To go on would be to answer one request with another's result.
    LogWarning("OpenSSL cannot compute SHA-256");
    std::abort();
  }
  return std::string(std::begin(digest), std::end(digest));
}

}  // namespace kiln::server
