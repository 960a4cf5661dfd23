#include "lib/recording/readers/history_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "itrace/v1/history.pb.h"
#include "lib/base/scratch.h"
#include "lib/recording/readers/named_stacks.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::decode {
namespace {

using Part = v1::History::Part;
using Program = v1::History::Program;

// Zero stays unknown.
Time shifted(std::uint64_t time, const Part& part) {
  const std::uint64_t moved = time + static_cast<std::uint64_t>(part.shift_ns());
  return time != 0 && moved <= INT64_MAX ? moved : 0;
}

class HistoryReader {
 public:
  HistoryReader(v1::Details& details, Recording& recording)
      : details_(details), recording_(recording) {
    for (Process& process : recording.processes) {
      if (!process.omitted) of_the_rings_.emplace(process.pid, &process);
    }
    for (Thread& thread : recording.threads) threads_[{thread.process, thread.tid}] = &thread;
  }

  void add(const Part& part, const Program& program) {
    Process& process = process_of(part, program.process());
    const std::vector<const NamedStack*> stacks = stacks_.read(program);
    for (const v1::History::Sample& stored : program.samples()) {
      if (stored.stack() >= stacks.size()) continue;
      Sample sample;
      sample.time = shifted(part.start_ns() + static_cast<std::uint64_t>(stored.offset_ns()), part);
      sample.thread = &thread_of(process, stored.tid(), program);
      sample.event = &event_of(stored.event());
      sample.cpu = static_cast<std::int32_t>(stored.cpu());
      sample.named = stacks[stored.stack()];
      sample.coarse = true;
      sample.in_kernel = !sample.named->frames.empty() && sample.named->frames.front()->kernel;
      if (sample.event->profile) {
        sample.period = part.period_ns();
        sample.weight = std::max(part.weight(), 1U);
      }
      (sample.event->profile ? recording_.samples : recording_.wait_samples).push_back(sample);
    }
    for (const v1::Details::Wait& stored : program.waits()) {
      v1::Details::Wait& wait = *details_.add_waits() = stored;
      wait.set_time_ns(shifted(stored.time_ns(), part));
      wait.set_start_ns(shifted(stored.start_ns(), part));
      wait.set_woken_ns(shifted(stored.woken_ns(), part));
      wait.set_waker_time_ns(shifted(stored.waker_time_ns(), part));
    }
  }

  // A thread that the rings do not know had ended before them.
  void finish() {
    for (auto* samples : {&recording_.samples, &recording_.wait_samples}) {
      std::stable_sort(samples->begin(), samples->end(),
                       [](const Sample& a, const Sample& b) { return a.time < b.time; });
      for (const Sample& sample : *samples) {
        if (sample.thread->index >= first_own_thread_) {
          Time& end = recording_.threads[sample.thread->index].end;
          end = end == kForever ? sample.time : std::max(end, sample.time);
        }
      }
    }
    for (auto& [tid, lives] : recording_.threads_by_tid)
      std::stable_sort(lives.begin(), lives.end(),
                       [](const Thread* a, const Thread* b) { return a->start < b->start; });
  }

 private:
  Process& process_of(const Part& part, const v1::Process& stored) {
    Process*& process = processes_[{part.boot_id(), stored.pid(), stored.start_ns()}];
    for (auto [known, end] = of_the_rings_.equal_range(stored.pid()); known != end; ++known) {
      if (part.shift_ns() == 0 && known->second->start == stored.start_ns()) return *known->second;
    }
    if (process == nullptr) {
      process = &recording_.processes.emplace_back();
      process->pid = stored.pid();
      process->parent_pid = stored.parent_pid();
      process->start = shifted(stored.start_ns(), part);
      if (!stored.exe().empty()) process->spaces.emplace_back();  // It is no kernel thread.
    }
    process->comm = stored.comm();
    process->exe = stored.exe();
    process->cgroup = stored.cgroup();
    process->pod = pod_of(stored);
    if (stored.has_uid()) process->uid = stored.uid();
    process->end = shifted(stored.end_ns() != 0 ? stored.end_ns() : part.end_ns(), part);
    return *process;
  }

  Thread& thread_of(const Process& process, std::int32_t tid, const Program& program) {
    Thread*& thread = threads_[{&process, tid}];
    if (thread != nullptr) return *thread;
    const auto index = static_cast<std::uint32_t>(recording_.threads.size());
    const auto name = program.thread_names().find(tid);
    thread = &recording_.threads.emplace_back(
        Thread{index,
               tid,
               &process,
               process.start,
               kForever,
               {{0, name != program.thread_names().end() ? name->second : process.comm}}});
    recording_.threads_by_tid[tid].push_back(thread);
    return *thread;
  }

  const EventType& event_of(v1::History::Sample::Event event) {
    const bool clock = event == v1::History::Sample::CLOCK;
    const char* name = clock ? "cpu-clock" : event == v1::History::Sample::WAIT ? "wait" : "waker";
    const auto known = std::find_if(recording_.events.begin(), recording_.events.end(),
                                    [&](const EventType& each) { return each.name == name; });
    return known != recording_.events.end()
               ? *known
               : recording_.events.emplace_back(EventType{name, clock, clock, 0});
  }

  v1::Details& details_;
  Recording& recording_;
  const std::size_t first_own_thread_ = recording_.threads.size();
  std::multimap<std::int32_t, Process*> of_the_rings_;
  std::map<std::tuple<std::string, std::int32_t, std::uint64_t>, Process*> processes_;
  std::map<std::pair<const Process*, std::int32_t>, Thread*> threads_;
  NamedStackReader stacks_{recording_};
};

}  // namespace

void add_long_history(const v1::Snapshot& manifest, const std::string& folder, v1::Details& details,
                      Recording& recording) {
  const auto covered =
      std::find_if(manifest.coverage().begin(), manifest.coverage().end(),
                   [](const v1::Coverage& span) { return span.source() == kHistorySource; });
  if (covered == manifest.coverage().end()) return;
  const auto history = std::make_shared<v1::History>();
  const auto file = map_regular_file(folder + "/" + kHistoryName);
  if (!file || file->size() > INT_MAX ||
      !history->ParseFromArray(file->bytes().data(), static_cast<int>(file->size()))) {
    recording.losses.push_back({.source = "file",
                                .reason = std::string{name_of(LossReason::kDamaged)},
                                .detail = fmt::format("{} is missing or damaged.", kHistoryName)});
    return;
  }
  HistoryReader reader{details, recording};
  for (Part& part : *history->mutable_parts()) {
    for (const Program& program : part.programs()) reader.add(part, program);
    part.clear_programs();
  }
  reader.finish();
  recording.start =
      std::min<Time>(recording.end != 0 ? recording.start : kForever, covered->start_ns());
  recording.end = std::max<Time>(recording.end, covered->end_ns());
  recording.history = history;
}

}  // namespace itrace::decode
