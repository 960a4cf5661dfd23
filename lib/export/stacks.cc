#include "lib/export/stacks.h"

#include "lib/analysis/schedule.h"

namespace itrace::decode {

StackTree::Index StackTree::name(std::string text) {
  const auto [place, is_new] = name_by_text_.try_emplace(text, static_cast<Index>(names_.size()));
  if (is_new) names_.push_back(std::move(text));
  return place->second;
}

StackTree::Index StackTree::child(Index parent, Index name) {
  const auto [place, is_new] =
      children_.try_emplace(std::uint64_t{parent} << 32 | name, static_cast<Index>(nodes_.size()));
  if (is_new) nodes_.push_back({parent, name, 0});
  return place->second;
}

StackTree::Index StackTree::descend(Index node, const Stack& stack) {
  for (auto frame = stack.frames.rbegin(); frame != stack.frames.rend(); ++frame) {
    const void* identity = frame->identity();
    // Most frames call what they called the last time.
    if (nodes_[node].last_child == kRoot || nodes_[node].last_callee != identity) {
      const Index next = child(node, name(identity, [&] { return frame->name(); }));
      nodes_[node].last_callee = identity;
      nodes_[node].last_child = next;
    }
    node = nodes_[node].last_child;
    // Go inlines most small functions, and says so in a table that is far quicker to read than
    // DWARF.
    if (frame->function == nullptr || frame->function->language != "go") continue;
    const std::vector<SourceFrame>& levels = frame->place.symbols->source(frame->place.position);
    for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
      if (!level->function.empty())
        node = child(node, name(&*level, [&] { return level->function; }));
    }
  }
  return node;
}

analysis::Span span_of(const ExportJob& job) {
  return analysis::Span{job.recording.start, job.recording.end}.within(
      {job.filter.from, job.filter.to});
}

void for_each_wait(const ExportJob& job,
                   const std::function<void(const analysis::Wait&, const Sample*)>& each) {
  const analysis::Schedule schedule{job.recording};
  for (const Thread& thread : job.recording.threads) {
    if (thread.tid <= 0 || !job.filter.wants(thread)) continue;
    const Sample* slept = nullptr;
    for (const analysis::Wait& wait : schedule.waits(thread, span_of(job))) {
      // A woken thread is still where it slept.
      if (!wait.woken || wait.note != nullptr)
        slept = wait.note != nullptr ? wait.note->sample : nullptr;
      each(wait, slept);
    }
  }
}

}  // namespace itrace::decode
