#include "daemon/triggers/function/probes.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>

#include "daemon/config/program_path.h"
#include "daemon/loop/spawn.h"
#include "lib/base/text.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

constexpr std::uint64_t kRingBytes = 64 * kKiB;
constexpr int kResolverPatienceMs = 60'000;
constexpr std::size_t kMaxOffsets = 16;

std::string path_of_fd(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

Result<UniqueFd> open_binary(const std::string& path) {
  ITRACE_TRY(handle, pin_machine_path(path));
  if (struct stat status{}; ::fstat(handle.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return fail(EINVAL, printable(path) + " is not a regular file", "name a program or a library");
  }
  return open_file(path_of_fd(handle.get()), O_RDONLY);
}

// Symbol tables are untrusted input, so itracectl reads them, without privilege.
Result<std::vector<std::uint64_t>> resolve(int binary, const std::string& function) {
  ITRACE_TRY(program, sibling_program("itracectl"));
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno(errno, "making a pipe");
  const UniqueFd answer{ends[0]};
  UniqueFd output{ends[1]};
  ITRACE_TRY(child, spawn_detached({{program, "trigger", "resolve", "--unprivileged",
                                     path_of_fd(STDIN_FILENO), function},
                                    binary,
                                    output.get()}));
  if (::getpriority(PRIO_PROCESS, 0) < 0) ::setpriority(PRIO_PROCESS, static_cast<id_t>(child), 0);
  output.reset();
  pollfd closed{answer.get(), 0, 0};
  const bool ended = ::poll(&closed, 1, kResolverPatienceMs) == 1;
  if (!ended) ::kill(child, SIGKILL);
  int status = 0;
  ::waitpid(child, &status, ended ? 0 : WNOHANG);
  const std::string text =
      ended ? read_all(answer.get(), 64 * kKiB).value_or("") : "it took too long";
  std::vector<std::uint64_t> offsets;
  for (const std::string_view line : split(text, '\n')) {
    const auto offset =
        line.starts_with("0x") ? parse_number<std::uint64_t>(line.substr(2), 16) : std::nullopt;
    if (offset && offsets.size() < kMaxOffsets) offsets.push_back(*offset);
  }
  if (status != 0 || offsets.empty()) {
    return fail(ENOENT,
                fmt::format("cannot find {}: {}", printable(function), printable(trim(text))),
                "`itracectl trigger resolve BINARY FUNCTION` gives the value for `offset`");
  }
  return offsets;
}

BinaryVersion version_of(const UniqueFd& binary) {
  struct stat status {};
  ::fstat(binary.get(), &status);
  return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
          status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

Result<std::vector<std::uint64_t>> choose_offsets(const TriggerConfig& trigger, int binary,
                                                  bool changed) {
  if (!trigger.offsets.empty() && !changed) return trigger.offsets;
  if (!trigger.function.empty()) return resolve(binary, trigger.function);
  return fail(ESTALE, printable(trigger.binary) + " has changed since `offset` was given",
              "name the function, or give the new offsets");
}

Result<std::shared_ptr<Probes>> open_probes(const TriggerConfig& trigger, const UniqueFd& binary,
                                            bool changed, const ProbeSetup& setup) {
  const auto type = uprobe_type();
  if (!type)
    return fail(ENOTSUP, "this kernel has no uprobes", "use one with CONFIG_UPROBE_EVENTS");
  ITRACE_TRY(offsets, choose_offsets(trigger, binary.get(), changed));
  const std::string path = path_of_fd(binary.get());
  Probes probes;
  for (const int cpu : setup.cpus) {
    std::vector<PerfEvent> events;
    for (const std::uint64_t offset : offsets) {
      EventSpec spec = notice_spec(*type, 0, kRingBytes, setup.cgroup_ids);
      spec.attr.uprobe_path = reinterpret_cast<std::uintptr_t>(path.c_str());
      spec.attr.probe_offset = offset;
      if (!events.empty()) spec.data_bytes = 0;
      auto event = PerfEvent::open(spec, cpu);
      if (!event && event.error().code == ENODEV) break;  // The CPU has just gone offline.
      if (!event)
        return fail_in(fmt::format("probing {} at {:#x}", printable(trigger.binary), offset),
                       event.error());
      if (!events.empty()) ITRACE_CHECK(event->redirect_to(events.front()));
      if (setup.program >= 0 && ::ioctl(event->fd(), PERF_EVENT_IOC_SET_BPF, setup.program) != 0) {
        return fail_errno(errno, "giving a probe to the dump watch");
      }
      event->enable();
      events.push_back(std::move(*event));
    }
    if (!events.empty()) probes.by_cpu.push_back(std::move(events));
  }
  return std::make_shared<Probes>(std::move(probes));
}

}  // namespace

Attachment attach_probes(const TriggerConfig& trigger,
                         const std::optional<BinaryVersion>& offsets_fit, const ProbeSetup& setup) {
  const auto binary = open_binary(trigger.binary);
  if (!binary) return {std::nullopt, fail(binary.error())};
  const BinaryVersion version = version_of(*binary);
  return {version, open_probes(trigger, *binary, offsets_fit.value_or(version) != version, setup)};
}

std::optional<BinaryVersion> binary_version(const std::string& path) {
  const auto binary = open_binary(path);
  return binary ? std::optional{version_of(*binary)} : std::nullopt;
}

}  // namespace itrace
