// An LLDB trace bundle: the packets as they were recorded, who ran when, and copies of the code.
#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>
#include <map>
#include <set>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/decode/elf_layout.h"
#include "lib/decode/export/export.h"
#include "lib/decode/packet_scanner.h"
#include "lib/decode/pt/chunks.h"

namespace itrace::decode {
namespace {

constexpr std::string_view kOverflowPacket = "\x02\xf3";

// With PERF_SAMPLE_TID and PERF_SAMPLE_TIME, as LLDB wants it.
struct SwitchRecord {
  perf_event_header header;
  std::array<std::int32_t, 2> other;
  std::array<std::int32_t, 2> task;
  std::uint64_t time;
};

// "6AA9A4E2-6F28-2F33-377D-59FECE874C71-5B41261A"
std::string uuid_of(std::string_view build_id) {
  std::string uuid;
  for (std::size_t i = 0; i < build_id.size(); ++i) {
    if (i == 8 || i == 12 || i == 16 || i == 20 || i == 32) uuid += '-';
    uuid += static_cast<char>(std::toupper(build_id[i]));
  }
  return uuid;
}

std::string plain_name(std::string_view path) {
  std::string name{base_name(path).substr(0, 100)};
  std::erase_if(name, [](unsigned char c) {
    return std::isalnum(c) == 0 &&
           std::string_view{"._+-"}.find(static_cast<char>(c)) == std::string_view::npos;
  });
  return name;
}

std::string list(const std::vector<std::string>& items, std::string_view indent) {
  if (items.empty()) return "[]";
  return fmt::format("[\n{0}  {1}\n{0}]", indent, join(items, fmt::format(",\n{}  ", indent)));
}

class BundleWriter {
 public:
  BundleWriter(const ExportJob& job, int dir, const std::string& prefix)
      : job_(job), recording_(job.recording), dir_(dir), prefix_(prefix) {}

  Result<std::string> write() {
    for (const TraceStream& stream : recording_.traces) ITRACE_CHECK(choose(stream));
    std::vector<std::string> cpus;
    for (const Part& part : parts_) {
      const TraceStream& stream = *part.stream;
      if (stream.cpu < 0) continue;
      const std::string name = fmt::format("cpu{}.perf_context_switch_trace", stream.cpu);
      ITRACE_CHECK(save(name, [&](Output& output) { write_switches(part, output); }));
      cpus.push_back(fmt::format(R"({{"id": {}, "iptTrace": {}, "contextSwitchTrace": {}}})",
                                 stream.cpu, path(part.file), path(name)));
    }
    std::vector<std::string> processes;
    for (const auto& [pid, process] : programs_) {
      ITRACE_TRY(description, describe(*process));
      processes.push_back(description);
    }
    return fmt::format("{{\n  \"type\": \"intel-pt\",\n{}{}  \"processes\": {}\n}}\n",
                       describe_setup(),
                       cpus.empty() ? "" : fmt::format("  \"cpus\": {},\n", list(cpus, "  ")),
                       list(processes, "  "));
  }

 private:
  struct Part {
    const TraceStream* stream;
    std::string file;
    Time start;
    Time end;
  };

  std::string path(const std::string& name) const { return json_string(prefix_ + name); }

  Result<> save(const std::string& name, const std::function<void(Output&)>& fill) const {
    ITRACE_TRY(fd, open_at(dir_, name, O_WRONLY | O_CREAT | O_EXCL, 0666));
    Output output{
        [file = fd.get()](std::string_view text) { return write_all(file, bytes_of(text)); }};
    fill(output);
    return output.finish();
  }

  // Writes the stream from the first PSB that the filter needs to the last.
  Result<> choose(const TraceStream& stream) {
    std::vector<Chunk> chunks = cut_into_chunks(recording_.trace_setup, stream);
    const auto wanted = [&](const Chunk& chunk) {
      return last_wanted_moment(recording_, chunk, job_.filter).has_value();
    };
    chunks.erase(std::find_if(chunks.rbegin(), chunks.rend(), wanted).base(), chunks.end());
    chunks.erase(chunks.begin(), std::find_if(chunks.begin(), chunks.end(), wanted));
    const std::string file = stream.cpu >= 0 ? fmt::format("cpu{}.intelpt_trace", stream.cpu)
                                             : fmt::format("thread{}.intelpt_trace", stream.tid);
    if (chunks.empty() || !files_.insert(file).second) return {};
    const Part part = parts_.emplace_back(
        Part{&stream, file, chunks.front().start, std::min(chunks.back().end, stream.end)});
    reference_tsc_ = chunks.back().reference_tsc;

    if (stream.cpu < 0) add(owner_at(recording_, stream, kForever), file);
    for (const auto& [time, thread] : owners(part)) add(*thread, "");
    return save(file, [&](Output& output) {
      for (const Chunk& chunk : chunks) {
        // A chunk begins with the PSB that the one before ends with.
        const bool fresh = &chunk == &chunks.front() || chunk.follows_loss;
        if (fresh && &chunk != &chunks.front()) output.text(kOverflowPacket);
        for (const Bytes bytes : std::span{chunk.parts}.subspan(fresh ? 0 : 1)) {
          output.text(text_of(bytes));
        }
      }
    });
  }

  static std::span<const std::pair<Time, const Thread*>> owners(const Part& part) {
    if (part.stream->cpu < 0) return {};
    std::span all{part.stream->owners};
    while (all.size() > 1 && all[1].first <= part.start) all = all.subspan(1);
    while (all.size() > 1 && all.back().first > part.end) all = all.first(all.size() - 1);
    return all;
  }

  // A bundle has one address space for each pid, so only its last program can be in it.
  void add(const Thread& thread, const std::string& file) {
    if (thread.tid <= 0 || !job_.filter.wants(thread) || thread.process->spaces.empty()) return;
    const Process*& program = programs_[thread.process->pid];
    if (program == nullptr || program->start < thread.process->start) program = thread.process;
    threads_[thread.process][thread.tid] = file;
  }

  void write_switches(const Part& part, Output& output) const {
    SwitchRecord record{{PERF_RECORD_SWITCH_CPU_WIDE, 0, sizeof(SwitchRecord)}, {}, {}, 0};
    const auto put = [&](Time time) {
      // LLDB refuses records that it cannot tell apart in time.
      record.time = std::max(time, record.time + 2);
      output.text(text_of(object_bytes(record)));
    };
    for (const auto& [time, thread] : owners(part)) {
      const auto program = programs_.find(thread->process->pid);
      const bool listed = program != programs_.end() && program->second == thread->process &&
                          job_.filter.wants(*thread);
      const std::array task{listed ? thread->process->pid : 0, listed ? thread->tid : 0};
      if (record.time != 0 && task == record.task) continue;
      record.other = std::exchange(record.task, task);
      put(std::max(time, part.start - std::min<Time>(part.start, 2)));
    }
    record.header.misc = PERF_RECORD_MISC_SWITCH_OUT;
    record.other = {};
    put(part.end + 1000);
  }

  Result<std::string> describe(const Process& process) {
    std::vector<std::string> threads;
    for (const auto& [tid, file] : threads_[&process]) {
      threads.push_back(fmt::format(R"({{"tid": {}{}}})", tid,
                                    file.empty() ? "" : ", \"iptTrace\": " + path(file)));
    }
    // Everything that it ever had mapped, since a bundle cannot say when.
    std::vector<std::string> modules;
    std::set<std::pair<const CodeFile*, std::uint64_t>> seen;
    for (const auto& [time, space] : process.spaces) {
      for (const Segment* segment : space.segments()) {
        if (!segment->executable ||
            !seen.emplace(segment->file, segment->start - segment->file_offset).second) {
          continue;
        }
        ITRACE_TRY(module, describe(*segment));
        if (module.empty()) continue;
        // LLDB takes the first for the program.
        modules.insert(segment->file->path() == process.exe ? modules.begin() : modules.end(),
                       module);
      }
    }
    return fmt::format(
        "{{\n      \"pid\": {},\n      \"triple\": \"{}-*-linux\",\n      \"threads\": {},\n"
        "      \"modules\": {}\n    }}",
        process.pid, is_64_bit_ ? "x86_64" : "i386", list(threads, "      "),
        list(modules, "      "));
  }

  // Empty if the code is not available.
  Result<std::string> describe(const Segment& segment) {
    const CodeFile& code = *segment.file;
    const ElfLayout layout = ElfLayout::of(code.bytes());
    const auto part =
        std::find_if(layout.loads.begin(), layout.loads.end(), [&](const ElfLayout::Load& load) {
          return load.executable && segment.file_offset < load.file_offset + load.file_size;
        });
    if (part == layout.loads.end()) return "";
    is_64_bit_ = layout.is_64_bit;
    const std::uint64_t address = segment.start - segment.file_offset + part->file_offset -
                                  part->address + layout.loads[0].address / kPageSize * kPageSize;
    const std::string name = fmt::format("{}-{}", code.index(), plain_name(code.path()));
    if (files_.insert(name).second) {
      ITRACE_CHECK(save(name, [&](Output& output) { output.text(text_of(code.bytes())); }));
    }
    const std::string uuid =
        layout.build_id.empty() ? "" : fmt::format(R"(, "uuid": "{}")", uuid_of(layout.build_id));
    return fmt::format(R"({{"systemPath": {}, "file": {}, "loadAddress": "{:#x}"{}}})",
                       json_string(code.path()), path(name), address, uuid);
  }

  std::string describe_setup() const {
    const TraceSetup& setup = recording_.trace_setup;
    std::string text = fmt::format(
        R"(  "cpuInfo": {{"vendor": "{}", "family": {}, "model": {}, "stepping": {}}},)"
        "\n"
        R"(  "mtcTiming": {{"period": {}, "nominalRatio": {}, "tscTicks": {}, "crystalTicks": {}}},)"
        "\n",
        setup.intel ? "GenuineIntel" : "unknown", setup.family, setup.model, setup.stepping,
        setup.mtc_period, setup.nominal_ratio, setup.tsc_ratio_numerator,
        setup.tsc_ratio_denominator);
    // Packets lack the TSC's top byte, so its share of the time goes into the zero.
    return text + fmt::format(R"(  "tscPerfZeroConversion": {{"timeMult": {}, "timeShift": {}, )"
                              R"("timeZero": "{}"}},)"
                              "\n",
                              setup.time_mult, setup.time_shift,
                              setup.time_of(reference_tsc_ - whole_tsc(reference_tsc_, 0)));
  }

  const ExportJob& job_;
  const Recording& recording_;
  int dir_;
  const std::string& prefix_;
  std::vector<Part> parts_;
  std::set<std::string> files_;
  std::map<std::int32_t, const Process*> programs_;
  // Each tid with the file of its own trace, if it has one.
  std::map<const Process*, std::map<std::int32_t, std::string>> threads_;
  std::uint64_t reference_tsc_ = 0;
  bool is_64_bit_ = true;
};

}  // namespace

Result<std::string> export_lldb(const ExportJob& job, int dir, const std::string& prefix) {
  return BundleWriter{job, dir, prefix}.write();
}

}  // namespace itrace::decode
