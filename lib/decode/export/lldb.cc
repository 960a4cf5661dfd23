// An LLDB trace bundle: a trace for each thread, and copies of the code.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/decode/elf_layout.h"
#include "lib/decode/export/export.h"
#include "lib/decode/export/thread_traces.h"
#include "lib/decode/packet_scanner.h"

namespace itrace::decode {
namespace {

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

// A bundle has one address space for each pid, so only its last program can be in it.
Filter last_programs(const Recording& recording, Filter filter) {
  std::map<std::int32_t, const Process*> programs;
  for (const Thread& thread : recording.threads) {
    const Process*& last = programs[thread.process->pid];
    if (filter.wants(thread) && (last == nullptr || last->start < thread.process->start))
      last = thread.process;
  }
  for (const Thread& thread : recording.threads) {
    if (programs[thread.process->pid] != thread.process) filter.threads[thread.index] = false;
  }
  return filter;
}

// LLDB refuses a CPU that libipt does not know. The packets are new, so any other will do.
std::string describe_cpu(TraceSetup setup) {
  pt_config config = make_pt_config(setup, {});
  if (pt_cpu_errata(&config.errata, &config.cpu) < 0 || !setup.intel) setup = {true, 6, 85, 4};
  return fmt::format(R"({{"vendor": "GenuineIntel", "family": {}, "model": {}, "stepping": {}}})",
                     setup.family, setup.model, setup.stepping);
}

class BundleWriter {
 public:
  BundleWriter(const ExportJob& job, const OpenBundleFile& open, const std::string& prefix)
      : job_(job), open_(open), prefix_(prefix) {}

  Result<std::string> write() {
    const Filter filter = last_programs(job_.recording, job_.filter);
    ITRACE_TRY(traces,
               write_thread_traces({job_.recording, job_.symbols, filter, job_.options}, open_));
    if (traces.empty()) {
      return fail(ENODATA, "no instruction of the trace can be decoded", "--format calls says why");
    }
    std::map<std::int32_t, std::vector<const ThreadTrace*>> by_pid;
    for (const ThreadTrace& trace : traces) by_pid[trace.thread->process->pid].push_back(&trace);
    std::vector<std::string> processes;
    for (const auto& [pid, threads] : by_pid) {
      ITRACE_TRY(description, describe(*threads[0]->thread->process, threads));
      processes.push_back(description);
    }
    return fmt::format(R"({{
  "type": "intel-pt",
  "cpuInfo": {},
  "tscPerfZeroConversion": {{"timeMult": 1, "timeShift": 0, "timeZero": "{}"}},
  "processes": {}
}}
)",
                       describe_cpu(job_.recording.trace_setup), trace_origin(job_.recording),
                       list(processes, "  "));
  }

 private:
  std::string path(const std::string& name) const { return json_string(prefix_ + name); }

  Result<std::string> describe(const Process& process,
                               const std::vector<const ThreadTrace*>& traces) {
    std::vector<std::string> threads;
    for (const ThreadTrace* trace : traces) {
      threads.push_back(
          fmt::format(R"({{"tid": {}, "iptTrace": {}}})", trace->thread->tid, path(trace->file)));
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
      ITRACE_TRY(copy, open_(name));
      ITRACE_CHECK(write_all(copy.get(), code.bytes()));
    }
    const std::string uuid =
        layout.build_id.empty() ? "" : fmt::format(R"(, "uuid": "{}")", uuid_of(layout.build_id));
    return fmt::format(R"({{"systemPath": {}, "file": {}, "loadAddress": "{:#x}"{}}})",
                       json_string(code.path()), path(name), address, uuid);
  }

  const ExportJob& job_;
  const OpenBundleFile& open_;
  const std::string& prefix_;
  std::set<std::string> files_;
  bool is_64_bit_ = true;
};

}  // namespace

Result<std::string> export_lldb(const ExportJob& job, const OpenBundleFile& open,
                                const std::string& prefix) {
  return BundleWriter{job, open, prefix}.write();
}

}  // namespace itrace::decode
