#include "daemon/process/proc.h"

#include <dirent.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <climits>
#include <csignal>
#include <ctime>
#include <memory>

#include "daemon/process/regions.h"
#include "daemon/process/table.h"
#include "lib/base/cgroup.h"
#include "lib/base/fd.h"
#include "lib/base/process_stat.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/probe/machine.h"

namespace itrace {
namespace {

constexpr int kProcessesPerPart = 128;
constexpr std::size_t kMaxThreadsSearched = 4096;
// Beyond this many regions, a JIT compiler's are joined across gaps of up to this size.
constexpr int kExactRegions = 256;
constexpr std::uint64_t kWidestGap = kGiB;

std::string proc_text(std::int32_t pid, std::string_view name, std::size_t limit = kMiB) {
  return read_file(fmt::format("/proc/{}/{}", pid, name), limit).value_or(std::string{});
}

void for_each_entry(const std::string& path, const std::function<void(const dirent&)>& visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder{::opendir(path.c_str()), ::closedir};
  if (!folder) return;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this call's own.
  while (const dirent* entry = ::readdir(folder.get())) visit(*entry);
}

std::vector<std::int32_t> numbered_entries(const std::string& path) {
  std::vector<std::int32_t> numbers;
  for_each_entry(path, [&](const dirent& entry) {
    if (const auto number = parse_number<std::int32_t>(entry.d_name)) numbers.push_back(*number);
  });
  return numbers;
}

// The tab-separated values of one line of a status file. The kernel escapes newlines in the name,
// so no process can forge a line.
std::vector<std::string_view> status_values(std::string_view status, std::string_view key) {
  const auto at = status.find(fmt::format("\n{}:", key));
  if (at == std::string_view::npos) return {};
  status.remove_prefix(at + key.size() + 2);
  return split(status.substr(0, status.find('\n')), '\t');
}

template <typename T>
T last_number(const std::vector<std::string_view>& values) {
  return values.empty() ? 0 : parse_number<T>(values.back()).value_or(0);
}

char state_in(std::string_view status) {
  const auto values = status_values(status, "State");
  return values.empty() ? '?' : values[0][0];
}

bool parse_status(std::string_view status, state::Identity& identity) {
  const auto uids = status_values(status, "Uid");
  const auto gids = status_values(status, "Gid");
  if (uids.size() < 2 || gids.size() < 2) return false;
  identity.set_uid(parse_number<std::uint32_t>(uids[1]).value_or(0));
  identity.set_gid(parse_number<std::uint32_t>(gids[1]).value_or(0));
  if (const auto pid = last_number<std::int32_t>(status_values(status, "NStgid")); pid != 0) {
    identity.set_namespace_pid(pid);
  }
  return true;
}

// PIDFD_GET_INFO with PIDFD_INFO_COREDUMP, from Linux 6.16.
std::optional<Dumpable> ask_dumpable(std::int32_t pid) {
  struct Info {
    std::uint64_t mask;
    std::array<std::uint32_t, 14> others;
    std::uint32_t coredump_mask;
    std::uint32_t spare;
  };
  constexpr std::uint64_t kCoredump = 1 << 4;
  constexpr std::uint32_t kSkip = 1 << 1, kUser = 1 << 2, kRoot = 1 << 3;
  const UniqueFd process{static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))};
  Info info{kCoredump, {}, 0, 0};
  if (::ioctl(process.get(), _IOWR(0xff, 11, Info), &info) != 0) return std::nullopt;
  if ((info.coredump_mask & kSkip) != 0) return Dumpable::kNever;
  if ((info.coredump_mask & kRoot) != 0) return Dumpable::kRoot;
  return (info.coredump_mask & kUser) != 0 ? std::optional{Dumpable::kOwner} : std::nullopt;
}

// The text of /proc/PID/status, from which it fills in `identity`; empty if there is none.
std::string load_status(std::int32_t pid, state::Identity& identity) {
  const auto file = open_file(fmt::format("/proc/{}/status", pid), O_RDONLY);
  struct stat owner {};
  if (!file || ::fstat(file->get(), &owner) != 0) return {};
  // The file is root's unless the process may be dumped for its user, which says nothing of root's.
  std::optional<Dumpable> dumpable = Dumpable::kOwner;
  if (owner.st_uid == 0) dumpable = ask_dumpable(pid);
  std::string status = read_all(file->get(), kMiB).value_or("");
  if (!parse_status(status, identity)) return {};
  if (owner.st_uid != identity.uid() || owner.st_gid != identity.gid()) {
    dumpable =
        dumpable.value_or(Dumpable::kNever) == Dumpable::kRoot ? Dumpable::kRoot : Dumpable::kNever;
  }
  // Neither says anything of a process that has given up its memory.
  if (dumpable && !status_values(status, "VmSize").empty()) {
    identity.set_guessed_dumpable(static_cast<std::uint32_t>(*dumpable));
  }
  return status;
}

// /proc counts from the boot, in ticks, and that clock drifts against perf's. `now_ns` was read
// before `uptime`, so every error makes the result earlier.
std::uint64_t birth_of(std::int32_t pid, std::uint64_t now_ns, const timespec& uptime) {
  constexpr std::size_t kStartTime = 22;
  const auto ticks = stat_number(pid, kStartTime);
  if (!ticks) return 0;
  const std::int64_t born = *ticks * (1'000'000'000 / ::sysconf(_SC_CLK_TCK));
  const std::int64_t age = uptime.tv_sec * 1'000'000'000 + uptime.tv_nsec - born;
  const std::int64_t estimate = static_cast<std::int64_t>(now_ns) - age - std::abs(age) / 1000;
  return static_cast<std::uint64_t>(std::max<std::int64_t>(estimate, 0));
}

// "55d0c0a00000-55d0c0a21000 r-xp 00002000 fe:00 1234    /usr/bin/cat"
state::Region parse_region(std::string_view line) {
  const auto take = [&](char separator) {
    const std::string_view field = line.substr(0, line.find(separator));
    line.remove_prefix(std::min(line.size(), field.size() + 1));
    return field;
  };
  const auto number = [&](char separator, int base) {
    return parse_number<std::uint64_t>(take(separator), base).value_or(0);
  };
  state::Region region;
  region.set_start(number('-', 16));
  region.set_end(number(' ', 16));
  const std::string_view mode = take(' ');
  region.set_protection(PROT_EXEC | (mode.starts_with('r') ? PROT_READ : 0) |
                        (mode.find('w') != std::string_view::npos ? PROT_WRITE : 0));
  region.set_flags(mode.ends_with('s') ? MAP_SHARED : MAP_PRIVATE);
  region.set_offset(number(' ', 16));
  state::File& file = *region.mutable_file();
  file.set_major(static_cast<std::uint32_t>(number(':', 16)));
  file.set_minor(static_cast<std::uint32_t>(number(' ', 16)));
  file.set_inode(number(' ', 10));
  const std::string_view path = trim(line).substr(0, PATH_MAX);
  file.set_path(path.empty() ? "//anon" : std::string{path});
  return region;
}

// Anonymous code that exactly fills a hole in a file's mappings has been moved there from the file.
void restore_file(state::Region& region, const state::Region& below, const state::Region& above) {
  if (below.file().inode() == 0 || below.file().inode() != above.file().inode() ||
      below.end() != region.start() || above.start() != region.end() ||
      above.offset() - below.offset() != above.start() - below.start())
    return;
  *region.mutable_file() = below.file();
  region.set_offset(below.offset() + region.start() - below.start());
}

void add_region(const std::vector<std::string_view>& lines, std::size_t index,
                state::Process& process) {
  const std::string_view line = lines[index];
  const std::string_view mode = line.substr(line.find(' ') + 1, 4);
  if (mode.size() != 4 || mode[2] != 'x' || line.ends_with("[vsyscall]")) return;
  state::Region& region = *process.add_regions() = parse_region(line);
  const state::File& file = region.file();
  if (is_anonymous(file.inode(), file.path()) && index != 0 && index + 1 < lines.size())
    restore_file(region, parse_region(lines[index - 1]), parse_region(lines[index + 1]));

  if (process.regions_size() <= kExactRegions || !may_be_compiled(file.inode(), file.path()))
    return;
  state::Region& below = *process.mutable_regions(process.regions_size() - 2);
  if (below.file().inode() == file.inode() && below.file().path() == file.path() &&
      region.start() - below.end() <= kWidestGap) {
    below.set_end(region.end());
    process.mutable_regions()->RemoveLast();
  }
}

void read_process(std::int32_t pid, std::string_view status, state::Process& process) {
  state::Identity& identity = *process.mutable_identity();
  identity.set_pid(pid);
  process.set_parent_pid(last_number<std::int32_t>(status_values(status, "PPid")));
  std::int32_t living = pid;
  for (const std::int32_t tid : numbered_entries(fmt::format("/proc/{}/task", pid))) {
    std::string name = proc_text(pid, fmt::format("task/{}/comm", tid));
    if (!name.empty()) name.pop_back();
    name.resize(std::min<std::size_t>(name.size(), 15));
    // A main thread that has exited stays listed, and has no memory map, while the others run.
    if (tid == pid && state_in(status) == 'Z') {
      process.set_exited_main_name(name);
      continue;
    }
    if (process.threads().empty()) living = tid;
    state::Thread& thread = *process.add_threads();
    thread.set_tid(tid);
    if (!name.empty()) thread.add_names()->set_text(name);
  }
  if (living != pid) load_status(living, identity);
  Proc{}.read_cgroup(living, identity);
  std::array<char, PATH_MAX> exe{};
  if (::readlink(fmt::format("/proc/{}/exe", living).c_str(), exe.data(), exe.size() - 1) > 0) {
    process.set_exe(exe.data());
  }
  const std::string maps = proc_text(living, "maps", 64 * kMiB);
  const std::vector<std::string_view> lines = split(maps, '\n');
  for (std::size_t index = 0; index < lines.size(); ++index) {
    // Half, so that a scan alone never fills the table and asks for another.
    if (process.regions_size() < static_cast<int>(ProcessTable::kMaxRegions / 2))
      add_region(lines, index, process);
  }
}

}  // namespace

bool Proc::read_owner(std::int32_t pid, state::Identity& identity) const {
  struct stat folder {};
  if (::stat(fmt::format("/proc/{}", pid).c_str(), &folder) != 0) return false;
  identity.set_uid(folder.st_uid);
  identity.set_gid(folder.st_gid);
  return true;
}

bool Proc::read_status(std::int32_t pid, state::Identity& identity) const {
  return !load_status(pid, identity).empty();
}

std::int32_t Proc::find_thread(std::int32_t pid, std::int32_t namespace_tid) const {
  std::vector<std::int32_t> tids = numbered_entries(fmt::format("/proc/{}/task", pid));
  const auto inner = [pid](std::int32_t tid) {
    const std::string status = proc_text(pid, fmt::format("task/{}/status", tid));
    return last_number<std::int32_t>(status_values(status, "NSpid"));
  };
  // The trace is being overwritten meanwhile. Threads are listed in the order of their birth, and
  // so of their numbers, unless those have wrapped.
  const auto guess = std::partition_point(
      tids.begin(), tids.end(), [&](std::int32_t tid) { return inner(tid) < namespace_tid; });
  if (guess != tids.end() && inner(*guess) == namespace_tid) return *guess;
  tids.resize(std::min(tids.size(), kMaxThreadsSearched));
  const auto found = std::find_if(tids.begin(), tids.end(),
                                  [&](std::int32_t tid) { return inner(tid) == namespace_tid; });
  return found != tids.end() ? *found : 0;
}

void Proc::read_cgroup(std::int32_t pid, state::Identity& identity) const {
  // A process that is exiting shows the root in the legacy hierarchies, whatever it was in.
  const std::string text = proc_text(pid, "cgroup");
  const std::string path = cgroup_of(text);
  if (!text.empty() &&
      (path != "/" || ::access(fmt::format("/proc/{}/ns/mnt", pid).c_str(), F_OK) == 0)) {
    identity.set_cgroup(std::string{without_deleted(path)});
  }
}

bool Proc::read_members(const std::string& cgroup, std::unordered_set<std::int32_t>& pids) const {
  static const std::optional<std::string> root = perf_cgroup_root();
  if (!root) return false;
  bool whole = true;
  std::size_t folders = 0;
  const auto read = [&](const std::string& folder) {
    const auto text = read_file(folder + "/cgroup.procs", 64 * kMiB);
    ++folders;
    if (!text) return void(whole &= text.error().code == ENOENT || text.error().code == ENODEV);
    for (const std::string_view line : split(*text, '\n'))
      pids.insert(parse_number<std::int32_t>(line).value_or(0));
  };
  if (cgroup == "/") {
    read(*root);
  } else {
    scan_cgroups(*root + cgroup, [&](std::uint64_t /*id*/, const std::string& path) {
      read(*root + cgroup + path);
    });
  }
  pids.erase(0);  // Those of other pid namespaces.
  // One that is not there has been removed, unless its name may be from a legacy hierarchy.
  return whole && folders < ProcessTable::kMaxCgroups &&
         (folders != 0 || !root->ends_with("/unified"));
}

int Proc::read_fatal_signal(std::int32_t tid) const {
  constexpr std::size_t kExitCode = 52;
  constexpr std::int64_t kCoreWasDumped = 0x80;
  // Older kernels show a tracer's event here, above the signal's byte.
  const std::int64_t signal = stat_number(tid, kExitCode).value_or(0) & ~kCoreWasDumped;
  return signal < NSIG ? static_cast<int>(signal) : 0;
}

void Proc::read_command_line(std::int32_t pid, state::Identity& identity) const {
  const auto file = open_file(fmt::format("/proc/{}/cmdline", pid), O_RDONLY);
  std::array<char, kKiB> text{};
  const ssize_t size = file ? ::read(file->get(), text.data(), text.size()) : 0;
  if (size > 0) identity.set_command_line(text.data(), static_cast<std::size_t>(size));
}

void Proc::scan_processes(const state::Scan& scan,
                          const std::function<void(state::Scan)>& deliver) const {
  timespec uptime{};
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  const std::vector<std::int32_t> pids = numbered_entries("/proc");
  state::Scan part = scan;
  // False if the process is left for later.
  const auto add = [&](std::int32_t pid, bool even_if_stuck) {
    state::Process process;
    const std::string status = load_status(pid, *process.mutable_identity());
    if (state_in(status) == 'D' && !even_if_stuck) return false;
    if (status.empty()) return true;
    read_process(pid, status, process);
    process.set_born_ns(birth_of(pid, scan.began_ns(), uptime));
    *part.add_processes() = std::move(process);
    if (part.processes_size() >= kProcessesPerPart) deliver(std::exchange(part, scan));
    return true;
  };
  std::vector<std::int32_t> stuck;
  for (const std::int32_t pid : pids) {
    if (!add(pid, false)) stuck.push_back(pid);
  }
  deliver(std::exchange(part, scan));
  for (const std::int32_t pid : stuck) add(pid, true);
  part.set_last(true);
  part.mutable_pids()->Add(pids.begin(), pids.end());
  deliver(std::move(part));
}

void Proc::scan_cgroups(
    const std::string& root,
    const std::function<void(std::uint64_t, const std::string&)>& deliver) const {
  std::vector<std::string> waiting{""};
  for (std::size_t count = 0; !waiting.empty() && count < ProcessTable::kMaxCgroups; ++count) {
    const std::string path = std::move(waiting.back());
    waiting.pop_back();
    for_each_entry(root + path, [&](const dirent& entry) {
      const std::string_view name = entry.d_name;
      if (name == ".") deliver(entry.d_ino, path.empty() ? "/" : path);
      if (entry.d_type == DT_DIR && name != "." && name != "..")
        waiting.push_back(fmt::format("{}/{}", path, name));
    });
  }
}

}  // namespace itrace
