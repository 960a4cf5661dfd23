#include "lib/export/thread_traces.h"

#include <fmt/core.h>

#include <map>
#include <numeric>

#include "lib/base/fd.h"
#include "lib/pt/block_graph.h"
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
      : graph_(job.recording, job.symbols, routines_),
        open_(open),
        origin_(trace_origin(job.recording)) {}

  void instructions(const Stretch& stretch) override {
    State& state = threads_[stretch.thread->tid];
    if (!stretch.ips.empty()) {
      // A library that was just being loaded, or a trace with no clock, needs the last mappings.
      graph_.trim();
      graph_.select(*stretch.thread->process, stretch.end);
      if (graph_.at(stretch.ips[0], state.mode).exit == Exit::kNoCode)
        graph_.select(*stretch.thread->process, kForever);
      if (!state.enabled) enable(state, stretch);
      state.trace.end = stretch.end;
    }
    for (auto ips = stretch.ips; !ips.empty();) {
      const Block& block = graph_.at(ips.front(), state.mode);
      const std::size_t count = std::clamp<std::size_t>(block.count, 1, ips.size());
      ips = ips.subspan(count);
      const std::uint64_t next = ips.empty() ? stretch.next_ip : ips.front();
      if (count == block.count) {
        encode(state, stretch, block, next, ips.empty());
      } else {
        const auto lengths = graph_.lengths(block).first(std::min<std::size_t>(count, block.count));
        state.ip = next != 0 ? next : std::accumulate(lengths.begin(), lengths.end(), block.ip);
      }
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
      const Segment* code = graph_.at(stretch.ips[0], state.mode).segment;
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

  void encode(State& state, const Stretch& stretch, const Block& block, std::uint64_t next,
              bool last) {
    if (block.is_direct()) {
      state.ip = block.target;
      return;
    }
    state.ip = next;
    if (last && (next == 0 || (stretch.stops && block.exit == Exit::kFarCall))) {
      stamp(state, stretch.end, 0);
      disable(state);
    } else if (block.exit == Exit::kConditional) {
      state.packets.taken(next != block.end);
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
  BlockGraph graph_;
  const OpenBundleFile& open_;
  Time origin_;
  std::map<std::int32_t, State> threads_;
  Result<> status_;
};

}  // namespace

Time trace_origin(const Recording& recording) { return recording.start / kSecond * kSecond; }

Result<std::vector<ThreadTrace>> write_thread_traces(const ExportJob& job,
                                                     const OpenBundleFile& open) {
  FlowOptions options = job.options;
  options.detail = FlowOptions::Detail::kInstructions;
  TraceEncoder encoder{job, open};
  FlowDecoder{job.recording, job.symbols}.decode(job.filter, options, encoder);
  return encoder.finish();
}

}  // namespace itrace::decode
