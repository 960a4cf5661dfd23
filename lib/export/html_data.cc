// Times are microseconds before the report's end, and so mostly negative. Tables are flat lists of
// numbers, which a browser parses far sooner than objects.
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>

#include "lib/export/html.h"
#include "lib/export/stacks.h"
#include "lib/export/timeline.h"

namespace itrace::decode::html {
namespace {

// They bound the page. Only the longest waits are drawn apart, and samples are thinned evenly.
constexpr std::size_t kMostWaits = 100'000;
constexpr std::size_t kMostSamples = 300'000;
constexpr std::size_t kLongestName = 400;

// As in html_page.js.
enum class State : std::uint8_t { kRunning, kMixed, kWaiting, kStuck, kStarved };

struct Piece {
  analysis::Span span;
  State state = State::kRunning;
  StackTree::Index stack = StackTree::kRoot;
  StackTree::Index words = 0;  // Of a wait: what it was, and what ended it.
  const Thread* waker = nullptr;
};

std::string quoted(const std::string& text) {
  return absl::StrReplaceAll(json_string(text.substr(0, kLongestName)), {{"<", "\\u003c"}});
}

std::string words_for(const analysis::Wait& wait) {
  std::string text = wait.word();
  if (wait.began_earlier) text += ", since before the records";
  if (wait.ongoing) return text + ", and still";
  if (!wait.waking || wait.for_cpu()) return text;
  static const std::map<v1::Details::Cause, const char*> kCauses{
      {v1::Details::TIMER, ", until a timer"},
      {v1::Details::IO_COMPLETION, ", until its I/O was done"},
      {v1::Details::NETWORK, ", until a packet came"},
      {v1::Details::INTERRUPT, ", until an interrupt"}};
  const auto cause = kCauses.find(wait.waking->cause);
  return text + (cause != kCauses.end() ? cause->second : "");
}

class Chart {
 public:
  Chart(const ExportJob& job, const v1::Report& report)
      : job_(job),
        report_(report),
        span_(span_of(job)),
        origin_(report.end_ns()),
        unwinder_(job.symbols),
        pieces_(job.recording.threads.size()),
        busy_(job.recording.threads.size()) {
    tree_.name("all");
  }

  void write(Output& output) {
    add_waits();
    add_runs();
    const std::vector<const Sample*> samples = choose_samples();
    const std::vector<const Thread*> lanes = order_lanes();
    std::vector<std::int64_t> lane_of(pieces_.size(), -1);
    for (std::size_t lane = 0; lane < lanes.size(); ++lane)
      lane_of[lanes[lane]->index] = static_cast<std::int64_t>(lane);

    output.text(fmt::format(R"({{"start":{},"end":{},"stalled":{},"lanes":[)", time(span_.start),
                            time(span_.end), !report_.critical_path().empty()));
    for (const char* comma = ""; const Thread* thread : lanes) {
      output.text(fmt::format(R"({}{{"name":{},"process":{},"pieces":[)", std::exchange(comma, ","),
                              quoted(fmt::format("{} {}", label_of(*thread), thread->tid)),
                              root_of(*thread)));
      std::vector<Piece>& pieces = pieces_[thread->index];
      std::ranges::stable_sort(pieces, {}, [](const Piece& piece) { return piece.span.start; });
      for (const char* next = ""; const Piece& piece : pieces)
        output.text(fmt::format("{}{},{},{},{},{},{}", std::exchange(next, ","),
                                time(piece.span.start), time(piece.span.end),
                                static_cast<int>(piece.state), piece.stack, piece.words,
                                piece.waker != nullptr ? lane_of[piece.waker->index] : -1));
      output.text("]}");
    }
    output.text(R"(],"samples":[)");
    for (const char* comma = ""; const Sample* sample : samples)
      output.text(fmt::format("{}{},{},{},{}", std::exchange(comma, ","), time(sample->time),
                              lane_of[sample->thread->index],
                              tree_.descend(root_of(*sample->thread), unwinder_.unwind(*sample)),
                              sample->weight * thinning_));
    output.text(R"(],"nodes":[)");
    for (const char* comma = ""; const StackTree::Node& node : tree_.nodes())
      output.text(fmt::format("{}{},{}", std::exchange(comma, ","), node.parent, node.name));
    output.text(R"(],"names":[)");
    for (const char* comma = ""; const std::string& name : tree_.names())
      output.text(std::exchange(comma, ",") + quoted(name));
    output.text("]}");
  }

 private:
  std::int64_t time(Time moment) const {
    return static_cast<std::int64_t>(moment - origin_) / 1000;
  }

  StackTree::Index root_of(const Thread& thread) {
    return tree_.child(StackTree::kRoot,
                       tree_.name(thread.process, [&] { return label_of(*thread.process); }));
  }

  void add_waits() {
    using Found = std::pair<analysis::Wait, const Sample*>;
    const auto is_longer = [](const Found& a, const Found& b) {
      return a.first.span.length() > b.first.span.length();
    };
    std::priority_queue<Found, std::vector<Found>, decltype(is_longer)> longest{is_longer};
    for_each_wait(job_, [&](const analysis::Wait& wait, const Sample* slept) {
      const Time length = wait.span.length();
      if (longest.size() == kMostWaits) {
        blur_ = std::max(blur_, std::min(length, longest.top().first.span.length()));
        if (length <= longest.top().first.span.length()) return;
        longest.pop();
      }
      Found found{wait, slept};
      found.first.note = nullptr;  // It ends with for_each_wait().
      longest.push(found);
    });
    for (; !longest.empty(); longest.pop()) {
      const auto& [wait, slept] = longest.top();
      if (wait.span.length() <= blur_) continue;
      Piece piece{wait.span,
                  wait.for_cpu()           ? State::kStarved
                  : wait.uninterruptible() ? State::kStuck
                                           : State::kWaiting,
                  root_of(*wait.thread), tree_.name(words_for(wait))};
      if (slept != nullptr) piece.stack = tree_.descend(piece.stack, unwinder_.unwind_user(*slept));
      piece.stack = tree_.child(piece.stack, tree_.name(fmt::format("[{}]", wait.word())));
      if (wait.waking && wait.waking->tid > 0 && !wait.ongoing && !wait.for_cpu())
        piece.waker = job_.recording.thread_at(wait.waking->tid, wait.span.end);
      pieces_[wait.thread->index].push_back(piece);
    }
  }

  void add_runs() {
    std::vector<Piece> open(pieces_.size());
    for (const Run& run : job_.recording.runs) {
      if (run.thread->tid <= 0 || !job_.filter.wants(run)) continue;
      const analysis::Span span = span_.within({run.start, run.end});
      busy_[run.thread->index] += span.length();
      Piece& last = open[run.thread->index];
      // Between two runs may lie a sleep, and then a wait for a CPU.
      if (blur_ != 0 && last.span.end != 0 && span.start <= last.span.end + 2 * blur_) {
        last = {{last.span.start, span.end}, State::kMixed};
      } else if (const Piece done = std::exchange(last, {span}); done.span.length() != 0) {
        pieces_[run.thread->index].push_back(done);
      }
    }
    for (std::size_t index = 0; index < open.size(); ++index) {
      if (open[index].span.length() != 0) pieces_[index].push_back(open[index]);
    }
  }

  std::vector<const Sample*> choose_samples() {
    const SampleChoice choice{job_.recording, SampleChoice::Use::kCount};
    std::vector<const Sample*> all;
    for (const Sample& sample : job_.recording.samples) {
      if (!choice.takes(sample) || !job_.filter.wants(sample)) continue;
      all.push_back(&sample);
      ++busy_[sample.thread->index];
    }
    thinning_ = all.size() / kMostSamples + 1;
    // Each thread apart, since CPUs that are sampled in step would otherwise be left out whole.
    std::vector<std::size_t> seen(pieces_.size());
    std::iota(seen.begin(), seen.end(), 0);
    std::erase_if(
        all, [&](const Sample* sample) { return seen[sample->thread->index]++ % thinning_ != 0; });
    return all;
  }

  // Those that the answer names come first, then their processes, and then the busiest.
  std::vector<const Thread*> order_lanes() const {
    std::vector<const v1::Report::Thread*> named{&report_.thread()};
    for (const v1::Report::Link& link : report_.critical_path())
      named.push_back(&link.activity().thread());
    const auto rank = [&](const Thread* thread) {
      const auto place = [&](auto has) { return std::ranges::find_if(named, has) - named.begin(); };
      return std::tuple{
          place([&](const auto* each) { return each->tid() > 0 && each->tid() == thread->tid; }),
          place([&](const auto* each) {
            return each->pid() > 0 && each->pid() == thread->process->pid;
          }),
          ~busy_[thread->index]};
    };
    std::vector<const Thread*> lanes;
    for (const Thread& thread : job_.recording.threads) {
      if (busy_[thread.index] != 0 || !pieces_[thread.index].empty()) lanes.push_back(&thread);
    }
    std::ranges::stable_sort(lanes, {}, rank);
    return lanes;
  }

  const ExportJob& job_;
  const v1::Report& report_;
  const analysis::Span span_;
  const Time origin_;
  Unwinder unwinder_;
  StackTree tree_;
  std::vector<std::vector<Piece>> pieces_;  // These two by Thread::index.
  std::vector<Time> busy_;
  Time blur_ = 0;  // Waits up to this long are not drawn apart.
  std::size_t thinning_ = 1;
};

}  // namespace

void write_chart_data(const ExportJob& job, const v1::Report& report, Output& output) {
  Chart{job, report}.write(output);
}

}  // namespace itrace::decode::html
