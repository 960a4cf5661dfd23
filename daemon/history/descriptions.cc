#include "daemon/history/descriptions.h"

#include <algorithm>
#include <utility>

#include "daemon/bpf/runtime_records.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::size_t kHalfBytes = 4 * kMiB;

}  // namespace

void Descriptions::note(Bytes description) {
  if ((newer_bytes_ += description.size()) > kHalfBytes) {
    halves_[1] = std::exchange(halves_[0], {});
    newer_bytes_ = description.size();
  }
  halves_[0][load<python_code>(description, 0).code] = text_of(description);
}

void Descriptions::add_named_by(Bytes stack, ByCode& found) const {
  const auto head = load<runtime_head>(stack, 0);
  if (head.kind != kPythonStack) return;
  for (std::size_t at = 0; at < std::min<std::size_t>(head.size, stack.size());
       at += sizeof(python_frame)) {
    const std::uint64_t code = load<python_frame>(stack, sizeof(runtime_stack) + at).code;
    for (const ByCode& half : halves_) {
      if (const auto known = half.find(code); known != half.end()) found.insert(*known);
    }
  }
}

void Descriptions::forget_ended(const std::function<bool(std::int32_t pid)>& is_running) {
  const std::set<std::int32_t> earlier = std::exchange(ended_, {});
  for (ByCode& half : halves_) {
    std::erase_if(half, [&](const auto& entry) {
      const std::int32_t pid = load<runtime_head>(bytes_of(entry.second), 0).pid;
      if (is_running(pid)) return false;
      ended_.insert(pid);
      return earlier.contains(pid);
    });
  }
}

}  // namespace itrace
