// Processes as they were over time.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "daemon/code/code_cache.h"
#include "lib/base/match.h"

namespace itrace {

// A file as it was when somebody mapped it, or the name of a mapping that has no file.
struct CodeFile {
  std::uint64_t ticket = 0;  // Names it in the journal.
  std::string path;
  std::uint32_t major = 0;
  std::uint32_t minor = 0;
  std::uint64_t inode = 0;  // Zero if it is no file.
  std::uint64_t generation = 0;
  CodeHandle code;  // Null until saving has ended. Loop thread only; the rest never changes.
};

// An executable mapping. Each links to the one before it, so that a fork shares them all. The
// kernel does not report unmapping: a region lasts until a later one covers it.
struct Region {
  std::uint64_t time_ns = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::uint32_t protection = 0;
  std::uint32_t flags = 0;
  std::shared_ptr<CodeFile> file;
  std::shared_ptr<const Region> previous;
  std::uint32_t depth = 0;  // The length of the chain that ends here.
};

struct Thread {
  struct Name {
    std::uint64_t time_ns = 0;
    std::string text;
  };

  std::uint64_t start_ns = 0;
  std::uint64_t end_ns = 0;  // Zero while it runs.
  std::vector<Name> names;   // Oldest first.
};

// For whom the kernel would dump a process's memory. The numbers are the kernel's, and are stored.
enum class Dumpable : std::uint32_t { kNever = 0, kOwner = 1, kRoot = 2 };

// A restriction covers all that came before it too, since the kernel would keep that back as well.
struct DumpHistory {
  void note(Dumpable now, std::uint64_t time_ns);
  Dumpable at(std::uint64_t time_ns) const;

  // UINT64_MAX while the restriction lasts.
  std::uint64_t never_until_ns = 0;
  std::uint64_t root_until_ns = 0;
};

// Memory near a process's stacks that MADV_DONTDUMP has taken out of its core dumps.
class UndumpedMemory {
 public:
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t until_ns = 0;
  };

  // Beyond 64 ranges, the nearest grows to cover the new one.
  void note(const Range& range);
  // How much may be kept of a copy that was made from `address` upwards.
  std::uint64_t room_above(std::uint64_t address, std::uint64_t time_ns) const;
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

using SharedText = std::shared_ptr<const std::string>;

// One program in one process: from a fork or exec to the next exec or the exit.
struct Process {
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::int32_t namespace_pid = 0;
  std::int32_t running_threads = 0;
  std::uint64_t start_ns = 0;  // Zero if it was there before us.
  std::uint64_t end_ns = 0;    // Zero while it runs.
  bool by_exec = false;
  // The same for all programs of one process, and different for another owner of the pid.
  std::uint64_t born_ns = 0;
  DumpHistory reported_dumps;  // By the dump watch, which is exact for as long as it runs.
  DumpHistory guessed_dumps;   // From /proc, execs and the parent.
  UndumpedMemory undumped;
  // As last seen: no record carries them, so they are the parent's until /proc has been read.
  std::optional<std::uint32_t> uid;
  std::uint32_t gid = 0;
  SharedText cgroup;
  std::shared_ptr<const Pod> pod;  // That of the cgroup.
  SharedText exe;
  SharedText command_line;  // With a NUL after each word.
  std::map<std::int32_t, Thread> threads;
  std::shared_ptr<const Region> newest_region;

  // The thread's latest name, or else the main thread's.
  std::string_view name(std::int32_t tid) const;
  // A thread through which /proc shows the process: a main thread that has exited has no memory.
  std::int32_t living_tid() const;
  Subject subject(std::int32_t tid) const;
  // Whether `test` holds for the thread under any name that the process has had.
  bool ever(std::int32_t tid, const std::function<bool(const Subject&)>& test) const;

  // Oldest first.
  std::vector<const Region*> regions() const;
  // Those that are not yet in `seen`, which they are added to: forks share most of theirs.
  std::vector<const Region*> unseen_regions(std::unordered_set<const Region*>& seen) const;
  void add_region(Region region);
};

// A path without the kernel's " (deleted)".
std::string_view without_deleted(std::string_view path);

// For each pid, its programs in time order.
class ProcessSet {
 public:
  using Map = std::unordered_map<std::int32_t, std::vector<Process>>;

  // The program that `pid` ran at that time. The kernel goes on sampling a task for a moment after
  // reporting its exit, so a program is taken to last until the next one starts.
  const Process* at(std::int32_t pid, std::uint64_t time_ns) const;
  Process* at(std::int32_t pid, std::uint64_t time_ns) {
    return const_cast<Process*>(std::as_const(*this).at(pid, time_ns));
  }
  // Null if it has exited.
  Process* running(std::int32_t pid);

  Map by_pid;
};

}  // namespace itrace
