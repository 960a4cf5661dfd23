#include "daemon/code/fetcher/fetcher.h"

#include <sys/sysmacros.h>

#include <set>

namespace itrace {
namespace {

constexpr auto kRetryEvery = std::chrono::minutes{5};
// Files that found no room wait for so long, in one batch of at most this many.
constexpr auto kCrowdedWait = std::chrono::milliseconds{100};
constexpr std::size_t kMaxCrowdedOut = 1024;

}  // namespace

CodeFetcher::CodeFetcher(Loop& loop, RingClock& clock, const Proc& proc, Tracker& tracker,
                         const PrivacyRules& privacy, CodeCache& code)
    : clock_(clock),
      proc_(proc),
      journal_(tracker.journal()),
      privacy_(privacy),
      code_(code),
      retry_timer_(loop),
      crowded_timer_(loop),
      jit_maps_(loop, clock, tracker, privacy, code),
      inbox_(loop) {
  tracker.mapped.listen([this](const auto& files, bool backlog) { save(files, backlog); });
}

int CodeFetcher::held_fd(const CodeFile& file) const {
  return memory_programs_.find(makedev(file.major, file.minor), file.inode);
}

std::optional<MappedFile> CodeFetcher::choose_mapper(const ProcessTable::Unsaved& unsaved,
                                                     bool backlog) {
  ProcessSet& processes = journal_.table().processes();
  const Process* chosen = nullptr;
  MappedFile file;
  file.path = unsaved.file->path;
  file.major = unsaved.file->major;
  file.minor = unsaved.file->minor;
  file.inode = unsaved.file->inode;
  file.generation = unsaved.file->generation;
  file.held = held_fd(*unsaved.file);
  for (auto mapper = unsaved.mappers.rbegin(); mapper != unsaved.mappers.rend(); ++mapper) {
    const Process* process = processes.at(mapper->pid, mapper->time_ns);
    if (process == nullptr || (chosen != nullptr && process->end_ns != 0)) continue;
    if (state::Identity owner; process->end_ns == 0 &&
                               proc_.read_owner(process->living_tid(), owner) &&
                               (owner.uid() != process->uid || owner.gid() != process->gid)) {
      owner.set_pid(mapper->pid);
      owner.set_time_ns(mapper->time_ns);
      journal_.identify(std::move(owner));
    }
    if (!privacy_.config.exclude.empty() && process->end_ns == 0) {
      // The record that gives the cgroup at an exec comes only after the program's mappings.
      state::Identity place;
      place.set_pid(mapper->pid);
      place.set_time_ns(mapper->time_ns);
      proc_.read_cgroup(process->living_tid(), place);
      if (place.has_cgroup() && (!process->cgroup || *process->cgroup != place.cgroup()))
        journal_.identify(std::move(place));
    }
    if (privacy_.excludes(process, process->pid)) continue;
    chosen = process;
    file.pid = process->living_tid();
    file.start = mapper->start;
    file.end = mapper->end;
    file.offset = mapper->offset;
    // A scan sees what is mapped now, whenever that began. A second try must not take a file that
    // has been overwritten since.
    const bool scanned =
        backlog && (mapper->time_ns == 0 || (!unsaved.file->code && process->end_ns == 0));
    const std::uint64_t seen_ns = scanned ? process->end_ns : mapper->time_ns;
    file.mapped_at_ns = scanned && seen_ns == 0 ? wall_clock_ns() : clock_.to_wall(seen_ns);
    if (process->end_ns == 0) break;
  }
  if (chosen == nullptr) return std::nullopt;
  constexpr std::uint32_t kNobody = 65534;
  file.uid = chosen->uid.value_or(kNobody);
  file.gid = chosen->uid ? chosen->gid : kNobody;
  for (int step = 0; step < 8 && chosen != nullptr; ++step) {
    chosen =
        processes.at(chosen->parent_pid, chosen->start_ns == 0 ? UINT64_MAX : chosen->start_ns);
    if (chosen != nullptr && processes.running(chosen->pid) != nullptr)
      file.ancestors.push_back(chosen->living_tid());
  }
  return file;
}

void CodeFetcher::save(const std::vector<ProcessTable::Unsaved>& files, bool backlog) {
  std::vector<CodeCache::Request> requests;
  for (const ProcessTable::Unsaved& unsaved : files) {
    std::optional<MappedFile> mapped = choose_mapper(unsaved, backlog);
    if (!mapped) {
      SavedCode refusal;
      refusal.problem = "it was mapped by a process that [privacy] excludes";
      on_saved(unsaved, std::make_shared<const SavedCode>(std::move(refusal)));
      continue;
    }
    const bool held = mapped->held >= 0;
    requests.push_back(
        {std::move(*mapped), [this, send = inbox_.sender(), unsaved, held](CodeHandle code) {
           send([this, unsaved, held, code = std::move(code)] {
             // An exec maps its program before it is reported, so the hold may have come since.
             if (!code->problem.empty() && !held && held_fd(*unsaved.file) >= 0)
               return save({unsaved}, false);
             on_saved(unsaved, code);
           });
         }});
  }
  if (!requests.empty()) code_.save(std::move(requests), backlog);
}

void CodeFetcher::secure(const std::vector<ProcessTable::Unsaved>& files,
                         const std::function<CodeCache::Done(std::size_t)>& done_for) {
  std::vector<CodeCache::Request> requests;
  for (std::size_t index = 0; index < files.size(); ++index) {
    // With nobody to ask, a copy that is there is still kept.
    requests.push_back({choose_mapper(files[index], true).value_or(MappedFile{}), done_for(index),
                        files[index].file->code});
  }
  code_.secure(std::move(requests));
}

void CodeFetcher::on_saved(const ProcessTable::Unsaved& unsaved, CodeHandle code) {
  CodeFile& file = *unsaved.file;
  if (!file.code && code->lacked_room && crowded_out_.size() < kMaxCrowdedOut) {
    crowded_out_.push_back(unsaved);
    if (!crowded_timer_.pending()) {
      crowded_timer_.start(kCrowdedWait, [this] { save_in_place_of_exited(); });
    }
  }
  // A second try can only improve on the first.
  if (file.code && !code->problem.empty() && (file.code->problem.empty() || !code->lacked_room))
    return;
  journal_.note_saved(file, std::move(code));
}

// Only the table knows which copies are of programs that have exited, and finding out takes a walk.
void CodeFetcher::save_in_place_of_exited() {
  std::set<std::string> running;
  for (const ProcessTable::Unsaved& mapped : journal_.table().mapped_files()) {
    if (mapped.file->code) running.insert(mapped.file->code->digest);
  }
  code_.set_running(std::move(running));
  save(std::exchange(crowded_out_, {}), true);
}

void CodeFetcher::replace_vanished() {
  const std::uint64_t gone = code_.vanished_copies();
  if (std::exchange(vanished_copies_, gone) != gone) retry_saving();
}

void CodeFetcher::retry_saving() {
  retry_timer_.start(kRetryEvery, [this] { retry_saving(); });
  std::vector<ProcessTable::Unsaved> files = journal_.table().mapped_files();
  std::erase_if(files, [this](const ProcessTable::Unsaved& mapped) {
    return !mapped.file->code || code_.has_copy(*mapped.file->code);
  });
  save(files, true);
}

}  // namespace itrace
