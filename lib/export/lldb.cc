// An LLDB trace bundle: a trace for each thread, and copies of the code.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/export/thread_traces.h"
#include "lib/recording/elf_layout.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

using Json = nlohmann::ordered_json;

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
Json describe_cpu(TraceSetup setup) {
  pt_config config = make_pt_config(setup, {});
  if (pt_cpu_errata(&config.errata, &config.cpu) < 0 || !setup.intel) setup = {true, 6, 85, 4};
  return {{"vendor", "GenuineIntel"},
          {"family", setup.family},
          {"model", setup.model},
          {"stepping", setup.stepping}};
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
    Json processes = Json::array();
    for (const auto& [pid, threads] : by_pid) {
      ITRACE_TRY(description, describe(*threads[0]->thread->process, threads));
      processes.push_back(description);
    }
    const Json clock{{"timeMult", 1},
                     {"timeShift", 0},
                     {"timeZero", std::to_string(trace_origin(job_.recording))}};
    const Json bundle{{"type", "intel-pt"},
                      {"cpuInfo", describe_cpu(job_.recording.trace_setup)},
                      {"tscPerfZeroConversion", clock},
                      {"processes", processes}};
    return bundle.dump(2) + "\n";
  }

 private:
  std::string path(const std::string& name) const { return printable(prefix_ + name); }

  Result<Json> describe(const Process& process, const std::vector<const ThreadTrace*>& traces) {
    Json threads = Json::array();
    for (const ThreadTrace* trace : traces) {
      threads.push_back({{"tid", trace->thread->tid}, {"iptTrace", path(trace->file)}});
    }
    // Everything that it ever had mapped, since a bundle cannot say when.
    Json modules = Json::array();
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
    return Json{{"pid", process.pid},
                {"triple", is_64_bit_ ? "x86_64-*-linux" : "i386-*-linux"},
                {"threads", threads},
                {"modules", modules}};
  }

  // Empty if the code is not available.
  Result<Json> describe(const Segment& segment) {
    const CodeFile& code = *segment.file;
    const ElfLayout layout = ElfLayout::of(code.bytes());
    const auto part =
        std::find_if(layout.loads.begin(), layout.loads.end(), [&](const ElfLayout::Load& load) {
          return load.executable && segment.file_offset < load.file_offset + load.file_size;
        });
    if (part == layout.loads.end()) return Json{};
    is_64_bit_ = layout.is_64_bit;
    const std::uint64_t address = segment.start - segment.file_offset + part->file_offset -
                                  part->address + layout.loads[0].address / kPageSize * kPageSize;
    const std::string name = fmt::format("{}-{}", code.index(), plain_name(code.path()));
    if (files_.insert(name).second) {
      ITRACE_TRY(copy, open_(name));
      ITRACE_CHECK(write_all(copy.get(), code.bytes()));
    }
    Json module{{"systemPath", printable(code.path())},
                {"file", path(name)},
                {"loadAddress", fmt::format("{:#x}", address)}};
    if (!layout.build_id.empty()) module["uuid"] = uuid_of(layout.build_id);
    return module;
  }

  const ExportJob& job_;
  const OpenBundleFile& open_;
  const std::string& prefix_;
  std::set<std::string> files_;
  bool is_64_bit_ = true;
};

}  // namespace

const Format kLldbFormat{.name = "lldb",
                         .summary = "a folder with trace.json, for LLDB's `trace load`",
                         .shape = Format::Shape::kFolder,
                         .samples = std::nullopt,
                         .write = [](const ExportJob& job, const Destination& to) -> Result<> {
                           ITRACE_TRY(description, (BundleWriter{job, to.open, to.prefix}.write()));
                           to.output.text(description);
                           return {};
                         }};

}  // namespace itrace::decode
