#include "lib/snapshot/signature.h"

#include <openssl/sha.h>

#include <array>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kBytes = 6;
constexpr std::string_view kVersion = "1-";

}  // namespace

bool is_signature(const std::string& text) {
  return text.starts_with(kVersion) &&
         from_hex(text.substr(kVersion.size())).value_or("").size() == kBytes;
}

std::string make_signature(const v1::Trigger& trigger, const std::string& manner,
                           const std::vector<std::string>& frames) {
  const std::string_view program =
      base_name(trigger.exe().empty() ? trigger.comm() : trigger.exe());
  const std::string text = std::string{program} + '\n' + manner + '\n' + join(frames, "\n");
  std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(bytes_of(text).data(), text.size(), digest.data());
  return std::string{kVersion} + to_hex(Bytes{digest}.first(kBytes));
}

}  // namespace itrace
