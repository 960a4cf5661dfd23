#include "lib/export/thread_traces.h"

#include <fmt/core.h>

#include <map>

#include "lib/base/fd.h"
#include "lib/pt/code_view.h"
#include "lib/recording/elf_layout.h"
#include "lib/recording/packet_writer.h"

namespace itrace::decode {
namespace {

// Files are opened for each write, since there may be more threads than descriptors.
constexpr std::size_t kWriteSize = 16384;
constexpr Time kTimeResolution = 50;

class TraceEncoder final : public FlowSink {
 public:
  TraceEncoder(const ExportJob& job, const OpenBundleFile& open)
      : view_(job.recording, job.symbols, routines_),
        open_(open),
        origin_(trace_origin(job.recording)) {}

  void instructions(const Stretch& stretch) override {
    State& state = threads_[stretch.thread->tid];
    if (!stretch.ips.empty()) {
      // A library that was just being loaded, or a trace with no clock, needs the last mappings.
      view_.select(*stretch.thread->process, stretch.end);
      if (view_.code(stretch.ips[0]).empty()) view_.select(*stretch.thread->process, kForever);
      if (!state.enabled) enable(state, stretch);
      state.trace.end = stretch.end;
    }
    for (std::size_t i = 0; i < stretch.ips.size(); ++i) {
      const bool last = i + 1 == stretch.ips.size();
      encode(state, stretch, stretch.ips[i], last ? stretch.next_ip : stretch.ips[i + 1], last);
    }
    if (stretch.stops && state.enabled) {
      stamp(state, stretch.end, 0);
      state.packets.ip(ppt_fup, state.ip);
      disable(state);
    }
    if (state.packets.bytes().size() >= kWriteSize) flush(state);
  }

  void gap(const Gap& gap) override {
    State& state = threads_[gap.thread->tid];
    if (state.trace.thread != nullptr) state.packets.put(ppt_ovf);
  }

  bool done() const override { return !status_; }

  Result<std::vector<ThreadTrace>> finish() {
    std::vector<ThreadTrace> traces;
    for (auto& [tid, state] : threads_) {
      if (state.trace.thread == nullptr) continue;
      flush(state);
      traces.push_back(state.trace);
    }
    ITRACE_CHECK(status_);
    return traces;
  }

 private:
  struct State {
    ThreadTrace trace;
    PacketWriter packets;
    pt_exec_mode mode = ptem_64bit;
    bool enabled = false;
    std::uint64_t ip = 0;  // The next to run.
    Time time = 0;
  };

  void enable(State& state, const Stretch& stretch) {
    if (state.trace.thread == nullptr) {
      state.trace = {stretch.thread, fmt::format("thread{}.intelpt_trace", stretch.thread->tid),
                     stretch.start};
      const Segment* code = view_.segment(stretch.ips[0]);
      if (code != nullptr && !ElfLayout::of(code->file->bytes()).is_64_bit) state.mode = ptem_32bit;
    }
    state.time = std::max(stretch.start, origin_);
    state.packets.put(ppt_psb);
    state.packets.tsc(state.time - origin_);
    state.packets.put(ppt_psbend);
    state.packets.mode(state.mode);
    state.packets.ip(ppt_tip_pge, stretch.ips[0]);
    state.enabled = true;
  }

  static void disable(State& state) {
    state.packets.ip(ppt_tip_pgd, std::nullopt);
    state.enabled = false;
  }

  void stamp(State& state, Time time, Time resolution) const {
    if (time > state.time + resolution) state.packets.tsc((state.time = time) - origin_);
  }

  void encode(State& state, const Stretch& stretch, std::uint64_t ip, std::uint64_t next,
              bool last) {
    const Instruction instruction = view_.instruction(view_.site(ip), ip, state.mode);
    const pt_insn_class kind = instruction.kind;
    const bool plain = kind == ptic_other || kind == ptic_ptwrite;
    const bool direct = (kind == ptic_call || kind == ptic_jump) && !instruction.indirect;
    if (plain || direct) {
      // A direct branch to who knows where cannot be told, and is left out.
      state.ip = next != 0 ? next : ip + (plain ? instruction.size : 0);
      return;
    }
    state.ip = next;
    if (last && (next == 0 || (stretch.stops && kind == ptic_far_call))) {
      stamp(state, stretch.end, 0);
      disable(state);
    } else if (kind == ptic_cond_jump) {
      state.packets.taken(next != ip + instruction.size);
    } else {
      if (last) stamp(state, stretch.end, kTimeResolution);
      state.packets.ip(ppt_tip, next);
    }
  }

  void flush(State& state) {
    const std::string bytes = std::exchange(state.packets.bytes(), {});
    if (!status_) return;
    const auto file = open_(state.trace.file);
    status_ = file ? write_all(file->get(), bytes_of(bytes)) : fail(file.error());
  }

  RoutineTable routines_;
  CodeView view_;
  const OpenBundleFile& open_;
  Time origin_;
  std::map<std::int32_t, State> threads_;
  Result<> status_;
};

}  // namespace

Time trace_origin(const Recording& recording) {
  constexpr Time kSecond = 1'000'000'000;
  return recording.start / kSecond * kSecond;
}

Result<std::vector<ThreadTrace>> write_thread_traces(const ExportJob& job,
                                                     const OpenBundleFile& open) {
  FlowOptions options = job.options;
  options.detail = FlowOptions::Detail::kInstructions;
  TraceEncoder encoder{job, open};
  FlowDecoder{job.recording, job.symbols}.decode(job.filter, options, encoder);
  return encoder.finish();
}

}  // namespace itrace::decode
