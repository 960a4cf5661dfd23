#include "lib/base/pod.h"

#include <string_view>

namespace itrace {
namespace {

// Kubernetes makes random endings and the hashes of templates from these, so that none is a word.
constexpr std::string_view kGenerated = "bcdfghjklmnpqrstvwxz2456789";
constexpr std::size_t kRandomLength = 5;
// What would be longer is cut before the random ending, so its hash may be short, or gone.
constexpr std::size_t kLongestGenerated = 63;

bool is_made_of(std::string_view text, std::string_view letters) {
  return text.find_first_not_of(letters) == std::string_view::npos;
}

}  // namespace

std::string Pod::workload() const {
  if (name.size() < kRandomLength + 2) return name;
  std::string_view stem = std::string_view{name}.substr(0, name.size() - kRandomLength);
  const bool cut = name.size() == kLongestGenerated;
  if (!is_made_of(name.substr(stem.size()), kGenerated) || !(cut || stem.ends_with('-')))
    return name;
  if (stem.ends_with('-')) stem.remove_suffix(1);
  const std::size_t dash = stem.rfind('-');
  const std::string_view last = stem.substr(dash + 1);
  const bool is_hash =
      is_made_of(last, kGenerated) && last.size() <= 10 && (cut || last.size() > 5);
  const bool is_schedule = is_made_of(last, "0123456789") && (cut || last.size() >= 8);
  return std::string{is_hash || is_schedule ? stem.substr(0, dash) : stem};
}

}  // namespace itrace
