#include "daemon/snapshot/sideband.h"

#include <elf.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/probe/machine.h"

namespace itrace {
namespace {

constexpr std::uint64_t page_floor(std::uint64_t value) { return value / kPageSize * kPageSize; }

class Describer {
 public:
  Describer(const Process& process, std::string& out) : process_(process), out_(out) {}

  // A FORK with this flag makes perf start the thread afresh, with no mappings. That is wanted at
  // an exec too: perf keeps the old program's, and then unwinds with the wrong load addresses.
  void thread(std::int32_t tid, const Thread& thread) {
    const bool main = tid == process_.pid;
    const std::uint64_t start = std::max(thread.start_ns, process_.start_ns);
    const std::int32_t parent = main ? process_.parent_pid : process_.pid;
    const TaskBody task{process_.pid, parent, tid, parent, start};
    add(PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, object_bytes(task), std::nullopt, tid, start);
    for (const Thread::Name& name : thread.names) {
      const bool first = &name == &thread.names.front();
      add(PERF_RECORD_COMM, first && main && process_.by_exec ? PERF_RECORD_MISC_COMM_EXEC : 0,
          object_bytes(ThreadBody{process_.pid, tid}), name.text, tid,
          first ? start : name.time_ns);
    }
    if (thread.end_ns == 0) return;
    add(PERF_RECORD_EXIT, 0,
        object_bytes(TaskBody{process_.pid, parent, tid, parent, thread.end_ns}), std::nullopt, tid,
        thread.end_ns);
  }

  void region(const Region& region, const CodePlan& code, bool needs_code) {
    const auto named = code.names.find(region.file.get());
    CodeName name = named != code.names.end() ? named->second : CodeName{};
    if (is_saved_vdso(region)) name.build_id = code.vdso_build_id;
    if (needs_code && name.code != nullptr) data_segments(region, name);
    mapping(region, name);
  }

 private:
  // perf's unwinder reads the unwind tables through the file's other mappings. Having the kernel
  // report those would mean hearing of every mmap on the machine, so they are worked out from the
  // program headers.
  void data_segments(const Region& text, const CodeName& name) {
    const std::vector<Segment>& segments = name.code->segments;
    const auto mapped = std::find_if(segments.begin(), segments.end(), [&](const Segment& segment) {
      return (segment.flags & PF_X) != 0 && page_floor(segment.offset) == text.offset;
    });
    if (mapped == segments.end()) return;
    const std::uint64_t bias = text.start - page_floor(mapped->address);
    for (const Segment& segment : segments) {
      if ((segment.flags & PF_X) != 0 || segment.file_size == 0) continue;
      const Region data{
          text.time_ns,
          bias + page_floor(segment.address),
          bias + round_up(segment.address + segment.file_size, kPageSize),
          page_floor(segment.offset),
          static_cast<std::uint32_t>(PROT_READ | ((segment.flags & PF_W) != 0 ? PROT_WRITE : 0)),
          MAP_PRIVATE,
          text.file,
          {},
          0};
      if (data.start < data.end) mapping(data, name);
    }
  }

  // In build-id form wherever there is an id, or perf confuses two builds that ran at one path.
  void mapping(const Region& region, const CodeName& name) {
    Mmap2Body body{process_.pid,
                   process_.pid,
                   region.start,
                   region.end - region.start,
                   region.offset,
                   0,
                   0,
                   name.inode,
                   0,
                   region.protection,
                   region.flags};
    std::uint16_t misc = PERF_RECORD_MISC_USER;
    if ((region.protection & PROT_EXEC) == 0) misc |= PERF_RECORD_MISC_MMAP_DATA;
    if (!name.build_id.empty()) {
      misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
      set_build_id(body, name.build_id);
    }
    add(PERF_RECORD_MMAP2, misc, object_bytes(body), without_deleted(region.file->path),
        process_.pid, std::max(region.time_ns, process_.start_ns));
  }

  void add(std::uint32_t type, std::uint16_t misc, Bytes body, std::optional<std::string_view> text,
           std::int32_t tid, std::uint64_t time_ns) {
    append_record(out_, type, misc, body, text, {process_.pid, tid, time_ns, 0, 0, kSidebandId});
  }

  const Process& process_;

  std::string& out_;
};

void kernel_mapping(std::uint64_t start, std::uint64_t length, std::uint64_t offset,
                    std::string_view name, std::string& out) {
  append_record(out, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL,
                object_bytes(MmapBody{-1, 0, start, length, offset}), name,
                {-1, 0, 0, 0, 0, kSidebandId});
}

}  // namespace

void describe_process(const Process& process, const std::set<std::int32_t>& tids, bool needs_code,
                      const CodePlan* code, std::string& out) {
  Describer describer{process, out};
  if (const auto main = process.threads.find(process.pid); main != process.threads.end()) {
    describer.thread(process.pid, main->second);
  }
  if (code != nullptr && (needs_code || process.end_ns == 0)) {
    for (const Region* region : process.regions()) describer.region(*region, *code, needs_code);
  }
  for (const std::int32_t tid : tids) {
    const auto thread = process.threads.find(tid);
    if (tid != process.pid && thread != process.threads.end())
      describer.thread(tid, thread->second);
  }
}

void describe_kernel(std::uint64_t text_address, std::string& out) {
  constexpr std::uint64_t kModuleArea = 0xffffffffc0000000;
  kernel_mapping(text_address, kModuleArea - text_address, text_address, "[kernel.kallsyms]_text",
                 out);
  // "ext4 983040 1 - Live 0xffffffffc0400000"
  const std::string modules = read_line("/proc/modules");
  for (const std::string_view line : split(modules, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() < 6 || !words[5].starts_with("0x")) continue;
    const std::uint64_t start = parse_number<std::uint64_t>(words[5].substr(2), 16).value_or(0);
    if (start != 0)
      kernel_mapping(start, parse_number<std::uint64_t>(words[1]).value_or(0), 0,
                     fmt::format("[{}]", words[0]), out);
  }
}

}  // namespace itrace
