#include "daemon/history/excerpt.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "daemon/snapshot/subject_fields.h"
#include "lib/snapshot/manifest.h"
#include "lib/snapshot/subject.h"

namespace itrace {
namespace {

constexpr std::size_t kMostBytes = 128 * kMiB;
constexpr std::size_t kMostListed = 10000;
// A clock that is made up starts so long before the span, which leaves room for waits that began
// earlier.
constexpr std::int64_t kLeadNs = 86'400'000'000'000;

template <typename List, typename Unwanted>
void remove_from(List& list, Unwanted unwanted) {
  list.erase(std::remove_if(list.begin(), list.end(), unwanted), list.end());
}

// The names of threads and calls that no sample has any more. Their places stay as they are.
void forget_unused(v1::History::Program& program) {
  std::set<std::int32_t> threads;
  std::set<std::uint32_t> stacks;
  for (const v1::History::Sample& sample : program.samples()) {
    threads.insert(sample.tid());
    stacks.insert(sample.stack());
  }
  auto& names = *program.mutable_thread_names();
  for (auto name = names.begin(); name != names.end();)
    name = threads.contains(name->first) ? std::next(name) : names.erase(name);
  std::set<std::uint32_t> frames;
  for (std::uint32_t place = 0; v1::History::Stack & stack : *program.mutable_stacks()) {
    if (!stacks.contains(place++)) stack.Clear();
    frames.insert(stack.frames().begin(), stack.frames().end());
  }
  std::set<std::uint32_t> texts;
  for (std::uint32_t place = 0; v1::History::Frame & frame : *program.mutable_frames()) {
    if (!frames.contains(place++)) frame.Clear();
    texts.insert({frame.module(), frame.file()});
  }
  for (std::uint32_t number = 1; std::string & text : *program.mutable_texts()) {
    if (!texts.contains(number++)) text.clear();
  }
}

class Chooser {
 public:
  Chooser(const PastWanted& wanted, bool alone) : wanted_(wanted), alone_(alone) {}

  void narrow(v1::History::Part& part) const {
    for (v1::History::Program& program : *part.mutable_programs()) narrow(part, program);
    remove_from(*part.mutable_programs(),
                [](const v1::History::Program& program) { return program.samples().empty(); });
  }

 private:
  bool wants(const v1::History::Program& program, std::int32_t tid) const {
    const v1::Process& process = program.process();
    Subject subject = subject_of(process);
    subject.tid = tid;
    if (const auto name = program.thread_names().find(tid); name != program.thread_names().end())
      subject.thread_comm = name->second;
    return (!wanted_.only || *wanted_.only == std::pair{process.pid(), process.start_ns()}) &&
           wanted_.match.matches(subject) && !wanted_.exclude.may_match_any(subject);
  }

  bool wants(const v1::History::Part& part, const v1::History::Sample& sample) const {
    const std::int64_t time = static_cast<std::int64_t>(part.start_ns()) + sample.offset_ns();
    const auto& rings =
        sample.event() == v1::History::Sample::CLOCK ? wanted_.sampled_since : wanted_.waited_since;
    const auto ring = rings.find(sample.cpu());
    return time + part.wall_offset_ns() >= wanted_.from_ns &&
           time + part.wall_offset_ns() <= wanted_.to_ns &&
           (wanted_.cpus.empty() || wanted_.cpus.contains(sample.cpu())) &&
           (alone_ || ring == rings.end() || static_cast<std::uint64_t>(time) < ring->second);
  }

  void narrow(const v1::History::Part& part, v1::History::Program& program) const {
    std::map<std::int32_t, bool> threads;
    const int before = program.samples_size();
    remove_from(*program.mutable_samples(), [&](const v1::History::Sample& sample) {
      const auto [thread, is_new] = threads.try_emplace(sample.tid());
      if (is_new) thread->second = wants(program, sample.tid());
      return !thread->second || !wants(part, sample);
    });
    if (program.samples_size() != before) forget_unused(program);
    std::set<std::pair<std::int32_t, std::uint64_t>> waits;
    for (const v1::History::Sample& sample : program.samples()) {
      if (sample.event() == v1::History::Sample::WAIT)
        waits.emplace(sample.tid(),
                      part.start_ns() + static_cast<std::uint64_t>(sample.offset_ns()));
    }
    remove_from(*program.mutable_waits(), [&](const v1::Details::Wait& wait) {
      return !waits.contains({wait.tid(), wait.time_ns()});
    });
  }

  const PastWanted& wanted_;
  bool alone_;
};

void list_processes(const v1::History& history, Testimony::Past& past) {
  std::set<std::tuple<std::string_view, std::int32_t, std::uint64_t>> listed;
  for (auto part = history.parts().rbegin(); part != history.parts().rend(); ++part) {
    const auto shifted = [&](std::uint64_t time) {
      return time != 0 ? static_cast<std::uint64_t>(std::max<std::int64_t>(
                             static_cast<std::int64_t>(time) + part->shift_ns(), 0))
                       : 0;
    };
    for (const v1::History::Program& program : part->programs()) {
      const v1::Process& process = program.process();
      past.coverage.set_records(past.coverage.records() +
                                static_cast<std::uint64_t>(program.samples_size()));
      if (listed.size() == kMostListed ||
          !listed.emplace(part->boot_id(), process.pid(), process.start_ns()).second)
        continue;
      v1::Process& entry = past.processes.emplace_back(process);
      set_subject(subject_of(process), entry);
      entry.set_start_ns(shifted(process.start_ns()));
      entry.set_end_ns(shifted(process.end_ns()));
    }
  }
}

}  // namespace

// An earlier boot lies before the start of perf's clock, so the rings cannot go with it.
Testimony::Past make_excerpt(const Segments& segments, const PastWanted& wanted) {
  bool alone = wanted.ends_early;
  if (!alone && !wanted.only) {
    segments.read(wanted.from_ns, wanted.wall_offset_ns, [&](const v1::History::Part& part) {
      return !(alone = part.boot_id() != wanted.boot_id);
    });
  }
  const std::int64_t oldest = segments.extent().start_ns;
  std::int64_t start =
      std::clamp(oldest != 0 ? oldest : wanted.to_ns, wanted.from_ns, wanted.to_ns);
  const std::int64_t offset = alone ? start - kLeadNs : wanted.wall_offset_ns;
  const Chooser chooser{wanted, alone};
  v1::History history;
  std::size_t bytes = 0;
  segments.read(wanted.from_ns, wanted.to_ns, [&](v1::History::Part& part) {
    if (!alone && part.boot_id() != wanted.boot_id) return false;
    chooser.narrow(part);
    part.set_shift_ns(alone ? part.wall_offset_ns() - offset : 0);
    if ((bytes += part.ByteSizeLong()) > kMostBytes) {
      start = static_cast<std::int64_t>(part.end_ns()) + part.wall_offset_ns();
      return false;
    }
    if (wanted.lacks_the_newest && history.parts().empty()) part.set_thinned(true);
    *history.add_parts() = std::move(part);
    return true;
  });
  std::reverse(history.mutable_parts()->pointer_begin(), history.mutable_parts()->pointer_end());

  Testimony::Past past;
  list_processes(history, past);
  if (past.coverage.records() == 0 && !alone) return {};
  past.history = history.SerializeAsString();
  past.coverage.set_source(kHistorySource);
  past.coverage.set_start_ns(static_cast<std::uint64_t>(std::max<std::int64_t>(start - offset, 1)));
  past.coverage.set_end_ns(static_cast<std::uint64_t>(wanted.to_ns - offset));
  past.coverage.set_bytes(past.history.size());
  if (!alone) return past;
  past.clock.emplace().set_perf_ns(past.coverage.end_ns());
  *past.clock->mutable_wall() =
      google::protobuf::util::TimeUtil::NanosecondsToTimestamp(wanted.to_ns);
  past.last_ns =
      wanted.from_ns != 0 ? static_cast<std::uint64_t>(wanted.to_ns - wanted.from_ns) : 0;
  return past;
}

}  // namespace itrace
