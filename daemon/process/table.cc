#include "daemon/process/table.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "daemon/process/regions.h"

namespace itrace {
namespace {

// A chain is looked over each time that it has grown by this much.
constexpr std::uint32_t kMergeEvery = 128;
// The threads of a process that is killed all end within this time.
constexpr std::uint64_t kDyingNs = 1'000'000'000;

SharedText share(std::string_view text) { return std::make_shared<const std::string>(text); }

void set_text(SharedText& field, std::string_view text) {
  if (!field || *field != text) field = share(text);
}

void rename(Thread& thread, std::uint64_t time_ns, std::string_view name) {
  if (!thread.names.empty() && thread.names.back().text == name) return;
  // The first name stays: it is the one that people know the program by.
  if (thread.names.size() >= ProcessTable::kMaxNames) thread.names.erase(thread.names.begin() + 1);
  thread.names.push_back({time_ns, std::string{name}});
}

Thread& start_thread(Process& process, std::int32_t tid, std::uint64_t time_ns) {
  const auto [place, added] = process.threads.try_emplace(tid);
  if (added || place->second.end_ns != 0) {
    place->second = {time_ns, 0, {}};
    ++process.running_threads;
  }
  return place->second;
}

// What a fork or an exec hands on.
Process heir_of(const Process* process, std::int32_t pid, std::uint64_t time_ns) {
  Process heir;
  heir.pid = pid;
  heir.start_ns = heir.born_ns = time_ns;
  if (process == nullptr) return heir;
  heir.uid = process->uid;
  heir.gid = process->gid;
  heir.cgroup = process->cgroup;
  heir.pod = process->pod;
  if (process->pid == pid) {
    heir.parent_pid = process->parent_pid;
    heir.namespace_pid = process->namespace_pid;
    heir.born_ns = process->born_ns;
  }
  return heir;
}

using Earliest = std::unordered_map<std::int32_t, std::uint64_t>;

Earliest earliest_by_pid(const Mentions& mentions) {
  Earliest earliest;
  for (const auto& [tid, mention] : mentions) {
    auto& time = earliest.try_emplace(mention.pid, UINT64_MAX).first->second;
    time = std::min(time, mention.since_ns);
  }
  return earliest;
}

// How many of a pid's programs had been succeeded by `time_ns`.
std::ptrdiff_t succeeded_by(const std::vector<Process>& programs, std::uint64_t time_ns) {
  return std::count_if(programs.begin() + 1, programs.end(),
                       [&](const Process& next) { return next.start_ns <= time_ns; });
}

}  // namespace

void ProcessTable::apply(const state::Change& change) {
  rules_ = change.rules();
  if (change.has_records()) {
    for_each_record(bytes_of(change.records()), [this](Bytes record) { apply_record(record); });
  } else if (change.has_identity()) {
    on_identity(change.identity());
  } else if (change.has_scan()) {
    for (const state::Process& scanned : change.scan().processes()) {
      on_scanned(change.scan(), scanned);
    }
    if (change.scan().last()) on_scan_end(change.scan());
  } else if (change.has_cgroup()) {
    add_cgroup(change.cgroup().id(), change.cgroup().path());
  } else if (change.has_pod()) {
    add_pod(change.pod());
  } else {
    restore_entry(change);
  }
  change_files_.clear();
}

void ProcessTable::apply_record(Bytes record) {
  switch (header_of(record).type) {
    case PERF_RECORD_FORK:
      return on_fork(body_of<TaskBody>(record));
    case PERF_RECORD_EXIT:
      return on_exit(body_of<TaskBody>(record));
    case PERF_RECORD_COMM:
      return on_comm(record);
    case PERF_RECORD_MMAP2:
      return on_mmap(record);
    case PERF_RECORD_CGROUP:
      return add_cgroup(body_of<std::uint64_t>(record), text_after<std::uint64_t>(record));
    case PERF_RECORD_SAMPLE: {  // At an exec or exit, with nothing but the cgroup.
      const Origin origin = origin_of(record);
      Process* process = set_.at(origin.pid, origin.time);
      SharedText path = cgroup_path(load<std::uint64_t>(record, sizeof(SampleHead)));
      // Where the unified hierarchy is unused, /proc knows better.
      if (process != nullptr && path && (*path != "/" || !process->cgroup)) {
        move_to(std::move(path), *process);
      }
      return;
    }
    default:
      return;
  }
}

Process& ProcessTable::start_program(Process process) {
  std::vector<Process>& programs = set_.by_pid[process.pid];
  if (!programs.empty()) {
    process.start_ns = std::max(process.start_ns, programs.back().start_ns);
    if (programs.back().end_ns == 0) end_program(programs.back(), process.start_ns);
  }
  start_thread(process, process.pid, process.start_ns);
  news_.started.push_back(process.pid);
  return programs.emplace_back(std::move(process));
}

Process& ProcessTable::running_or_new(std::int32_t pid, std::uint64_t time_ns) {
  Process* process = set_.running(pid);
  return process != nullptr ? *process : start_program(heir_of(nullptr, pid, time_ns));
}

void ProcessTable::end_program(Process& process, std::uint64_t time_ns) {
  process.end_ns = std::max<std::uint64_t>(time_ns, 1);
  ++garbage_;
}

void ProcessTable::on_fork(const TaskBody& task) {
  if (task.pid <= 0) return;  // Outside our pid namespace.
  const Process* parent = set_.running(task.parent_pid);
  const std::string name{parent != nullptr ? parent->name(task.parent_tid) : ""};
  if (task.pid != task.tid) {
    rename(start_thread(running_or_new(task.pid, task.time), task.tid, task.time), task.time, name);
    return;
  }
  Process child = heir_of(parent, task.pid, task.time);
  child.parent_pid = task.parent_pid;
  if (parent != nullptr) {
    child.exe = parent->exe;
    child.command_line = parent->command_line;
    child.guessed_dumps.note(parent->guessed_dumps.at(task.time), task.time);
    child.newest_region = parent->newest_region;
  }
  rename(start_program(std::move(child)).threads[task.pid], task.time, name);
}

void ProcessTable::on_exit(const TaskBody& task) {
  Process* process = set_.running(task.pid);
  if (process == nullptr) return;
  const auto thread = process->threads.find(task.tid);
  if (thread == process->threads.end() || thread->second.end_ns != 0) return;
  thread->second.end_ns = task.time;
  if (--process->running_threads == 0) return end_program(*process, task.time);
  ++garbage_;
}

void ProcessTable::on_comm(Bytes record) {
  const auto who = body_of<ThreadBody>(record);
  if (who.pid <= 0) return;
  const std::uint64_t time = origin_of(record).time;
  if ((header_of(record).misc & PERF_RECORD_MISC_COMM_EXEC) != 0) {
    Process program = heir_of(set_.running(who.pid), who.pid, time);
    program.by_exec = true;
    start_program(std::move(program));
  }
  Process& process = running_or_new(who.pid, time);
  // One thread may rename another that has just exited, which must not revive it.
  const auto known = process.threads.find(who.tid);
  rename(known != process.threads.end() ? known->second : start_thread(process, who.tid, time),
         time, text_after<ThreadBody>(record));
}

void ProcessTable::on_mmap(Bytes record) {
  const auto body = body_of<Mmap2Body>(record);
  if (body.pid <= 0) return;
  const std::uint64_t time = origin_of(record).time;
  // At the exec of a program that it will not dump, such as a set-user-ID one, the kernel detaches
  // the task's own events, and reports that to everybody as an exit. The mappings that follow show
  // that it lives.
  if (Process* last = set_.at(body.pid, time);
      last != nullptr && last->end_ns != 0 && last->by_exec && !last->newest_region) {
    last->end_ns = last->threads[body.pid].end_ns = 0;
    last->running_threads = 1;
    last->guessed_dumps.note(Dumpable::kNever, time);
    news_.started.push_back(body.pid);
  }
  Process& process = running_or_new(body.pid, time);
  map_region(process,
             {time,
              body.start,
              body.start + body.length,
              body.offset,
              body.protection,
              body.flags,
              {},
              {},
              0},
             {body.inode, body.generation, body.major, body.minor,
              std::string{text_after<Mmap2Body>(record)}});
  // The kernel maps the program before its interpreter.
  if (!process.exe && process.by_exec && body.inode != 0) {
    const std::shared_ptr<CodeFile>& file = process.newest_region->file;
    process.exe = SharedText{file, &file->path};
  }
}

// Each mapping of no file takes one ticket, whatever becomes of it. Sweeps are not journalled, so
// the tickets of later files must not depend on what the chain holds.
void ProcessTable::map_region(Process& process, Region region, FileKey key) {
  const auto& [inode, generation, major, minor, path] = key;
  if (rules_ >= 2 && is_anonymous(inode, path) && is_moved_code(process, region)) return;
  if (may_be_compiled(inode, path)) news_.compiling.insert(process.pid);
  if (inode == 0) {  // A JIT compiler makes the same pages executable over and over.
    const Region* recent = process.newest_region.get();
    for (int i = 0; i < 16 && recent != nullptr && recent->file->inode == 0; ++i) {
      if (recent->start <= region.start && recent->end >= region.end &&
          recent->file->path == path) {
        if (rules_ != 0) ++next_ticket_;
        return;
      }
      recent = recent->previous.get();
    }
  }
  auto& [file, place] = change_files_[key];
  if (!file) {
    file = std::make_shared<CodeFile>(
        CodeFile{next_ticket_++, path, major, minor, inode, generation, {}});
    place = news_.unsaved.size();
    if (inode != 0) news_.unsaved.push_back({file, {}});
  } else if (inode == 0 && rules_ != 0) {
    ++next_ticket_;
  }
  if (inode != 0) {
    news_.unsaved[place].mappers.push_back(
        {process.pid, region.time_ns, region.start, region.end, region.offset});
  }
  region.file = file;
  process.add_region(std::move(region));
  if (process.newest_region->depth > 64) ++garbage_;
  if (rules_ != 0 && process.newest_region->depth % kMergeEvery == 0)
    merge_compiled_regions(process);
  if (process.newest_region->depth <= kMaxRegions) return;

  // Keep the program with its first libraries, and the newest. A scan finds what is still mapped.
  std::vector<const Region*> kept = process.regions();
  kept.erase(kept.begin() + kMaxRegions / 4, kept.end() - kMaxRegions / 2);
  rebuild_regions(process, kept);
  news_.evicted += kMaxRegions / 4;
  news_.wants_scan = true;
}

void ProcessTable::add_cgroup(std::uint64_t id, std::string_view path) {
  // No record says that a cgroup has gone. Ids grow, and the oldest are the long-lived services.
  if (cgroups_.size() >= kMaxCgroups) {
    const auto middle = std::next(cgroups_.begin(), kMaxCgroups / 4);
    cgroups_.erase(middle, std::next(middle, kMaxCgroups / 4));
  }
  set_text(cgroups_[id], path);
  pods_.find(path);  // So that its pod is read before any process can come and go.
}

void ProcessTable::move_to(SharedText cgroup, Process& process) {
  if (process.cgroup && *process.cgroup == *cgroup) return;
  process.pod = pods_.find(*cgroup);
  process.cgroup = std::move(cgroup);
}

void ProcessTable::add_pod(const state::Change::Pod& pod) {
  pods_.add(pod);
  for (auto& [pid, programs] : set_.by_pid) {
    for (Process& process : programs) {
      if (process.cgroup && process.cgroup->find(pod.container_id()) != std::string::npos)
        process.pod = pods_.find(*process.cgroup);
    }
  }
}

SharedText ProcessTable::cgroup_path(std::uint64_t id) const {
  const auto found = cgroups_.find(id);
  return found == cgroups_.end() ? nullptr : found->second;
}

void ProcessTable::on_identity(const state::Identity& identity) {
  Process* process = set_.at(identity.pid(), identity.time_ns());
  // The watch says a thing once, so it is kept even if the process's own records were lost.
  if (process == nullptr && (identity.has_reported_dumpable() || !identity.undumped().empty())) {
    process = &running_or_new(identity.pid(), identity.time_ns());
  }
  if (process == nullptr) return;
  if (identity.has_reported_dumpable()) {
    process->reported_dumps.note(Dumpable{identity.reported_dumpable()}, identity.time_ns());
  }
  if (identity.has_guessed_dumpable()) {
    process->guessed_dumps.note(Dumpable{identity.guessed_dumpable()}, identity.time_ns());
  }
  for (const state::Identity::Undumped& range : identity.undumped())
    process->undumped.note({range.start(), range.end(), range.until_ns()});
  if (identity.has_uid()) process->uid = identity.uid();
  if (identity.has_gid()) process->gid = identity.gid();
  if (identity.has_namespace_pid()) process->namespace_pid = identity.namespace_pid();
  if (identity.has_cgroup()) move_to(share(identity.cgroup()), *process);
  if (identity.has_command_line()) set_text(process->command_line, identity.command_line());
}

void ProcessTable::on_scanned(const state::Scan& scan, const state::Process& scanned) {
  const std::int32_t pid = scanned.identity().pid();
  Process* process = set_.at(pid, UINT64_MAX);
  if (process != nullptr && process->end_ns > scan.began_ns()) return;  // Exited meanwhile.

  std::set<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>> known;
  if (process != nullptr && process->end_ns == 0) {
    for (const Region* region : visible_regions(*process, UINT64_MAX)) {
      known.emplace(region->start, region->offset, region->file->inode);
    }
  }
  const auto is_known = [&](const state::Region& region) {
    return known.contains({region.start(), region.offset(), region.file().inode()});
  };
  // The pid has had a new owner since the table last heard of it.
  const bool reborn = scanned.born_ns() > scan.missed_since_ns() &&
                      (process == nullptr || scanned.born_ns() > process->start_ns);
  const bool lives = process != nullptr && process->end_ns == 0 && !reborn;
  // Another program would have its code at other addresses.
  const auto& regions = scanned.regions();
  const bool same =
      lives && (known.empty() || regions.empty() || !process->exe || is_known(regions[0]) ||
                (without_deleted(*process->exe) == without_deleted(scanned.exe()) &&
                 std::any_of(regions.begin(), regions.end(), is_known)));
  if (!same) {
    if (process != nullptr && process->start_ns > scan.began_ns()) return;  // The scan is stale.
    std::uint64_t start =
        process == nullptr ? 0 : std::max(scan.missed_since_ns(), process->end_ns);
    if (reborn) start = std::max(start, scanned.born_ns());
    Process program = heir_of(lives ? process : nullptr, pid, start);
    // Reports about it were taken to be about its predecessor.
    if (process != nullptr) {
      program.reported_dumps = process->reported_dumps;
      program.undumped = process->undumped;
    }
    process = &start_program(std::move(program));
    news_.started.pop_back();
    known.clear();
  }
  const std::uint64_t since =
      same ? std::max(scan.missed_since_ns(), process->start_ns) : process->start_ns;
  if (process->parent_pid == 0) process->parent_pid = scanned.parent_pid();
  if (!process->exe && !scanned.exe().empty()) process->exe = share(scanned.exe());
  for (const state::Region& region : regions) {
    if (is_known(region)) continue;
    const state::File& file = region.file();
    map_region(*process,
               {since,
                region.start(),
                region.end(),
                region.offset(),
                region.protection(),
                region.flags(),
                {},
                {},
                0},
               {file.inode(), 0, file.major(), file.minor(), file.path()});
  }

  if (Thread& main = process->threads[pid];
      main.names.empty() && !scanned.exited_main_name().empty()) {
    rename(main, main.start_ns, scanned.exited_main_name());
  }
  std::unordered_set<std::int32_t> listed;
  for (const state::Thread& thread : scanned.threads()) {
    listed.insert(thread.tid());
    const auto old = process->threads.find(thread.tid());
    if (old != process->threads.end() && old->second.end_ns > scan.began_ns()) continue;
    Thread& entry = start_thread(*process, thread.tid(), since);
    if (thread.names().empty() ||
        (!entry.names.empty() && entry.names.back().time_ns > scan.began_ns()))
      continue;
    rename(entry, entry.names.empty() ? entry.start_ns : scan.began_ns(), thread.names(0).text());
  }
  state::Identity identity = scanned.identity();
  identity.set_time_ns(std::max(scan.began_ns(), process->start_ns));
  on_identity(identity);
  for (auto& [tid, thread] : process->threads) {
    if (listed.contains(tid) || thread.start_ns > scan.began_ns()) continue;
    on_exit({pid, 0, tid, 0, scan.began_ns()});
  }
}

void ProcessTable::on_scan_end(const state::Scan& scan) {
  const std::unordered_set<std::int32_t> listed{scan.pids().begin(), scan.pids().end()};
  for (auto& [pid, programs] : set_.by_pid) {
    Process& latest = programs.back();
    if (latest.end_ns == 0 && latest.start_ns < scan.began_ns() && !listed.contains(pid)) {
      end_program(latest, scan.began_ns());
    }
  }
}

// Drops the threads and regions of one program that no ring can need.
void ProcessTable::prune(Process& process, const Mentions& mentions, std::uint64_t since_ns,
                         std::uint64_t settled_ns) {
  const bool crowded =
      process.threads.size() > kMaxExited + static_cast<std::size_t>(process.running_threads);
  std::erase_if(process.threads, [&](const auto& entry) {
    const std::uint64_t end = entry.second.end_ns;
    if (entry.first == process.pid || end == 0 || (end > settled_ns && !crowded)) return false;
    // A crash's snapshot lists the threads that died with it, however long they had slept.
    if (!crowded && process.end_ns != 0 && end + kDyingNs > process.end_ns) return false;
    if (crowded && mentions.contains(entry.first)) ++news_.evicted;
    return crowded || !mentions.contains(entry.first);
  });
  // A chain that forks still share is left as it is.
  if (process.newest_region.use_count() != 1 || process.newest_region->depth <= 64) return;
  const std::vector<const Region*> kept = visible_regions(process, since_ns);
  // A rebuilt chain is no longer shared with its forks, so it has to be worth that.
  if (kept.size() < process.newest_region->depth * 3 / 4) rebuild_regions(process, kept);
}

void ProcessTable::sweep(const Mentions& mentions, std::uint64_t settled_ns) {
  const Earliest earliest = earliest_by_pid(mentions);
  std::vector<std::uint64_t> ends;
  for (auto entry = set_.by_pid.begin(); entry != set_.by_pid.end();) {
    std::vector<Process>& programs = entry->second;
    const auto mention = earliest.find(entry->first);
    const std::uint64_t last_end = programs.back().end_ns;
    if (mention == earliest.end() && last_end != 0 && last_end < settled_ns) {
      entry = set_.by_pid.erase(entry);
      continue;
    }
    const std::uint64_t since =
        std::min(settled_ns, mention == earliest.end() ? UINT64_MAX : mention->second);
    programs.erase(programs.begin(), programs.begin() + succeeded_by(programs, since));
    for (Process& process : programs) {
      prune(process, mentions, since, settled_ns);
      if (process.end_ns != 0) ends.push_back(process.end_ns);
    }
    ++entry;
  }
  if (ends.size() > kMaxExited) {
    const auto cut = ends.end() - kMaxExited;
    std::nth_element(ends.begin(), cut, ends.end());
    for (auto& [pid, programs] : set_.by_pid) {
      news_.evicted += std::erase_if(programs, [&](const Process& process) {
        return process.end_ns != 0 && process.end_ns < *cut;
      });
    }
    std::erase_if(set_.by_pid, [](const auto& entry) { return entry.second.empty(); });
  }
  garbage_ = 0;
  sweep_at_ = std::max<std::size_t>(4096, set_.by_pid.size() / 2);
}

ProcessSet ProcessTable::extract(const Mentions& mentions) const {
  const Earliest earliest = earliest_by_pid(mentions);
  ProcessSet copy;
  for (const auto& [pid, programs] : set_.by_pid) {
    const auto mention = earliest.find(pid);
    if (mention == earliest.end() && programs.back().end_ns != 0) continue;
    const std::uint64_t since = mention == earliest.end() ? UINT64_MAX : mention->second;
    copy.by_pid[pid].assign(programs.begin() + succeeded_by(programs, since), programs.end());
  }
  return copy;
}

std::vector<ProcessTable::Unsaved> ProcessTable::files_of(bool exited_too) const {
  std::vector<Unsaved> files;
  std::unordered_set<const Region*> regions;
  std::unordered_set<const CodeFile*> listed;
  const auto add_files = [&](bool exited) {
    for (const auto& [pid, programs] : set_.by_pid) {
      for (const Process& process : programs) {
        if ((process.end_ns != 0) != exited) continue;
        for (const Region* region : process.unseen_regions(regions)) {
          if (region->file->inode == 0 || !listed.insert(region->file.get()).second) continue;
          files.push_back(Unsaved::of(process, *region));
        }
      }
    }
  };
  add_files(false);
  if (exited_too) add_files(true);
  return files;
}

std::pair<std::size_t, std::size_t> ProcessTable::counts() const {
  std::size_t running = 0;
  std::size_t all = 0;
  for (const auto& [pid, programs] : set_.by_pid) {
    running += programs.back().end_ns == 0 ? 1 : 0;
    all += programs.size();
  }
  return {running, all - running};
}

}  // namespace itrace
