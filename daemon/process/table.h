// Every process that runs, or that the rings still mention. It does no I/O: the same changes in
// the same order give the same table, which is what lets a journal rebuild it.
#pragma once

#include <algorithm>
#include <utility>

#include <set>
#include "daemon/process/pod_table.h"
#include "daemon/process/process.h"
#include "daemon/rings/mentions.h"
#include "itrace/state/state.pb.h"

namespace itrace {

class ProcessTable {
 public:
  // Beyond these the oldest are dropped, and counted in News::evicted.
  static constexpr std::size_t kMaxExited = 32768;    // Programs, and threads apart.
  static constexpr std::uint32_t kMaxRegions = 8192;  // For each process.
  static constexpr std::size_t kMaxNames = 64;        // For each thread.
  static constexpr std::size_t kMaxCgroups = 65536;
  // For state::Change::rules, in every change that is not from a journal.
  static constexpr std::uint32_t kRules = 2;

  // A new file, with those who mapped it.
  struct Unsaved {
    struct Mapper {
      std::int32_t pid;
      std::uint64_t time_ns, start, end, offset;
    };
    std::shared_ptr<CodeFile> file;
    std::vector<Mapper> mappers;

    static Unsaved of(const Process& process, const Region& region) {
      return {region.file,
              {{process.pid, std::max(region.time_ns, process.start_ns), region.start, region.end,
                region.offset}}};
    }
  };
  // What the changes so far leave for the table's owner to do.
  struct News {
    std::vector<Unsaved> unsaved;
    std::vector<std::int32_t> started;
    std::set<std::int32_t> compiling;
    std::uint64_t evicted = 0;
    bool wants_scan = false;
  };

  // `restore` turns journalled code back into a handle.
  explicit ProcessTable(std::function<CodeHandle(SavedCode)> restore)
      : restore_(std::move(restore)) {}

  void apply(const state::Change& change);
  News take_news() { return std::exchange(news_, {}); }

  // The changes that would build this table from nothing. Call finish_replay() after applying
  // them: it returns the files whose saving had not ended.
  void checkpoint(const std::function<void(const state::Change&)>& emit) const;
  std::vector<Unsaved> finish_replay();

  // The files that running programs map.
  std::vector<Unsaved> mapped_files() const { return files_of(false); }

  // Whether enough has exited or been remapped to be worth a sweep.
  bool wants_sweep() const { return garbage_ >= sweep_at_; }
  bool needs_sweep() const { return garbage_ >= kMaxExited; }
  // Forgets what ended before `settled_ns` and is not mentioned.
  void sweep(const Mentions& mentions, std::uint64_t settled_ns);

  // Copies of the mentioned programs, and of all that are running.
  ProcessSet extract(const Mentions& mentions) const;

  ProcessSet& processes() { return set_; }
  PodTable& pods() { return pods_; }
  SharedText cgroup_path(std::uint64_t id) const;
  // Running and exited programs.
  std::pair<std::size_t, std::size_t> counts() const;

 private:
  using FileKey =
      std::tuple<std::uint64_t, std::uint64_t, std::uint32_t, std::uint32_t, std::string>;

  // Each once, by a program that still runs if there is one.
  std::vector<Unsaved> files_of(bool exited_too) const;
  void apply_record(Bytes record);
  void on_fork(const TaskBody& task);
  void on_exit(const TaskBody& task);
  void on_comm(Bytes record);
  void on_mmap(Bytes record);
  void on_identity(const state::Identity& identity);
  void on_scanned(const state::Scan& scan, const state::Process& scanned);
  void on_scan_end(const state::Scan& scan);
  void restore_entry(const state::Change& change);

  Process& start_program(Process process);
  Process& running_or_new(std::int32_t pid, std::uint64_t time_ns);
  void end_program(Process& process, std::uint64_t time_ns);
  void map_region(Process& process, Region region, FileKey key);
  void add_cgroup(std::uint64_t id, std::string_view path);
  void add_pod(const state::Change::Pod& pod);
  void move_to(SharedText cgroup, Process& process);
  void prune(Process& process, const Mentions& mentions, std::uint64_t since_ns,
             std::uint64_t settled_ns);

  std::function<CodeHandle(SavedCode)> restore_;
  ProcessSet set_;
  std::map<std::uint64_t, SharedText> cgroups_;
  PodTable pods_;
  std::uint64_t next_ticket_ = 1;
  std::uint32_t rules_ = 0;  // Of the change that is being applied.
  std::size_t garbage_ = 0;
  std::size_t sweep_at_ = 4096;
  News news_;
  // A file may be rewritten in place, so it is looked at anew in each change that maps it. This
  // holds the current change's files, and their places in `news_.unsaved`.
  std::map<FileKey, std::pair<std::shared_ptr<CodeFile>, std::size_t>> change_files_;
  // While a journal is replayed.
  std::unordered_map<std::uint64_t, std::shared_ptr<CodeFile>> replayed_files_;
  std::vector<std::shared_ptr<const Region>> replayed_regions_;
  std::size_t replayed_news_ = 0;
};

void save_code(const SavedCode& code, state::SavedCode& saved);

}  // namespace itrace
