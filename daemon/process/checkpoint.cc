// Writes the process table out as journal entries, and reads it back.

#include <unordered_set>

#include "daemon/process/table.h"

namespace itrace {
namespace {

SavedCode load_code(const state::SavedCode& saved) {
  SavedCode code;
  code.problem = saved.problem();
  code.digest = saved.digest();
  code.size = saved.size();
  code.build_id = saved.build_id();
  code.build_id_offset = saved.build_id_offset();
  code.owner = saved.owner();
  code.lacked_room = saved.lacked_room();
  for (const auto& segment : saved.segments()) {
    code.segments.push_back(
        {segment.offset(), segment.address(), segment.file_size(), segment.flags()});
  }
  return code;
}

void save_file(const CodeFile& file, state::File& saved) {
  saved.set_ticket(file.ticket);
  saved.set_path(file.path);
  saved.set_major(file.major);
  saved.set_minor(file.minor);
  saved.set_inode(file.inode);
  saved.set_generation(file.generation);
  if (file.code) save_code(*file.code, *saved.mutable_code());
}

void save_region(const Region& region, std::uint64_t previous, state::Region& saved) {
  saved.set_time_ns(region.time_ns);
  saved.set_start(region.start);
  saved.set_end(region.end);
  saved.set_offset(region.offset);
  saved.set_protection(region.protection);
  saved.set_flags(region.flags);
  saved.mutable_file()->set_ticket(region.file->ticket);
  saved.set_previous(previous);
}

void save_dumps(const DumpHistory& dumps, state::DumpHistory& saved) {
  saved.set_never_until_ns(dumps.never_until_ns);
  saved.set_root_until_ns(dumps.root_until_ns);
}

DumpHistory load_dumps(const state::DumpHistory& saved) {
  return {saved.never_until_ns(), saved.root_until_ns()};
}

void save_process(const Process& process, state::Process& saved) {
  state::Identity& identity = *saved.mutable_identity();
  identity.set_pid(process.pid);
  identity.set_time_ns(UINT64_MAX);
  if (process.uid) identity.set_uid(*process.uid);
  identity.set_gid(process.gid);
  identity.set_namespace_pid(process.namespace_pid);
  if (process.cgroup) identity.set_cgroup(*process.cgroup);
  // Only a crash needs it, and an exited process has had its chance.
  if (process.command_line && process.end_ns == 0) identity.set_command_line(*process.command_line);
  for (const UndumpedMemory::Range& range : process.undumped.ranges()) {
    state::Identity::Undumped& added = *identity.add_undumped();
    added.set_start(range.start);
    added.set_end(range.end);
    added.set_until_ns(range.until_ns);
  }
  saved.set_parent_pid(process.parent_pid);
  saved.set_start_ns(process.start_ns);
  saved.set_end_ns(process.end_ns);
  saved.set_by_exec(process.by_exec);
  save_dumps(process.reported_dumps, *saved.mutable_reported_dumps());
  save_dumps(process.guessed_dumps, *saved.mutable_guessed_dumps());
  if (process.exe) saved.set_exe(*process.exe);
  for (const auto& [tid, thread] : process.threads) {
    state::Thread& saved_thread = *saved.add_threads();
    saved_thread.set_tid(tid);
    saved_thread.set_start_ns(thread.start_ns);
    saved_thread.set_end_ns(thread.end_ns);
    for (const Thread::Name& name : thread.names) {
      state::Thread::Name& saved_name = *saved_thread.add_names();
      saved_name.set_time_ns(name.time_ns);
      saved_name.set_text(name.text);
    }
  }
}

Process load_process(const state::Process& saved) {
  Process process;
  process.pid = saved.identity().pid();
  process.parent_pid = saved.parent_pid();
  process.start_ns = saved.start_ns();
  process.end_ns = saved.end_ns();
  process.by_exec = saved.by_exec();
  process.reported_dumps = load_dumps(saved.reported_dumps());
  process.guessed_dumps = load_dumps(saved.guessed_dumps());
  if (!saved.exe().empty()) process.exe = std::make_shared<const std::string>(saved.exe());
  for (const state::Thread& saved_thread : saved.threads()) {
    Thread& thread = process.threads[saved_thread.tid()];
    thread = {saved_thread.start_ns(), saved_thread.end_ns(), {}};
    for (const auto& name : saved_thread.names())
      thread.names.push_back({name.time_ns(), name.text()});
    if (thread.end_ns == 0) ++process.running_threads;
  }
  return process;
}

}  // namespace

void save_code(const SavedCode& code, state::SavedCode& saved) {
  saved.set_problem(code.problem);
  saved.set_digest(code.digest);
  saved.set_size(code.size);
  saved.set_build_id(code.build_id);
  saved.set_build_id_offset(code.build_id_offset);
  saved.set_owner(code.owner);
  saved.set_lacked_room(code.lacked_room);
  for (const Segment& segment : code.segments) {
    state::SavedCode::Segment& saved_segment = *saved.add_segments();
    saved_segment.set_offset(segment.offset);
    saved_segment.set_address(segment.address);
    saved_segment.set_file_size(segment.file_size);
    saved_segment.set_flags(segment.flags);
  }
}

void ProcessTable::checkpoint(const std::function<void(const state::Change&)>& emit) const {
  // One message for each kind of entry, so that each keeps its allocations.
  state::Change other;
  state::Change region_change;
  state::Change process_change;
  other.set_next_ticket(next_ticket_);
  emit(other);
  pods_.checkpoint(emit);
  for (const auto& [id, path] : cgroups_) {
    other.mutable_cgroup()->set_id(id);
    other.mutable_cgroup()->set_path(*path);
    emit(other);
  }
  std::unordered_set<const CodeFile*> files;
  std::unordered_map<const Region*, std::uint64_t> numbers{{nullptr, 0}};
  std::vector<const Region*> unwritten;
  for (const auto& [pid, programs] : set_.by_pid) {
    for (const Process& process : programs) {
      for (const Region* region = process.newest_region.get(); !numbers.contains(region);
           region = region->previous.get()) {
        unwritten.push_back(region);
      }
      for (; !unwritten.empty(); unwritten.pop_back()) {
        const Region& region = *unwritten.back();
        if (files.insert(region.file.get()).second) {
          other.mutable_file()->Clear();
          save_file(*region.file, *other.mutable_file());
          emit(other);
        }
        save_region(region, numbers[region.previous.get()], *region_change.mutable_region());
        emit(region_change);
        numbers.emplace(&region, numbers.size());
      }
      state::Process& saved = *process_change.mutable_process();
      saved.Clear();
      save_process(process, saved);
      saved.set_newest_region(numbers[process.newest_region.get()]);
      emit(process_change);
    }
  }
}

void ProcessTable::restore_entry(const state::Change& change) {
  const auto region_numbered = [this](std::uint64_t number) {
    return number - 1 < replayed_regions_.size() ? replayed_regions_[number - 1] : nullptr;
  };
  if (change.has_next_ticket()) {
    next_ticket_ = change.next_ticket();
  } else if (change.has_file()) {
    const state::File& file = change.file();
    replayed_files_[file.ticket()] = std::make_shared<CodeFile>(
        CodeFile{file.ticket(), file.path(), file.major(), file.minor(), file.inode(),
                 file.generation(), file.has_code() ? restore_(load_code(file.code())) : nullptr});
  } else if (change.has_saved()) {
    for (; replayed_news_ < news_.unsaved.size(); ++replayed_news_) {
      const std::shared_ptr<CodeFile>& file = news_.unsaved[replayed_news_].file;
      replayed_files_[file->ticket] = file;
    }
    const auto file = replayed_files_.find(change.saved().ticket());
    // Should the replay have numbered files otherwise, saving one again beats the wrong code.
    if (file != replayed_files_.end() &&
        (change.saved().inode() == 0 || change.saved().inode() == file->second->inode)) {
      file->second->code = restore_(load_code(change.saved().code()));
    }
  } else if (change.has_region()) {
    const state::Region& saved = change.region();
    std::shared_ptr<CodeFile>& file = replayed_files_[saved.file().ticket()];
    if (!file) file = std::make_shared<CodeFile>();
    Process chain;
    chain.newest_region = region_numbered(saved.previous());
    chain.add_region({saved.time_ns(),
                      saved.start(),
                      saved.end(),
                      saved.offset(),
                      saved.protection(),
                      saved.flags(),
                      file,
                      {},
                      0});
    replayed_regions_.push_back(chain.newest_region);
  } else if (change.has_process()) {
    Process process = load_process(change.process());
    process.newest_region = region_numbered(change.process().newest_region());
    if (process.end_ns != 0) ++garbage_;
    std::vector<Process>& programs = set_.by_pid[process.pid];
    const bool goes_on = process.by_exec && !programs.empty();
    process.born_ns = goes_on ? programs.back().born_ns : process.start_ns;
    programs.push_back(std::move(process));
    on_identity(change.process().identity());
  }
}

std::vector<ProcessTable::Unsaved> ProcessTable::finish_replay() {
  news_ = {};
  replayed_files_ = {};
  replayed_regions_ = {};
  replayed_news_ = 0;
  std::vector<Unsaved> files = files_of(true);
  std::erase_if(files, [](const Unsaved& each) { return each.file->code != nullptr; });
  std::sort(files.begin(), files.end(),
            [](const Unsaved& a, const Unsaved& b) { return a.file->ticket < b.file->ticket; });
  return files;
}

}  // namespace itrace
