// itraced-simulate FOLDER CPUS TRACE_KIB SAMPLES_KIB
//
// Has the daemon's writer save a crash on a made-up machine. Each CPU runs one process, which is in
// the loop below. Prints a line each: the snapshot's path, the writer's milliseconds, the MiB that
// it needed beyond the copy of the rings, and the number of instructions in the trace.
#include <asm/perf_regs.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>
#include <bit>
#include <csignal>
#include <future>

#include "daemon/rings/clock.h"
#include "daemon/snapshot/writer.h"
#include "daemon/store/store.h"
#include "daemon/tables/tables.h"
#include "lib/arch/x86/registers.h"
#include "lib/base/text.h"

// One lap is 11 conditional branches, a call and a return: two bytes of trace.
asm(R"(
  .pushsection .text
  .type simulated_loop, @function
simulated_loop:
  .cfi_startproc
  .cfi_undefined rip
  call simulated_leaf
simulated_return:
  .rept 10
  dec %rax
  jnz 1f
  nop
1:
  .endr
  jnz simulated_loop
  .cfi_endproc
  .size simulated_loop, . - simulated_loop
  .type simulated_leaf, @function
simulated_leaf:
  .cfi_startproc
  ret
  .cfi_endproc
  .size simulated_leaf, . - simulated_leaf
  .popsection)");
extern "C" const char simulated_loop, simulated_return, simulated_leaf;

namespace itrace {
namespace {

constexpr std::uint64_t kLapInstructions = 23;
constexpr std::uint64_t kLapsPerPsb = 2000;
constexpr std::uint64_t kStartNs = 1'000'000'000;
constexpr std::uint64_t kEndNs = 3'000'000'000;
constexpr std::int32_t kFirstPid = 1000;
constexpr std::uint32_t kStackBytes = 2 * kKiB;
constexpr std::uint64_t kTscBit = 1 << 10;
// As PtPmu::auxtrace_info() gives them, with a TSC that counts nanoseconds.
constexpr std::array<std::uint64_t, 18> kPtInfo{8, 0, 1, 0, 1, kTscBit, 1 << 11, 3, 1, 1};

std::uint64_t address_of(const char& label) { return std::bit_cast<std::uint64_t>(&label); }

template <typename... T>
void put(std::string& out, const T&... values) {
  (out.append(text_of(object_bytes(values))), ...);
}

std::string registers() {
  std::array<std::uint64_t, std::popcount(kUserRegisters)> values{};
  values[PERF_REG_X86_SP] = 0x7ffe'0000'0000;
  values[PERF_REG_X86_IP] = address_of(simulated_leaf);
  return std::string{text_of(object_bytes(values))};
}

std::string stack() {
  std::string bytes;
  put(bytes, address_of(simulated_return));
  bytes.resize(kStackBytes);
  return bytes;
}

// Fills the rings of one CPU after another.
class Machine {
 public:
  Machine(Mapping buffer, std::uint64_t trace_bytes, std::uint64_t sample_bytes)
      : buffer_(std::move(buffer)), trace_bytes_(trace_bytes), sample_bytes_(sample_bytes) {
    index_.mutable_pt_info()->Add(kPtInfo.begin(), kPtInfo.end());
    index_.mutable_clock()->set_perf_ns(kEndNs);
  }

  void add_cpu(std::uint32_t cpu) {
    const std::int32_t pid = kFirstPid + static_cast<std::int32_t>(cpu);
    add_trace(cpu, pid);
    add_samples(cpu, pid);
    add_switches(cpu, pid);
  }

  std::uint64_t instructions() const { return instructions_; }
  std::shared_ptr<const Capture> finish() {
    return std::make_shared<Capture>(std::move(index_), std::move(buffer_));
  }

 private:
  state::Capture::Ring& add_ring(GroupKind kind, std::uint32_t cpu, const perf_event_attr& attr) {
    state::Capture::Ring& ring = *index_.add_rings();
    ring.set_kind(static_cast<std::uint32_t>(kind));
    ring.set_cpu(cpu);
    ring.set_event_id(static_cast<std::uint64_t>(index_.rings_size()));
    ring.set_attr(std::string{text_of(attr_bytes(attr))});
    ring.set_opened_ns(kStartNs);
    ring.set_end_ns(kEndNs);
    return ring;
  }

  void place(const std::string& bytes, state::Capture::Extent& extent) {
    std::copy(bytes.begin(), bytes.end(), buffer_.bytes().subspan(used_, bytes.size()).begin());
    extent.set_offset(used_);
    extent.set_size(bytes.size());
    used_ += round_up(bytes.size(), 64);
  }

  void add_trace(std::uint32_t cpu, std::int32_t pid) {
    perf_event_attr attr = base_attr(kPtInfo[0], kTscBit);
    attr.exclude_kernel = 1;
    state::Capture::Ring& ring = add_ring(GroupKind::kPt, cpu, attr);
    std::string trace;
    const std::uint64_t count = trace_bytes_ / (4 * kKiB);
    for (std::uint64_t psb = 0; psb < count; ++psb) {
      constexpr std::uint64_t kPsbNs = 20'000;
      const std::uint64_t time = kEndNs - (count - psb) * kPsbNs;
      for (int i = 0; i < 8; ++i) trace += "\x02\x82";  // PSB
      put(trace, time << 8 | 0x19);                     // TSC
      trace += "\x99\x01\xdd";                          // MODE.Exec, and FUP with a whole address
      put(trace, address_of(simulated_loop));
      trace += "\x02\x23";                    // PSBEND
      trace.append(2 * kLapsPerPsb, '\xfe');  // TNT: six times taken
      instructions_ += kLapsPerPsb * kLapInstructions;
    }
    trace += '\xdd';  // FUP and TIP.PGD: an interrupt
    put(trace, address_of(simulated_leaf), '\x01');
    ++instructions_;
    place(trace, *ring.mutable_trace());
    ring.set_trace_wrapped(true);
    ring.set_tsc(kEndNs);
    ring.set_last_pid(pid);
    ring.set_last_tid(pid);
  }

  void add_samples(std::uint32_t cpu, std::int32_t pid) {
    perf_event_attr attr = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
    attr.sample_period = 2'000'000;
    attr.sample_type |=
        PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.sample_regs_user = kUserRegisters;
    attr.sample_stack_user = kStackBytes;
    state::Capture::Ring& ring = add_ring(GroupKind::kSampling, cpu, attr);
    std::string rest;
    put(rest, attr.sample_period, std::uint64_t{0}, std::uint64_t{PERF_SAMPLE_REGS_ABI_64});
    rest += registers();
    put(rest, std::uint64_t{kStackBytes});
    rest += stack();
    put(rest, std::uint64_t{kStackBytes});
    const auto size = static_cast<std::uint16_t>(sizeof(SampleHead) + rest.size());
    const std::uint64_t count = sample_bytes_ / size;
    std::string records;
    for (std::uint64_t i = 0; i < count; ++i) {
      put(records, SampleHead{{PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, size},
                              ring.event_id(),
                              address_of(simulated_leaf),
                              pid,
                              pid,
                              kStartNs + (kEndNs - kStartNs) / count * i + cpu,
                              cpu,
                              0});
      records += rest;
    }
    place(records, *ring.mutable_records());
  }

  // The process naps 500 times, and then runs for the last half of the time.
  void add_switches(std::uint32_t cpu, std::int32_t pid) {
    state::Capture::Ring& ring =
        add_ring(GroupKind::kScheduler, cpu, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY));
    std::string records;
    ThreadBody from{pid, pid};
    ThreadBody to{0, 0};
    for (std::uint64_t i = 1; i <= 1000; ++i) {
      const std::uint64_t time = kStartNs + i * 1'000'000 + cpu;
      append_record(records, PERF_RECORD_SWITCH_CPU_WIDE, PERF_RECORD_MISC_SWITCH_OUT,
                    object_bytes(to), {}, {from.pid, from.tid, time, cpu, 0, ring.event_id()});
      append_record(records, PERF_RECORD_SWITCH_CPU_WIDE, 0, object_bytes(from), {},
                    {to.pid, to.tid, time + 1, cpu, 0, ring.event_id()});
      std::swap(from, to);
    }
    place(records, *ring.mutable_records());
  }

  state::Capture index_;
  Mapping buffer_;
  std::uint64_t trace_bytes_;
  std::uint64_t sample_bytes_;
  std::uint64_t used_ = 0;
  std::uint64_t instructions_ = 0;
};

// This program's own code, saved as the daemon would save it.
Result<Region> own_code(CodeCache& cache) {
  Region region{.protection = PROT_READ | PROT_EXEC,
                .flags = MAP_PRIVATE,
                .file = std::make_shared<CodeFile>(),
                .previous = nullptr};
  const auto note_program = [](dl_phdr_info* program, std::size_t /*size*/, void* out) {
    auto& found = *static_cast<Region*>(out);
    for (const auto& header : std::span{program->dlpi_phdr, program->dlpi_phnum}) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
      found.start = (program->dlpi_addr + header.p_vaddr) / kPageSize * kPageSize;
      found.end = round_up(program->dlpi_addr + header.p_vaddr + header.p_memsz, kPageSize);
      found.offset = header.p_offset / kPageSize * kPageSize;
    }
    return 1;
  };
  ::dl_iterate_phdr(note_program, &region);
  struct stat status {};
  if (::stat("/proc/self/exe", &status) != 0) return fail_errno(errno, "/proc/self/exe");
  CodeFile& file = *region.file;
  file = {1, "/usr/bin/simulated", major(status.st_dev), minor(status.st_dev), status.st_ino, 0,
          {}};
  std::promise<CodeHandle> saved;
  cache.save({{{file.path,
                file.major,
                file.minor,
                file.inode,
                0,
                wall_clock_ns(),
                ::getpid(),
                region.start,
                region.end,
                region.offset,
                0,
                0,
                {}},
               [&](CodeHandle code) { saved.set_value(std::move(code)); }}},
             false);
  file.code = saved.get_future().get();
  if (!file.code->problem.empty()) return fail(EIO, "saving the code: " + file.code->problem);
  return region;
}

void add_process(std::int32_t pid, const Region& region, ProcessSet& processes) {
  Process& process = processes.by_pid[pid].emplace_back();
  process.pid = pid;
  process.running_threads = 1;
  process.exe = std::make_shared<const std::string>(region.file->path);
  process.threads[pid].names.push_back({0, "simulated"});
  process.add_region(region);
}

state::Job crash_job() {
  state::Job job;
  job.set_registers_abi(PERF_SAMPLE_REGS_ABI_64);
  job.set_registers(registers());
  job.set_stack(stack());
  job.mutable_header()->set_id("simulated");
  v1::Trigger& trigger = *job.mutable_header()->mutable_trigger();
  trigger.set_kind("crash");
  trigger.set_time_ns(kEndNs);
  trigger.set_pid(kFirstPid);
  trigger.set_tid(kFirstPid);
  trigger.set_cpu(0);
  trigger.set_signal(SIGSEGV);
  trigger.set_signal_name("SIGSEGV");
  return job;
}

// getrusage() would count the program that started this one too.
double peak_mib() {
  const std::string status = read_file("/proc/self/status").value_or("");
  constexpr std::string_view kField = "VmHWM:";
  return std::stod(status.substr(status.find(kField) + kField.size())) / kKiB;
}

Result<> simulate(const std::string& folder, std::uint32_t cpus, std::uint64_t trace_bytes,
                  std::uint64_t sample_bytes) {
  ITRACE_TRY(store,
             Store::open(folder, {.max_size = {.percent = 90}, .keep_free = Limit{.percent = 1}}));
  ITRACE_TRY(cache, CodeCache::open(*store, {}));
  ITRACE_TRY(region, own_code(*cache));
  ITRACE_TRY(buffer, Mapping::create(-1, cpus * (trace_bytes + sample_bytes + kMiB),
                                     PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS));
  Machine machine{std::move(buffer), trace_bytes, sample_bytes};
  SnapshotInput input;
  for (std::uint32_t cpu = 0; cpu < cpus; ++cpu) {
    machine.add_cpu(cpu);
    add_process(kFirstPid + static_cast<std::int32_t>(cpu), region, input.processes);
  }
  input.job = crash_job();
  input.trace = input.rest = machine.finish();
  input.code[region.file.get()] = region.file->code;

  const double mib_before = peak_mib();
  const auto began = std::chrono::steady_clock::now();
  const std::vector<const HistoryPart*> parts{sources().begin(), sources().end()};
  ITRACE_TRY(manifest, write_snapshot(input, parts, *store, *cache));
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
  fmt::print("{}\n{}\n{}\n{}\n", manifest.path(), took.count(), peak_mib() - mib_before,
             machine.instructions());
  return {};
}

}  // namespace
}  // namespace itrace

int main(int argc, char** argv) {
  using itrace::kKiB;
  const auto number = [&](int index) {
    return argc == 5 ? itrace::parse_number<std::uint32_t>(argv[index]).value_or(0) : 0;
  };
  if (number(2) == 0 || number(3) == 0 || number(4) == 0) {
    fmt::print(stderr, "usage: itraced-simulate FOLDER CPUS TRACE_KIB SAMPLES_KIB\n");
    return 2;
  }
  const auto done = itrace::simulate(argv[1], number(2), number(3) * kKiB, number(4) * kKiB);
  if (!done) fmt::print(stderr, "itraced-simulate: {}\n", done.error().describe());
  return done ? 0 : 1;
}
