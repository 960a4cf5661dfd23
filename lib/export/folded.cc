// Folded stacks, the input of flame graph tools. The weight is a number of samples. A recording
// that has PT and no samples gives the nanoseconds spent in each stack of the trace instead. Lines
// are sorted, and memory grows with the number of different stacks.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/export/stacks.h"
#include "lib/recording/sample_choice.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

// Of a traced stack. Deeper frames count towards their caller.
constexpr std::size_t kMaxDepth = 1024;

void write_tree(const StackTree& tree, Output& output) {
  using Index = StackTree::Index;
  const std::vector<StackTree::Node>& nodes = tree.nodes();
  std::vector<std::string> names = tree.names();
  for (std::string& name : names) std::ranges::replace(name, ';', ':');
  std::vector<std::vector<Index>> children(nodes.size());
  for (Index node = 1; node < nodes.size(); ++node) children[nodes[node].parent].push_back(node);

  // Nodes that were placed late can repeat a name, so a visit is to all that have one path.
  struct Visit {
    std::vector<Index> nodes;
    std::size_t prefix;
  };
  std::vector<Visit> pending{{{StackTree::kRoot}, 0}};
  std::string path;
  while (!pending.empty() && !output.failed()) {
    const Visit visit = std::move(pending.back());
    pending.pop_back();
    path.resize(visit.prefix);
    if (visit.prefix != 0) path += ';';
    if (visit.nodes[0] != StackTree::kRoot) path += names[nodes[visit.nodes[0]].name];
    std::uint64_t weight = 0;
    std::map<std::string_view, std::vector<Index>, std::greater<>> below;
    for (const Index node : visit.nodes) {
      weight += nodes[node].weight;
      for (const Index next : children[node]) below[names[nodes[next].name]].push_back(next);
    }
    if (weight != 0) output.text(fmt::format("{} {}\n", path, weight));
    for (auto& group : below) pending.push_back({std::move(group.second), path.size()});
  }
}

std::string thread_label(const Thread& thread, Time time) {
  const std::string& name = thread.name_at(time);
  return name.empty() ? fmt::format(":{}", thread.tid) : printable(name);
}

// Samples lie pages apart, so unwinding one would begin with a wait for each line of memory.
void prefetch(const Sample& sample) {
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kUsualStack = 1024;
  for (const Bytes bytes : {sample.user_registers, sample.user_stack}) {
    for (std::size_t at = 0; at < std::min(bytes.size(), kUsualStack); at += kLine)
      __builtin_prefetch(&bytes[at]);
  }
}

void fold_samples(const Recording& recording, const SymbolIndex& symbols, const Filter& filter,
                  const SampleChoice& choice, const FlowOptions& options, StackTree& tree) {
  Unwinder unwinder{symbols};
  std::size_t done = 0;
  for (const Sample& sample : recording.samples) {
    if (++done < recording.samples.size()) prefetch(recording.samples[done]);
    if (options.progress && done % kSamplesPerReport == 0) {
      options.progress(done, recording.samples.size());
    }
    if (!choice.takes(sample) || !filter.wants(sample)) continue;
    const auto node =
        tree.child(StackTree::kRoot, tree.name(thread_label(*sample.thread, sample.time)));
    tree.add(tree.descend(node, unwinder.unwind(sample)), sample.weight);
  }
}

// Each stack ends in the kind of its wait.
void fold_waits(const ExportJob& job, StackTree& tree) {
  Unwinder unwinder{job.symbols};
  for_each_wait(job, [&](const analysis::Wait& wait, const Sample* slept) {
    auto node =
        tree.child(StackTree::kRoot, tree.name(thread_label(*wait.thread, wait.span.start)));
    if (slept != nullptr) node = tree.descend(node, unwinder.unwind_user(*slept));
    tree.add(tree.child(node, tree.name(fmt::format("[{}]", wait.word()))), wait.span.length());
  });
}

class TraceFolder final : public FlowSink {
 public:
  explicit TraceFolder(StackTree& tree) : tree_(tree) {}

  void enter(const FrameEvent& event) override {
    State& state = advance(event);
    const auto top = state.open.back();
    state.open.push_back(state.open.size() < kMaxDepth ? tree_.child(top, name_of(event)) : top);
  }

  void leave(const FrameEvent& event) override {
    State& state = advance(event);
    if (state.open.size() > 1) {
      state.open.pop_back();
      return;
    }
    // Only now is the outermost frame's name known, and that it has a caller.
    const auto caller = tree_.unplaced();
    tree_.place(std::exchange(state.open[0], caller), caller, name_of(event));
  }

  void finish() {
    for (const auto& entry : threads_) {
      tree_.place(entry.second.open[0], StackTree::kRoot,
                  tree_.name(thread_label(*entry.first, kForever)));
    }
  }

 private:
  struct State {
    std::vector<StackTree::Index> open;
    Time time = 0;
  };

  StackTree::Index name_of(const FrameEvent& event) {
    return tree_.name(event.routine, [&] { return event.routine->name; });
  }

  // Each event counts for at least 1, so that a trace without timestamps has a shape too.
  State& advance(const FrameEvent& event) {
    State& state = threads_[event.thread];
    if (state.open.empty()) state = {{tree_.unplaced()}, event.start};
    tree_.add(state.open.back(), event.time > state.time ? event.time - state.time : 1);
    state.time = event.time;
    return state;
  }

  StackTree& tree_;
  std::unordered_map<const Thread*, State> threads_;
};

void write_folded(const ExportJob& job, Output& output) {
  const auto& [recording, symbols, filter, options, off_cpu] = job;
  StackTree tree;
  const SampleChoice choice{recording, SampleChoice::Use::kCount};
  if (off_cpu) {
    fold_waits(job, tree);
  } else if (!choice.empty() || recording.traces.empty()) {
    fold_samples(recording, symbols, filter, choice, options, tree);
  } else {
    FlowOptions calls = options;
    calls.detail = FlowOptions::Detail::kCalls;
    TraceFolder folder{tree};
    FlowDecoder{recording, symbols}.decode(filter, calls, folder);
    folder.finish();
  }
  write_tree(tree, output);
}

}  // namespace

const Format kFoldedFormat{.name = "folded",
                           .summary = R"("thread;outer;inner WEIGHT", for flame graphs)",
                           .shape = Format::Shape::kText,
                           .samples = SampleChoice::Use::kCount,
                           .write = [](const ExportJob& job, const Destination& to) -> Result<> {
                             write_folded(job, to.output);
                             return {};
                           },
                           .has_off_cpu = true};

}  // namespace itrace::decode
