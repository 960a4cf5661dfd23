// Folded stacks, the input of flame graph tools. The weight is a number of samples. A recording
// that has PT and no samples gives the nanoseconds spent in each stack of the trace instead. Lines
// are sorted, and memory grows with the number of different stacks.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "lib/analysis/schedule.h"
#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/recording/sample_choice.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kSamplesPerReport = 4096;
// Of a traced stack. Deeper frames count towards their caller.
constexpr std::size_t kMaxDepth = 1024;

// Weighted stacks that share their outer frames.
class StackTree {
 public:
  using Index = std::uint32_t;
  static constexpr Index kRoot = 0;

  // `make_name` is called only for an identity that is new.
  template <typename MakeName>
  Index name(const void* identity, const MakeName& make_name) {
    const auto [place, is_new] = name_by_identity_.try_emplace(identity);
    if (is_new) place->second = name(make_name());
    return place->second;
  }

  Index name(std::string text) {
    std::replace(text.begin(), text.end(), ';', ':');
    const auto [place, is_new] = name_by_text_.try_emplace(text, static_cast<Index>(names_.size()));
    if (is_new) names_.push_back(std::move(text));
    return place->second;
  }

  Index child(Index parent, Index name) {
    const auto [place, is_new] = children_.try_emplace(std::uint64_t{parent} << 32 | name,
                                                       static_cast<Index>(nodes_.size()));
    if (is_new) nodes_.push_back({parent, name, 0});
    return place->second;
  }

  // A frame whose name and caller are not known yet. Every one must be placed before writing.
  Index unplaced() {
    nodes_.emplace_back();
    return static_cast<Index>(nodes_.size() - 1);
  }
  void place(Index node, Index parent, Index name) {
    nodes_[node].parent = parent;
    nodes_[node].name = name;
  }

  void add(Index node, std::uint64_t weight) { nodes_[node].weight += weight; }

  void write(Output& output) const {
    std::vector<std::vector<Index>> children(nodes_.size());
    for (Index node = 1; node < nodes_.size(); ++node)
      children[nodes_[node].parent].push_back(node);

    // Nodes that were placed late can repeat a name, so a visit is to all that have one path.
    struct Visit {
      std::vector<Index> nodes;
      std::size_t prefix;
    };
    std::vector<Visit> pending{{{kRoot}, 0}};
    std::string path;
    while (!pending.empty() && !output.failed()) {
      const Visit visit = std::move(pending.back());
      pending.pop_back();
      path.resize(visit.prefix);
      if (visit.prefix != 0) path += ';';
      if (visit.nodes[0] != kRoot) path += names_[nodes_[visit.nodes[0]].name];
      std::uint64_t weight = 0;
      std::map<std::string_view, std::vector<Index>, std::greater<>> below;
      for (const Index node : visit.nodes) {
        weight += nodes_[node].weight;
        for (const Index next : children[node]) below[names_[nodes_[next].name]].push_back(next);
      }
      if (weight != 0) output.text(fmt::format("{} {}\n", path, weight));
      for (auto& group : below) pending.push_back({std::move(group.second), path.size()});
    }
  }

 private:
  struct Node {
    Index parent = kRoot;
    Index name = 0;
    std::uint64_t weight = 0;
  };

  std::vector<Node> nodes_{1};
  std::unordered_map<std::uint64_t, Index> children_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, Index> name_by_text_;
  std::unordered_map<const void*, Index> name_by_identity_;
};

std::string thread_label(const Thread& thread, Time time) {
  const std::string& name = thread.name_at(time);
  return name.empty() ? fmt::format(":{}", thread.tid) : printable(name);
}

StackTree::Index add_stack(const Stack& stack, StackTree::Index node, StackTree& tree) {
  for (auto frame = stack.frames.rbegin(); frame != stack.frames.rend(); ++frame) {
    node = tree.child(node, tree.name(frame->identity(), [&] { return frame->name(); }));
    // Go inlines most small functions, and says so in a table that is far quicker to read than
    // DWARF.
    if (frame->function == nullptr || frame->function->language != "go") continue;
    const std::vector<SourceFrame>& levels = frame->place.symbols->source(frame->place.position);
    for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
      if (!level->function.empty())
        node = tree.child(node, tree.name(&*level, [&] { return level->function; }));
    }
  }
  return node;
}

void fold_samples(const Recording& recording, const SymbolIndex& symbols, const Filter& filter,
                  const SampleChoice& choice, const FlowOptions& options, StackTree& tree) {
  Unwinder unwinder{symbols};
  std::size_t done = 0;
  for (const Sample& sample : recording.samples) {
    if (options.progress && ++done % kSamplesPerReport == 0) {
      options.progress(done, recording.samples.size());
    }
    if (!choice.takes(sample) || !filter.wants(sample)) continue;
    const auto node =
        tree.child(StackTree::kRoot, tree.name(thread_label(*sample.thread, sample.time)));
    tree.add(add_stack(unwinder.unwind(sample), node, tree), sample.weight);
  }
}

// Each stack ends in the kind of its wait.
void fold_waits(const ExportJob& job, StackTree& tree) {
  const analysis::Schedule schedule{job.recording};
  Unwinder unwinder{job.symbols};
  const analysis::Span span{std::max(job.filter.from, job.recording.start),
                            std::min(job.filter.to, job.recording.end)};
  for (const Thread& thread : job.recording.threads) {
    if (thread.tid <= 0 || !job.filter.wants(thread)) continue;
    const Sample* slept = nullptr;
    for (const analysis::Wait& wait : schedule.waits(thread, span)) {
      auto node = tree.child(StackTree::kRoot, tree.name(thread_label(thread, wait.span.start)));
      // A woken thread is still where it slept.
      if (!wait.woken || wait.note != nullptr)
        slept = wait.note != nullptr ? wait.note->sample : nullptr;
      if (slept != nullptr) node = add_stack(unwinder.unwind_user(*slept), node, tree);
      tree.add(tree.child(node, tree.name(fmt::format("[{}]", wait.word()))), wait.span.length());
    }
  }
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
  tree.write(output);
}

}  // namespace

const Format kFoldedFormat{.name = "folded",
                           .summary = R"("thread;outer;inner WEIGHT", for flame graphs)",
                           .shape = Format::Shape::kText,
                           .samples = SampleChoice::Use::kCount,
                           .write = [](const ExportJob& job, const Destination& to) -> Result<> {
                             write_folded(job, to.output);
                             return {};
                           }};

}  // namespace itrace::decode
