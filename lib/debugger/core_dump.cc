#include "lib/debugger/core_dump.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/scratch.h"
#include "lib/base/text.h"

namespace itrace::debugger {

Mapping fetch_core_dump(const decode::Recording& recording) {
  if (!recording.manifest || !recording.trigger_sample ||
      recording.manifest->trigger().signal() == 0)
    return {};
  std::string boot = recording.manifest->host().boot_id();
  std::erase(boot, '-');
  auto spool = Spool::create();
  if (boot.empty() || !from_hex(boot) || !spool) return {};
  // A later process may have had the same pid. A large one takes minutes to dump.
  constexpr std::int64_t kSlack = 10, kLongestDump = 900;
  const std::int64_t time =
      std::clamp<std::int64_t>(recording.manifest->time().seconds(), kSlack, INT64_MAX / 2);
  const std::string command = fmt::format(
      "coredumpctl dump --quiet --since=@{} --until=@{} COREDUMP_PID={} _BOOT_ID={} 2>/dev/null "
      "</dev/null",
      time - kSlack, time + kLongestDump, recording.manifest->trigger().pid(), boot);
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe{::popen(command.c_str(), "re"), ::pclose};
  if (!pipe) return {};
  std::vector<std::uint8_t> room(1 << 20);
  while (const std::size_t count = std::fread(room.data(), 1, room.size(), pipe.get())) {
    if (!spool->append(Bytes{room}.first(count))) break;
  }
  auto mapping = spool->map();
  return mapping ? std::move(*mapping) : Mapping{};
}

decode::Memory memory_of_core_dump(Bytes core, const past::Image& image) {
  constexpr std::size_t kMostMappings = 1 << 20;
  constexpr std::size_t kCompared = 128;
  decode::Memory memory;
  for (const auto& load : decode::ElfLayout::of(core, kMostMappings).loads)
    memory.fill(load.address, core.subspan(load.file_offset, load.file_size));
  const decode::Sample* sample = image.threads().front().sample;
  if (sample == nullptr || sample->user_stack.empty()) return {};
  const Bytes theirs = memory.from(past::Registers::of(*sample).general[x86::kRsp].value_or(0));
  const bool is_same =
      std::min(theirs.size(), sample->user_stack.size()) >= kCompared &&
      std::ranges::equal(theirs.first(kCompared), sample->user_stack.first(kCompared));
  return is_same ? memory : decode::Memory{};
}

}  // namespace itrace::debugger
