// What a recording holds, whichever kind of file it came from. Immutable once opened, and so safe
// on any thread. Every pointer and view in it is valid as long as the Recording.
#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/pod.h"
#include "lib/recording/address_space.h"
#include "lib/recording/code_file.h"
#include "lib/recording/memory.h"

namespace itrace::v1 {
class Details;
class Details_RuntimeStack;  // NOLINT(readability-identifier-naming): protobuf's name.
class History;
class Redacted;
class Snapshot;
}  // namespace itrace::v1

namespace itrace::decode {

// Nanoseconds on the recording's own clock. Zero is "before the recording" or "unknown".
using Time = std::uint64_t;
inline constexpr Time kSecond = 1'000'000'000;
inline constexpr Time kForever = std::numeric_limits<Time>::max();

// One program that a process ran: exec ends a Process and begins another with the same pid.
struct Process {
  std::int32_t pid = 0;
  std::int32_t parent_pid = 0;
  std::string comm;
  std::string exe;
  std::optional<std::uint32_t> uid;
  std::string cgroup;
  Pod pod;
  Time start = 0;
  Time end = kForever;
  // Left out of a narrowed snapshot: it may show in switches and in the trace, but has no code.
  bool omitted = false;
  // Why some of its samples have no stack memory and no registers, if so.
  std::string memory_withheld;
  std::vector<std::pair<Time, AddressSpace>> spaces;  // By time.
  Memory memory;

  AddressSpace space_at(Time time) const;
};

// A thread for as long as it ran one program. So a tid recurs after exec, and when it is reused.
// The idle task is tid 0, and a thread that the recording does not identify is tid -1.
struct Thread {
  std::uint32_t index = 0;  // In Recording::threads.
  std::int32_t tid = 0;
  const Process* process = nullptr;  // Never null.
  Time start = 0;
  Time end = kForever;
  std::vector<std::pair<Time, std::string>> names;  // By time. Untrusted text.

  // Empty if unknown.
  const std::string& name_at(Time time) const;
  const std::string& name() const { return name_at(kForever); }
};

// A perf event whose samples the recording may hold.
struct EventType {
  std::string name;  // "cpu-clock", "cycles", "trigger".
  // Its samples say where time went: false for tracepoints, dummies and the trigger.
  bool profile = false;
  // Sample::period is in nanoseconds.
  bool clock = false;
  // Which registers Sample::user_registers holds, as in perf_event_attr::sample_regs_user.
  std::uint64_t register_mask = 0;
};

// A frame of the long history or of a redacted snapshot, which was unwound and named beforehand.
struct NamedFrame {
  std::uint32_t index = 0;  // In Recording::named_frames.
  std::string function;     // These two are untrusted text.
  std::string file;
  int line = 0;
  std::string language;
  const Segment* segment = nullptr;  // Only its file is known.
  bool kernel = false;
  bool runtime = false;
  bool interpreter = false;
  bool interpreted = false;
  // The long history has none of the rest.
  std::uint64_t address = 0;
  std::optional<std::uint64_t> file_address;
  std::string build_id;
  std::vector<const NamedFrame*> inlined;  // Innermost first.
  bool tail_call = false;
  bool signal_frame = false;
  bool inferred = false;
};

struct NamedStack {
  std::vector<const NamedFrame*> frames;  // Innermost first.
  bool incomplete = false;
};

struct Sample {
  Time time = 0;
  const Thread* thread = nullptr;    // Never null.
  const EventType* event = nullptr;  // Never null.
  std::uint64_t ip = 0;              // Zero if not recorded.
  std::uint64_t period = 0;          // From the sample or its event; zero if unknown.
  std::int32_t cpu = -1;
  bool in_kernel = false;
  bool is_last = false;           // It is of the moment of the process's `memory`.
  std::uint8_t register_abi = 0;  // PERF_SAMPLE_REGS_ABI_*.
  // Each is empty if not recorded, and may be unaligned: read them with load().
  Bytes callchain;       // 64-bit words, innermost first, with perf's PERF_CONTEXT_* markers.
  Bytes user_registers;  // A 64-bit word for each bit of the event's register_mask.
  Bytes user_stack;      // The valid bytes, from the user stack pointer up.
  Bytes frame_chain;     // Beside a stack copy: the return addresses that frame pointers led to.
  // Its Python calls, or the goroutine that it was working for. May be null.
  const v1::Details_RuntimeStack* runtime = nullptr;
  // If set, it has no chain, registers or stack of its own.
  const NamedStack* named = nullptr;
  // It is one of the long history, and stands for `weight` samples.
  bool coarse = false;
  std::uint32_t weight = 1;
};

// A stretch that one thread spent on one CPU.
struct Run {
  Time start = 0;
  Time end = 0;
  const Thread* thread = nullptr;  // Never null.
  std::int32_t cpu = -1;
  // Whether a switch was recorded at that end. If not, it is where the thread's records stop.
  bool switched_in = false;
  bool switched_out = false;
  bool preempted = false;  // It was still runnable when switched out.
};

// History known to be missing: the manifest's losses, perf's loss records, and damage to the file.
struct Loss {
  std::string source;  // As in the manifest, or "file".
  std::string reason;  // As in the manifest, or "damaged".
  std::string detail;  // A sentence.
  std::int32_t cpu = -1;
  Time start = 0;
  Time end = 0;
  std::uint64_t count = 0;
};

// The Intel PT packets of one CPU, or of one thread.
struct TraceStream {
  struct Piece {
    Bytes bytes;
    std::uint64_t reference_tsc = 0;  // A full TSC value near its end, or zero.
    bool continues = false;           // It follows the piece before with nothing missing.
  };

  std::int32_t cpu = -1;
  std::int32_t tid = -1;  // Set if the stream follows one thread.
  std::vector<Piece> pieces;
  // Who ran on `cpu` from each time on, by time.
  std::vector<std::pair<Time, const Thread*>> owners;
  // The time it covers. Both are zero if it has no timestamps.
  Time start = 0;
  Time end = 0;
};

// How the trace was recorded.
struct TraceSetup {
  bool intel = false;  // The next three are known.
  std::uint16_t family = 0;
  std::uint8_t model = 0;
  std::uint8_t stepping = 0;
  std::uint8_t mtc_period = 0;
  // It has MTC or CYC packets. Without them the time is told only now and then, and not at each
  // return to user space.
  bool keeps_time = true;
  std::uint8_t nominal_ratio = 0;
  std::uint32_t tsc_ratio_numerator = 0;
  std::uint32_t tsc_ratio_denominator = 0;
  // time = zero + (tsc * mult >> shift). Without a known conversion, a tick counts as 1 ns.
  bool converts_time = false;
  std::uint64_t time_zero = 0;
  std::uint32_t time_mult = 1;
  std::uint16_t time_shift = 0;

  Time time_of(std::uint64_t tsc) const;
};

struct Recording {
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  // The thread that had `tid` at `time`, or else the nearest in time. Null for an unknown tid.
  const Thread* thread_at(std::int32_t tid, Time time) const;

  // Keeps alive the mappings and temporary files that the rest points into.
  std::vector<std::shared_ptr<const void>> storage;

  // Null unless the source is a snapshot.
  std::shared_ptr<const v1::Snapshot> manifest;
  std::shared_ptr<const v1::Details> details;
  // Null unless it reaches into the long history. Its parts have no programs any more.
  std::shared_ptr<const v1::History> history;
  // Null unless it was made by `get --redact`. It has no programs any more either.
  std::shared_ptr<const v1::Redacted> redacted;
  std::deque<NamedFrame> named_frames;
  std::deque<NamedStack> named_stacks;
  // The snapshot's folder, to which the manifest's Code::file is relative. Otherwise empty.
  std::string folder;
  std::string hostname;
  std::string kernel_release;
  std::string architecture;  // As uname has it. Empty if unknown.
  // Add it to a Time for nanoseconds since 1970.
  std::optional<std::int64_t> wall_offset;
  // The same for CLOCK_MONOTONIC, as it was at the end.
  std::optional<std::int64_t> monotonic_offset;
  // The first and last moment of any sample, switch or trace. A snapshot lasts until it was taken.
  Time start = 0;
  Time end = 0;

  std::deque<CodeFile> files;
  std::deque<Process> processes;
  std::deque<Thread> threads;
  std::deque<EventType> events;
  std::vector<Sample> samples;  // By time, without the trigger's.
  // The registers and stack at the crash or trigger.
  std::optional<Sample> trigger_sample;
  // Those of the manifest's fault, and of the threads that died with the trigger's.
  std::optional<Sample> fault_sample;
  std::vector<Sample> thread_samples;
  // Those of the waits in `details` and of their wakers, by time.
  std::vector<Sample> wait_samples;
  std::vector<Run> runs;  // By start, all CPUs together, the idle task's included.
  std::vector<Loss> losses;
  std::vector<TraceStream> traces;
  TraceSetup trace_setup;

  // The kernel and its modules, where the recording has their mappings.
  AddressSpace kernel_space;
  // A file in the format of /proc/kallsyms for the recorded kernel, or empty.
  std::string kallsyms_path;
  // The saved perf-PID.map and jit-PID.dump files, by pid.
  std::map<std::int32_t, std::string> jit_maps;
  std::map<std::int32_t, std::string> jit_dumps;

  std::unordered_map<std::int32_t, std::vector<const Thread*>> threads_by_tid;  // Each by start.
  AddressSpace::Arena arena;
};

}  // namespace itrace::decode
