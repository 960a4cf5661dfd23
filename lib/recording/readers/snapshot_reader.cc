#include "lib/recording/readers/snapshot_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include <climits>
#include "itrace/v1/details.pb.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/base/scratch.h"
#include "lib/perf/record.h"
#include "lib/recording/readers/history_reader.h"
#include "lib/recording/readers/perf_reader.h"
#include "lib/recording/readers/redacted_reader.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::decode {
namespace {

class SavedCodeFinder final : public CodeFinder {
 public:
  SavedCodeFinder(const v1::Snapshot& manifest, const std::string& folder) {
    for (const v1::Code& code : manifest.code()) {
      const std::string file = folder + "/" + code.file();
      if (code.kind() == "kallsyms") {
        kallsyms_ = file;
      } else if (code.kind() == "jit_map") {
        jit_maps_[code.pid()] = file;
      } else if (code.kind() == "jit_dump") {
        jit_dumps_[code.pid()] = file;
      } else {
        by_build_id_[code.build_id()] = file;
        if (code.inode() != 0) by_inode_[{code.path(), code.inode()}] = file;
        if (code.kind() == "vdso") vdso_ = file;
      }
    }
  }

  std::vector<CodeFile::Candidate> candidates(const MappedFile& file,
                                              Recording& /*recording*/) override {
    if (const auto found = by_inode_.find({file.path, file.inode}); found != by_inode_.end()) {
      return {{found->second}};
    }
    if (file.build_id.empty()) {
      if (file.path == "[vdso]") return {{vdso_}};
    } else if (const auto found = by_build_id_.find(file.build_id); found != by_build_id_.end()) {
      return {{found->second}};
    }
    return {};
  }

  void find_symbols(const KernelImage& /*kernel*/, Recording& recording) override {
    recording.kallsyms_path = kallsyms_;
    recording.jit_maps = jit_maps_;
    recording.jit_dumps = jit_dumps_;
  }

 private:
  std::map<std::string, std::string> by_build_id_;
  std::map<std::pair<std::string, std::uint64_t>, std::string> by_inode_;
  std::string vdso_;
  std::string kallsyms_;
  std::map<std::int32_t, std::string> jit_maps_;
  std::map<std::int32_t, std::string> jit_dumps_;
};

// Of the entries for its pid, the one whose life overlaps the process's the most.
const v1::Process* entry_of(const Process& process,
                            const std::vector<const v1::Process*>& entries) {
  const v1::Process* best = nullptr;
  Time longest = 0;
  for (const v1::Process* entry : entries) {
    const Time start = std::max<Time>(process.start, entry->start_ns());
    const Time end = std::min<Time>(process.end, entry->end_ns() != 0 ? entry->end_ns() : kForever);
    if (end > start && end - start > longest) {
      best = entry;
      longest = end - start;
    }
  }
  return best;
}

void describe_processes(const v1::Snapshot& manifest, Recording& recording) {
  const v1::Selection& selection = manifest.selection();
  const bool narrowed =
      !selection.match().empty() || selection.scope() == "process" || selection.scope() == "cgroup";
  std::unordered_map<std::int32_t, std::vector<const v1::Process*>> entries;
  for (const v1::Process& entry : manifest.processes()) entries[entry.pid()].push_back(&entry);

  std::unordered_map<const Process*, Time> ended;
  for (Process& process : recording.processes) {
    const v1::Process* entry = entry_of(process, entries[process.pid]);
    if (entry == nullptr) {
      process.omitted = narrowed && process.spaces.empty();
      continue;
    }
    if (!entry->comm().empty()) process.comm = entry->comm();
    if (!entry->exe().empty()) process.exe = entry->exe();
    if (entry->has_uid()) process.uid = entry->uid();
    process.cgroup = entry->cgroup();
    process.pod = pod_of(*entry);
    process.memory_withheld = entry->memory_withheld();
    process.parent_pid = entry->parent_pid();
    // No record says so if it ended unseen, or by an exec of a program that the snapshot lacks.
    if (process.end == kForever && entry->end_ns() != 0)
      ended.emplace(&process, process.end = entry->end_ns());
  }
  for (Thread& thread : recording.threads) {
    if (const auto end = ended.find(thread.process); end != ended.end())
      thread.end = std::min(thread.end, end->second);
  }
}

// A narrowed snapshot's last record can be far older than the snapshot: its threads were waiting.
void extend_to_snapshot(const v1::Snapshot& manifest, Recording& recording) {
  Time end = 0;
  for (const v1::Coverage& coverage : manifest.coverage()) end = std::max(end, coverage.end_ns());
  end = std::min(end, manifest.trigger().time_ns() + manifest.selection().after_ns());
  if (recording.end == 0 && !recording.wait_samples.empty())
    recording.start = recording.end = manifest.trigger().time_ns();
  if (end <= recording.end || recording.end == 0) return;
  for (Run& run : recording.runs) {
    if (!run.switched_out && run.end == recording.end && !run.thread->process->omitted) {
      run.end = std::max(run.end, std::min(end, run.thread->end));
    }
  }
  recording.end = end;
}

// A CPU's last thread is known to have run only for as long as that CPU's switches were recorded.
void end_last_runs(const v1::Snapshot& manifest, Recording& recording) {
  std::unordered_map<std::int32_t, Time> ends;
  for (const v1::Coverage& coverage : manifest.coverage()) {
    if (coverage.source() != "scheduler" && coverage.source() != "pt") continue;
    Time& end = ends[static_cast<std::int32_t>(coverage.cpu())];
    end = std::max<Time>(end, coverage.end_ns());
  }
  for (Run& run : recording.runs) {
    if (!run.switched_out && ends[run.cpu] != 0) {
      run.end = std::max(run.start, std::min(run.end, ends[run.cpu]));
    }
  }
}

// A trace that goes quiet has no packet to say until when it was recorded.
void extend_traces(const v1::Snapshot& manifest, Recording& recording) {
  std::unordered_map<std::int32_t, Time> ends;
  for (const v1::Coverage& coverage : manifest.coverage()) {
    if (coverage.source() == "pt")
      ends[static_cast<std::int32_t>(coverage.cpu())] = coverage.end_ns();
  }
  for (TraceStream& stream : recording.traces) stream.end = std::max(stream.end, ends[stream.cpu]);
}

void add_manifest(const v1::Snapshot& manifest, Recording& recording) {
  describe_processes(manifest, recording);
  extend_to_snapshot(manifest, recording);
  end_last_runs(manifest, recording);
  extend_traces(manifest, recording);
  for (const v1::Loss& loss : manifest.losses()) {
    recording.losses.push_back({loss.source(), loss.reason(), loss.detail(),
                                loss.has_cpu() ? static_cast<std::int32_t>(loss.cpu()) : -1,
                                loss.start_ns(), loss.end_ns(), loss.count()});
  }
  if (manifest.clock().monotonic_ns() != 0)
    recording.monotonic_offset =
        static_cast<std::int64_t>(manifest.clock().monotonic_ns() - manifest.clock().perf_ns());
  if (manifest.clock().has_wall()) {
    const auto& wall = manifest.clock().wall();
    const Time since_1970 =
        static_cast<Time>(wall.seconds()) * 1'000'000'000 + static_cast<Time>(wall.nanos());
    recording.wall_offset = static_cast<std::int64_t>(since_1970 - manifest.clock().perf_ns());
  }
}

void add_frame_chains(Bytes chains, Recording& recording) {
  for (FieldReader fields{chains}; !fields.rest().empty();) {
    const auto time = fields.next<Time>();
    const auto cpu = fields.next<std::int64_t>();
    const Bytes chain = fields.take(fields.next<std::uint64_t>(), sizeof(std::uint64_t));
    auto sample = std::partition_point(recording.samples.begin(), recording.samples.end(),
                                       [&](const Sample& each) { return each.time < time; });
    for (; sample != recording.samples.end() && sample->time == time; ++sample) {
      if (sample->cpu == cpu) sample->frame_chain = chain;
    }
  }
}

void add_runtime_stacks(const v1::Details& details, Recording& recording) {
  std::map<std::pair<std::int32_t, Time>, const v1::Details::RuntimeStack*> exact;
  for (const v1::Details::RuntimeStack& stack : details.runtime_stacks()) {
    if (!stack.before_sample()) {
      exact[{stack.tid(), stack.time_ns()}] = &stack;
      continue;
    }
    auto sample =
        std::partition_point(recording.samples.begin(), recording.samples.end(),
                             [&](const Sample& each) { return each.time < stack.time_ns(); });
    for (; sample != recording.samples.end() && sample->time - stack.time_ns() < sample->period / 2;
         ++sample) {
      if (sample->thread->tid != stack.tid()) continue;
      sample->runtime = &stack;
      break;
    }
  }
  const auto attach = [&](Sample& sample) {
    if (const auto found = exact.find({sample.thread->tid, sample.time}); found != exact.end())
      sample.runtime = found->second;
  };
  for (Sample& sample : recording.wait_samples) attach(sample);
  for (Sample& sample : recording.thread_samples) attach(sample);
  if (recording.trigger_sample) attach(*recording.trigger_sample);
  if (recording.fault_sample) attach(*recording.fault_sample);
}

// Most snapshots have none.
void add_details(const v1::Trigger& trigger, const std::string& folder, v1::Details* details,
                 Recording& recording) {
  const auto file = map_regular_file(folder + "/" + kDetailsName);
  if (!file) return;
  if (file->size() > INT_MAX ||
      !details->ParseFromArray(file->bytes().data(), static_cast<int>(file->size()))) {
    details->Clear();
    recording.losses.push_back({.source = "file",
                                .reason = std::string{name_of(LossReason::kDamaged)},
                                .detail = fmt::format("{} is damaged.", kDetailsName)});
  }
  add_frame_chains(bytes_of(details->frame_chains()), recording);
  add_runtime_stacks(*details, recording);
  const Thread* thread = recording.thread_at(trigger.tid(), trigger.time_ns());
  for (Process& process : recording.processes) {
    if (thread == nullptr || thread->process != &process) continue;
    for (const auto& piece : details->memory())
      process.memory.add(piece.address(), bytes_of(piece.content()));
  }
}

}  // namespace

Result<> read_snapshot(const std::string& folder, Recording& recording) {
  ITRACE_TRY(dir, open_file(folder, O_RDONLY | O_DIRECTORY));
  const auto manifest = std::make_shared<v1::Snapshot>();
  ITRACE_CHECK(read_manifest(dir.get(), *manifest));
  return read_snapshot(manifest, folder, recording);
}

Result<> read_snapshot(const std::shared_ptr<const v1::Snapshot>& manifest,
                       const std::string& folder, Recording& recording) {
  ITRACE_TRY(mapping, map_regular_file(folder + "/" + kPerfDataName));
  const Bytes file = mapping.bytes();
  recording.storage.push_back(std::make_shared<Mapping>(std::move(mapping)));

  // Only a trace needs the code that a redacted snapshot lacks.
  const std::unique_ptr<CodeFinder> finder =
      manifest->redacted() ? machine_code_finder(folder)
                           : std::make_unique<SavedCodeFinder>(*manifest, folder);
  ITRACE_CHECK(read_perf_data(file, {}, *finder, recording));
  // The manifest has the losses that the file's own records tell of, and more.
  std::erase_if(recording.losses, [](const Loss& loss) { return loss.source != "file"; });
  if (file.size() < manifest->perf_data_bytes() && recording.losses.empty()) {
    recording.losses.push_back(
        {.source = "file",
         .reason = std::string{name_of(LossReason::kDamaged)},
         .detail = fmt::format("The file is cut short: it has {} of {} bytes.", file.size(),
                               manifest->perf_data_bytes())});
  }
  add_manifest(*manifest, recording);
  const auto details = std::make_shared<v1::Details>();
  recording.details = details;
  add_details(manifest->trigger(), folder, details.get(), recording);
  if (manifest->redacted()) {
    ITRACE_CHECK(add_redacted(*manifest, folder, recording));
    recording.hostname = manifest->host().hostname();
  }
  add_long_history(*manifest, folder, *details, recording);
  recording.manifest = manifest;
  recording.folder = folder;
  return {};
}

}  // namespace itrace::decode
