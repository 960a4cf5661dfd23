#include "lib/recording/readers/perf_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/perf/fields.h"
#include "lib/perf/file_reader.h"
#include "lib/recording/readers/builder.h"
#include "lib/recording/readers/perf_trace.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

constexpr std::string_view kKernelName = "[kernel.kallsyms]";
constexpr std::size_t kMaxLosses = 10000;

class PerfReader {
 public:
  PerfReader(const PerfFile& file, CodeFinder& finder, Recording& recording)
      : file_(file), finder_(finder), recording_(recording), builder_(recording) {}

  void read() {
    for (const std::string& damage : file_.damage) builder_.damaged(damage);
    read_events();
    read_features();
    for (const Bytes records : file_.records) {
      const std::string damage = for_each_record(records, [this](const PerfRecord& record) {
        collect(record);
        return true;
      });
      if (!damage.empty() && file_.damage.empty()) builder_.damaged(damage);
    }
    std::stable_sort(timeline_.begin(), timeline_.end(),
                     [](const Entry& a, const Entry& b) { return a.time < b.time; });
    recording_.samples.reserve(sample_count_);
    for (const Entry& entry : timeline_) apply(entry);
    trace_.finish(file_, builder_);
    builder_.finish();
    kernel_.build_id = build_ids_[std::string(kKernelName)];
    finder_.find_symbols(kernel_, recording_);
  }

 private:
  struct Entry {
    Time time;
    const std::uint8_t* header;
    std::size_t event;
  };

  void read_events() {
    for (const PerfFile::Event& event : file_.events) {
      const perf_event_attr& attr = event.attr;
      for (std::size_t at = 0; at < event.ids.size(); at += sizeof(std::uint64_t)) {
        events_by_id_.emplace(load<std::uint64_t>(event.ids, at), recording_.events.size());
      }
      const bool software = attr.type == PERF_TYPE_SOFTWARE;
      recording_.events.push_back(
          {.name = event.name.empty() ? default_event_name(attr) : event.name,
           .profile = attr.type != PERF_TYPE_TRACEPOINT &&
                      (!software || attr.config < PERF_COUNT_SW_DUMMY),
           .clock = software && attr.config <= PERF_COUNT_SW_TASK_CLOCK,
           .register_mask = attr.sample_regs_user});
    }
  }

  void read_features() {
    recording_.hostname = FieldReader{file_.features[kFeatureHostname]}.string();
    recording_.kernel_release = FieldReader{file_.features[kFeatureOsRelease]}.string();
    recording_.architecture = FieldReader{file_.features[kFeatureArch]}.string();
    for_each_record(file_.features[kFeatureBuildId], [this](const PerfRecord& record) {
      add_build_id(record);
      return true;
    });
    // A version and a clock id, then one moment on the wall clock and on that clock.
    const auto clocks = load<std::array<std::uint64_t, 3>>(file_.features[kFeatureClockData], 0);
    if (clocks[1] != 0) recording_.wall_offset = static_cast<std::int64_t>(clocks[1] - clocks[2]);
  }

  void add_build_id(const PerfRecord& record) {
    if (const auto entry = read_build_id(record))
      build_ids_[std::string(entry->second)] = to_hex(entry->first);
  }

  // The first pass, in file order.
  void collect(const PerfRecord& record) {
    if (record.type >= kRecordAttr) {
      trace_.add(record);
      if (record.type == kRecordBuildId) add_build_id(record);
      if (record.type == kRecordEventUpdate) update_event(record);
      return;
    }
    std::size_t event = 0;
    const std::uint64_t id = event_id_of(record, file_.events[0].attr);
    if (const auto known = events_by_id_.find(id); known != events_by_id_.end()) {
      event = known->second;
    } else if (id != 0 && file_.events.size() > 1 && record.type == PERF_RECORD_SAMPLE) {
      builder_.damaged("Some samples belong to no known event, and are left out.");
      return;
    }
    // Records without a time keep their place in the file.
    last_time_ = origin_of(record, file_.events[event].attr).time.value_or(last_time_);
    timeline_.push_back({last_time_, record.header(), event});
    if (record.type == PERF_RECORD_SAMPLE) ++sample_count_;
  }

  void update_event(const PerfRecord& record) {
    const auto name = read_event_name(record);
    const auto known = name ? events_by_id_.find(name->first) : events_by_id_.end();
    if (known != events_by_id_.end()) recording_.events[known->second].name = name->second;
  }

  // The second pass, in order of time.
  void apply(const Entry& entry) {
    const PerfRecord record = PerfRecord::at(entry.header);
    Origin origin = origin_of(record, file_.events[entry.event].attr);
    origin.time = entry.time;
    FieldReader fields{record.body};
    switch (record.type) {
      case PERF_RECORD_SAMPLE:
        return add_sample(record, entry, origin);
      case PERF_RECORD_MMAP:
      case PERF_RECORD_MMAP2:
        return add_mapping(record, entry.time);
      case PERF_RECORD_COMM: {
        const auto task = fields.next<TaskId>();
        if ((record.misc & PERF_RECORD_MISC_COMM_EXEC) != 0) builder_.exec(entry.time, task);
        return builder_.rename(entry.time, task, load_string(fields.rest(), 0).substr(0, 64));
      }
      case PERF_RECORD_FORK:
      case PERF_RECORD_EXIT: {
        const auto [pid, parent_pid, tid, parent_tid, time] = fields.next<TaskBody>();
        if (record.type == PERF_RECORD_EXIT) return builder_.exit(entry.time, {pid, tid});
        return builder_.fork(entry.time, {pid, tid}, {parent_pid, parent_tid},
                             (record.misc & PERF_RECORD_MISC_FORK_EXEC) == 0);
      }
      case PERF_RECORD_SWITCH:
      case PERF_RECORD_SWITCH_CPU_WIDE:
        return builder_.switched(read_switch(record, origin));
      case PERF_RECORD_ITRACE_START:
        return builder_.trace_started(entry.time, origin.cpu, fields.next<TaskId>());
      case PERF_RECORD_AUX: {
        const auto [offset, size, flags] = fields.next<AuxBody>();
        if ((flags & PERF_AUX_FLAG_TRUNCATED) == 0) return;
        trace_.truncated(origin.cpu, origin.task.tid, offset + size);
        return add_loss("pt", "The trace buffer was full.", origin, 0);
      }
      case PERF_RECORD_LOST:
        return add_loss("all", "The kernel dropped records.", origin,
                        fields.next<LostBody>().count);
      case PERF_RECORD_LOST_SAMPLES:
        return add_loss("sampling", "The kernel dropped samples.", origin,
                        fields.next<std::uint64_t>());
      default:
        return;
    }
  }

  void add_sample(const PerfRecord& record, const Entry& entry, const Origin& origin) {
    const perf_event_attr& attr = file_.events[entry.event].attr;
    const auto parts =
        parse_sample(attr, {record.header(), record.body.data() + record.body.size()});
    if (!parts) {
      builder_.damaged("Some samples are shorter than their fields, and are left out.");
      return;
    }
    const unsigned mode = record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
    Sample sample;
    sample.in_kernel = mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;
    sample.ip = parts->ip;
    sample.period = parts->period.value_or(attr.freq != 0 ? 0 : attr.sample_period);
    sample.callchain = parts->callchain;
    sample.register_abi = static_cast<std::uint8_t>(parts->registers_abi);
    sample.user_registers = parts->registers;
    sample.user_stack = parts->stack;
    sample.time = entry.time;
    sample.cpu = origin.cpu;
    sample.thread = &builder_.thread(origin.task);
    sample.event = &recording_.events[entry.event];
    const std::string& name = sample.event->name;
    sample.is_last = name == "trigger" || name == "fault" || name == "threads";
    if (name == "threads") {
      recording_.thread_samples.push_back(sample);
    } else if (name == "wait" || name == "waker" || name == "waiting") {
      recording_.wait_samples.push_back(sample);
    } else if (sample.is_last) {
      (name == "fault" ? recording_.fault_sample : recording_.trigger_sample) = sample;
    } else {
      recording_.samples.push_back(sample);
      builder_.sampled(sample);
    }
  }

  void add_mapping(const PerfRecord& record, Time time) {
    const auto mapping = read_mapping(record);
    if (!mapping) {
      builder_.damaged("Some mappings are shorter than their fields, and are left out.");
      return;
    }
    const auto [pid, tid, start, size, offset] = mapping->place;
    Segment segment{start, start + std::min(size, ~start), offset, nullptr, mapping->executable};
    MappedFile file;
    file.path = mapping->path;
    file.inode = mapping->inode;
    file.build_id = to_hex(mapping->build_id);

    const unsigned mode = record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER) return;
    const bool kernel = mode == PERF_RECORD_MISC_KERNEL || pid == -1;
    if (kernel && file.path.starts_with(kKernelName)) {
      kernel_.symbol = file.path.substr(kKernelName.size());
      kernel_.address = offset;
      file.path = kKernelName;
      if (!file.build_id.empty()) build_ids_[file.path] = file.build_id;
    }
    segment.file = &code_file(std::move(file), kernel);
    if (kernel) {
      recording_.kernel_space = recording_.kernel_space.with(segment, recording_.arena);
    } else {
      builder_.map(time, pid, segment);
    }
  }

  const CodeFile& code_file(MappedFile file, bool kernel) {
    if (const auto known = build_ids_.find(file.path);
        file.build_id.empty() && known != build_ids_.end()) {
      file.build_id = known->second;
    }
    const CodeFile*& code = code_files_[file];
    if (code == nullptr) {
      // The kernel patches itself, so its files do not hold the code that ran.
      code = &builder_.add_file(
          file.path, file.build_id,
          kernel ? std::vector<CodeFile::Candidate>{} : finder_.candidates(file, recording_));
    }
    return *code;
  }

  void add_loss(const char* source, const char* detail, const Origin& origin, std::uint64_t count) {
    const Time time = origin.time.value_or(0);
    if (recording_.losses.size() < kMaxLosses) {
      recording_.losses.push_back({source, std::string{name_of(LossReason::kLostRecords)}, detail,
                                   origin.cpu, time, time, count});
    } else {
      recording_.losses.back().end = time;
      recording_.losses.back().count += count;
    }
  }

  const PerfFile& file_;
  CodeFinder& finder_;
  Recording& recording_;
  RecordingBuilder builder_;
  PerfTraceReader trace_;
  std::unordered_map<std::uint64_t, std::size_t> events_by_id_;
  std::map<std::string, std::string> build_ids_;  // By path.
  std::map<MappedFile, const CodeFile*> code_files_;
  KernelImage kernel_;
  std::vector<Entry> timeline_;
  Time last_time_ = 0;
  std::size_t sample_count_ = 0;
};

// Another architecture numbers its registers otherwise. Call chains and switches are the same.
Result<> check_architecture(const PerfFile& file) {
  const std::string name{FieldReader{file.features[kFeatureArch]}.string()};
  const bool x86 = name.empty() || name.starts_with("x86") || name == "amd64" ||
                   (name.starts_with('i') && name.ends_with("86"));
  const auto needs_x86 = [](const PerfFile::Event& event) {
    return (event.attr.sample_type & (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)) != 0;
  };
  if (x86 || std::none_of(file.events.begin(), file.events.end(), needs_x86)) return {};
  return fail(ENOTSUP,
              "it was recorded on " + printable(name) + ", and only x86 stacks can be unwound",
              "read it with perf, or record with --call-graph fp");
}

}  // namespace

Result<> read_perf_data(Bytes file, const std::vector<Bytes>& more, CodeFinder& finder,
                        Recording& recording) {
  ITRACE_TRY(perf, PerfFile::parse(file, more));
  ITRACE_CHECK(check_architecture(perf));
  PerfReader{perf, finder, recording}.read();
  for (Mapping& mapping : perf.unpacked) {
    recording.storage.push_back(std::make_shared<Mapping>(std::move(mapping)));
  }
  return {};
}

}  // namespace itrace::decode
