// The tracker's dealings with the code cache: whose mapping a file is saved through, and when.

#include "daemon/process/proc.h"
#include "daemon/process/tracker.h"

namespace itrace {
namespace {

constexpr auto kRetryEvery = std::chrono::minutes{5};

}  // namespace

std::optional<MappedFile> Tracker::choose_mapper(const ProcessTable::Unsaved& unsaved,
                                                 bool backlog) {
  ProcessSet& processes = table_.processes();
  const Process* chosen = nullptr;
  MappedFile file;
  file.path = unsaved.file->path;
  file.major = unsaved.file->major;
  file.minor = unsaved.file->minor;
  file.inode = unsaved.file->inode;
  file.generation = unsaved.file->generation;
  for (auto mapper = unsaved.mappers.rbegin(); mapper != unsaved.mappers.rend(); ++mapper) {
    const Process* process = processes.at(mapper->pid, mapper->time_ns);
    if (process == nullptr || (chosen != nullptr && process->end_ns != 0)) continue;
    if (state::Identity owner; process->end_ns == 0 && read_owner(mapper->pid, owner) &&
                               (owner.uid() != process->uid || owner.gid() != process->gid)) {
      owner.set_pid(mapper->pid);
      owner.set_time_ns(mapper->time_ns);
      identify(std::move(owner));
    }
    if (!exclude_.empty() && process->end_ns == 0) {
      // The record that gives the cgroup at an exec comes only after the program's mappings.
      state::Identity place;
      place.set_pid(mapper->pid);
      place.set_time_ns(mapper->time_ns);
      read_cgroup(mapper->pid, place);
      if (place.has_cgroup() && (!process->cgroup || *process->cgroup != place.cgroup()))
        identify(std::move(place));
    }
    if (process->is_excluded(process->pid, exclude_)) continue;
    chosen = process;
    file.pid = mapper->pid;
    file.start = mapper->start;
    file.end = mapper->end;
    // A scan sees what is mapped now, whenever that began. A second try must not take a file that
    // has been overwritten since.
    const bool is_current =
        backlog && process->end_ns == 0 && (!unsaved.file->code || mapper->time_ns == 0);
    file.mapped_at_ns = is_current ? wall_clock_ns() : clock_.to_wall(mapper->time_ns);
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
      file.ancestors.push_back(chosen->pid);
  }
  return file;
}

void Tracker::save(const std::vector<ProcessTable::Unsaved>& files, bool backlog) {
  std::vector<CodeCache::Request> requests;
  for (const ProcessTable::Unsaved& unsaved : files) {
    std::optional<MappedFile> mapped = choose_mapper(unsaved, backlog);
    if (!mapped) {
      SavedCode refusal;
      refusal.problem = "it was mapped by a process that [privacy] excludes";
      on_saved(*unsaved.file, std::make_shared<const SavedCode>(std::move(refusal)));
      continue;
    }
    requests.push_back(
        {std::move(*mapped), [this, send = sender(), file = unsaved.file](CodeHandle code) {
           send([this, file, code = std::move(code)] { on_saved(*file, code); });
         }});
  }
  if (!requests.empty()) code_.save(std::move(requests), backlog);
}

void Tracker::on_saved(CodeFile& file, CodeHandle code) {
  // A second try can only improve on the first.
  if (file.code && !code->problem.empty()) return;
  file.code = std::move(code);
  state::Change change;
  change.mutable_saved()->set_ticket(file.ticket);
  save_code(*file.code, *change.mutable_saved()->mutable_code());
  record(change);
}

void Tracker::retry_saving() {
  retry_timer_.start(kRetryEvery, [this] { retry_saving(); });
  save(table_.refused(), true);
}

}  // namespace itrace
