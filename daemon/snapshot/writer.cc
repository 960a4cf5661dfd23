#include "daemon/snapshot/writer.h"

#include <algorithm>

#include <numeric>
#include "daemon/rings/losses.h"
#include "daemon/snapshot/moment.h"
#include "daemon/snapshot/sideband.h"
#include "daemon/snapshot/subject_fields.h"
#include "daemon/store/store.h"
#include "lib/base/text.h"
#include "lib/perf/file_writer.h"
#include "lib/probe/machine.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxMappingBytes = 128 * kMiB;

void add_sideband_event(PerfFileWriter& file) {
  perf_event_attr sideband = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  sideband.sample_type |= PERF_SAMPLE_PERIOD;
  sideband.mmap = 1;
  sideband.mmap2 = 1;
  sideband.build_id = 1;
  sideband.comm = 1;
  sideband.comm_exec = 1;
  sideband.task = 1;
  sideband.context_switch = 1;
  file.add_event("dummy", sideband, kSidebandId);
}

// perf matches an entry here to every mapping of its path, so a path with two builds is left out.
std::vector<PerfFileWriter::BuildId> list_build_ids(const CodePlan& plan) {
  std::map<std::string_view, std::set<std::string_view>> by_path;
  std::set<std::string_view> needed;
  for (const auto& [file, name] : plan.names) {
    by_path[without_deleted(file->path)].insert(name.build_id);
    if (name.code != nullptr) needed.insert(without_deleted(file->path));
  }
  std::vector<PerfFileWriter::BuildId> list;
  if (!plan.kernel_build_id.empty())
    list.push_back({"[kernel.kallsyms]", plan.kernel_build_id, true});
  if (!plan.vdso_build_id.empty()) list.push_back({"[vdso]", plan.vdso_build_id, false});
  for (const std::string_view path : needed) {
    const std::set<std::string_view>& ids = by_path[path];
    if (ids.size() == 1 && !ids.begin()->empty())
      list.push_back({std::string{path}, std::string{*ids.begin()}, false});
  }
  return list;
}

void list_process(const Process& process, const Activity* activity, v1::Process& entry) {
  if (activity != nullptr && activity->memory_withheld != nullptr) {
    entry.set_memory_withheld(activity->memory_withheld);
  }
  set_subject(process.subject(process.pid), entry);
  entry.set_pid(process.pid);
  entry.set_parent_pid(process.parent_pid);
  entry.set_start_ns(process.start_ns);
  entry.set_end_ns(process.end_ns);
}

// The chosen threads that were there at that time or later, however long they had slept.
std::set<std::int32_t> threads_at(const Process& process, Selector& selector,
                                  std::uint64_t time_ns) {
  std::set<std::int32_t> tids;
  if (process.end_ns != 0 && process.end_ns < time_ns) return tids;
  for (const auto& [tid, thread] : process.threads) {
    if ((thread.end_ns == 0 || thread.end_ns >= time_ns) &&
        selector.at(process.pid, tid, process.start_ns) == Selector::Verdict::kKeep) {
      tids.insert(tid);
    }
  }
  return tids;
}

// Those that did something, and those that are running but did nothing: a stalled process may well
// be one of them.
std::string describe_processes(const SnapshotInput& input, const History& history,
                               const CodePlan& plan, Selector& selector, v1::Snapshot& manifest) {
  std::vector<const Process*> chosen;
  for (const auto& [pid, programs] : input.processes.by_pid) {
    for (const Process& process : programs) {
      if (history.active.contains(&process) || (process.end_ns == 0 && selector.keeps(process)))
        chosen.push_back(&process);
    }
  }
  std::stable_sort(chosen.begin(), chosen.end(), [](const Process* a, const Process* b) {
    return std::pair{a->start_ns, a->pid} < std::pair{b->start_ns, b->pid};
  });
  // Any user can make thousands of processes with thousands of mappings each, so those that matter
  // most get theirs first. The records are put in time order later.
  const auto rank = [&](const Process* process) {
    const auto active = history.active.find(process);
    return std::pair{!selector.is_culprit(process, process->pid),
                     active == history.active.end() ||
                         (!active->second.needs_code && active->second.waited_in.empty())};
  };
  std::stable_sort(chosen.begin(), chosen.end(),
                   [&](const Process* a, const Process* b) { return rank(a) < rank(b); });
  std::string records;
  std::uint64_t unmapped = 0;
  for (const Process* process : chosen) {
    const auto active = history.active.find(process);
    const Activity* activity = active != history.active.end() ? &active->second : nullptr;
    const bool needs_code = !rank(process).second;
    const bool has_room = records.size() < (needs_code ? kMaxMappingBytes : kMaxMappingBytes / 8);
    if (needs_code && !has_room) ++unmapped;
    std::set<std::int32_t> tids = activity != nullptr ? activity->tids : std::set<std::int32_t>{};
    if (has_room) tids.merge(threads_at(*process, selector, manifest.trigger().time_ns()));
    describe_process(*process, tids, needs_code, has_room ? &plan : nullptr, records);
    if (activity != nullptr || !manifest.selection().match().empty())
      list_process(*process, activity, *manifest.add_processes());
  }
  if (unmapped != 0) {
    const std::uint64_t now = manifest.clock().perf_ns();
    *manifest.add_losses() =
        make_loss({"sideband",
                   {},
                   LossReason::kTableFull,
                   "there were too many mappings, so some processes have none"},
                  now, now, unmapped);
  }
  return records;
}

Result<> store_code(const CodeFileToStore& file, const CodeCache& cache, PendingSnapshot& pending) {
  const std::string source = cache.path_of(*file.code);
  if (file.new_build_id.empty()) return pending.link(source, file.name);
  ITRACE_TRY(original, open_file(source, O_RDONLY));
  ITRACE_TRY(content, Mapping::of_file(original.get()));
  ITRACE_TRY(copy, pending.create(file.name));
  ITRACE_CHECK(write_all(copy.get(), content.bytes()));
  return write_all_at(copy.get(), bytes_of(file.new_build_id), file.code->build_id_offset);
}

// About half of the bytes are older.
std::uint64_t middle_of(const v1::Snapshot& manifest) {
  long double bytes = 0;
  long double moment = 0;
  for (const v1::Coverage& span : manifest.coverage()) {
    bytes += span.bytes();
    moment +=
        static_cast<long double>(span.bytes()) * std::midpoint(span.start_ns(), span.end_ns());
  }
  return bytes != 0 ? static_cast<std::uint64_t>(moment / bytes) : 0;
}

void add_past(const Testimony::Past& past, v1::Snapshot& manifest) {
  std::set<std::pair<std::int32_t, std::uint64_t>> listed;
  for (const v1::Process& process : manifest.processes())
    listed.emplace(process.pid(), process.start_ns());
  for (const v1::Process& process : past.processes) {
    if (!listed.contains({process.pid(), process.start_ns()})) *manifest.add_processes() = process;
  }
  *manifest.add_coverage() = past.coverage;
}

}  // namespace

Result<> write_from(std::uint64_t earliest_ns, const SnapshotInput& input,
                    std::span<const HistoryPart* const> sources, const BeginSnapshot& begin,
                    const CodeCache& code, v1::Snapshot& manifest) {
  describe_host(*manifest.mutable_host());
  *manifest.mutable_clock() = input.rest->index().clock();
  PrivacyGuard guard{input.privacy, input.processes, input.losses};
  guard.consider_trigger(manifest.trigger(), input.job.for_root() && !input.choice.match.empty());
  Selector selector{input, guard};
  HistoryBuilder builder{input, selector, guard, earliest_ns};
  const Testimony::Past& past = input.testimony->past;
  // Where room is short, the rings matter more.
  const bool has_past = past.clock || (!past.history.empty() && earliest_ns == 0);
  if (past.clock) {
    *manifest.mutable_clock() = *past.clock;
    manifest.mutable_trigger()->set_time_ns(past.clock->perf_ns());
    manifest.mutable_selection()->set_last_ns(past.last_ns);
  } else {
    for (const HistoryPart* source : sources) source->select(builder);
    add_moment(builder, *manifest.mutable_trigger());
    add_waiting_threads(builder);
  }
  History history = past.clock ? History{} : builder.finish();
  const CodePlan plan = plan_code(input, history);

  std::string made;
  if (!plan.kernel_build_id.empty()) describe_kernel(input.kernel->text_address, made);
  if (!past.clock) made += describe_processes(input, history, plan, selector, manifest);
  if (has_past) add_past(past, manifest);
  const auto& match = manifest.selection().match();
  if (!match.empty() && manifest.processes().empty() && !input.job.for_outsider()) {
    return fail(ESRCH,
                "no running or recorded process matches " +
                    printable(join({match.begin(), match.end()}, " ")),
                "check the match, or leave it out to save the whole machine");
  }
  made += history.opening;
  // perf takes a file with no record for one that was never finished.
  if (made.empty())
    append_record(made, PERF_RECORD_COMM, 0, object_bytes(ThreadBody{0, 0}), "swapper",
                  {0, 0, 0, 0, 0, kSidebandId});

  PerfFileWriter& file = history.file;
  add_sideband_event(file);
  std::vector<TimedRecord> records;
  for_each_record(bytes_of(made), [&](Bytes record) {
    records.push_back({origin_of(record).time, record});
  });

  manifest.set_root_only(guard.root_only());
  file.records.insert(file.records.begin(), records.begin(), records.end());
  std::stable_sort(
      file.records.begin(), file.records.end(),
      [](const TimedRecord& a, const TimedRecord& b) { return a.time_ns < b.time_ns; });
  file.switch_event_id = kSidebandId;

  file.build_ids = list_build_ids(plan);
  const v1::Host& host = manifest.host();
  file.host = {host.hostname(), host.kernel_release(), host.architecture(), host.cpuid(),
               host.cpu_count()};

  manifest.mutable_coverage()->Add(history.coverage.begin(), history.coverage.end());
  manifest.mutable_losses()->Add(history.losses.begin(), history.losses.end());
  manifest.mutable_code()->Add(plan.saved.begin(), plan.saved.end());
  manifest.mutable_missing_code()->Add(plan.missing.begin(), plan.missing.end());
  manifest.set_perf_data_bytes(file.size());

  const std::string details = history.details.SerializeAsString();

  // The manifest as JSON and in the index, and two folders for each file of code.
  constexpr std::uint64_t kManifestGrowth = 7;
  std::uint64_t bytes = manifest.perf_data_bytes() + details.size() +
                        (has_past ? past.history.size() : 0) +
                        kManifestGrowth * manifest.ByteSizeLong();
  for (const CodeFileToStore& entry : plan.files)
    bytes += 2 * kPageSize + (entry.new_build_id.empty() ? 0 : entry.code->size);
  ITRACE_TRY(pending, begin(manifest, bytes));
  // Its write and its sync take about as long as the links and the manifest.
  ITRACE_CHECK(pending->create_behind("perf.data", [&file](int fd) -> Result<> {
    auto written = file.write(fd);
    if (written) return {};
    written.error().remedy = "check the disk under the state directory, and its free space";
    return fail_in("perf.data", written.error());
  }));
  if (!details.empty()) {
    ITRACE_TRY(details_file, pending->create(kDetailsName));
    ITRACE_CHECK(write_all(details_file.get(), bytes_of(details)));
  }
  if (has_past) {
    ITRACE_TRY(history_file, pending->create(kHistoryName));
    ITRACE_CHECK(write_all(history_file.get(), bytes_of(past.history)));
  }
  for (const CodeFileToStore& entry : plan.files) {
    const auto stored = store_code(entry, code, *pending);
    // Somebody has deleted the copy. The rest is still worth having.
    if (stored || stored.error().code != ENOENT) {
      ITRACE_CHECK(stored);
      continue;
    }
    auto& saved = *manifest.mutable_code();
    const auto lost = std::stable_partition(saved.begin(), saved.end(), [&](const v1::Code& other) {
      return other.file() != entry.name;
    });
    for (auto gone = lost; gone != saved.end(); ++gone) {
      v1::MissingCode& missing = *manifest.add_missing_code();
      missing.set_path(gone->path());
      missing.set_build_id(gone->build_id());
      missing.set_reason("its copy has been deleted from the state directory");
    }
    saved.erase(lost, saved.end());
  }
  return pending->publish(manifest);
}

// The moments before the trigger matter most, so a short snapshot is better than none.
Result<v1::Snapshot> write_snapshot(const SnapshotInput& input,
                                    std::span<const HistoryPart* const> sources, Store& store,
                                    const CodeCache& code) {
  constexpr int kMostHalvings = 12;
  const BeginSnapshot begin = [&](const v1::Snapshot& manifest, std::uint64_t bytes) {
    return store.begin(manifest.id(), manifest.service(), bytes);
  };
  std::uint64_t earliest_ns = 0;
  for (int halvings = 0;; ++halvings) {
    v1::Snapshot manifest = input.job.header();
    const Result<> written = write_from(earliest_ns, input, sources, begin, code, manifest);
    if (written) return manifest;
    const std::uint64_t next = std::min(middle_of(manifest), manifest.trigger().time_ns());
    if (written.error().code != ENOSPC || input.testimony->past.clock || next <= earliest_ns ||
        halvings == kMostHalvings)
      return fail(written.error());
    earliest_ns = next;
  }
}

}  // namespace itrace
