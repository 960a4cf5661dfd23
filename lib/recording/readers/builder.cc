#include "lib/recording/readers/builder.h"

#include <algorithm>
#include <unordered_set>

#include "lib/recording/packet_scanner.h"
#include "lib/snapshot/kinds.h"

namespace itrace::decode {
namespace {

template <typename Value>
void set_from(std::vector<std::pair<Time, Value>>& timeline, Time time, Value value) {
  if (!timeline.empty() && timeline.back().second == value) return;
  if (!timeline.empty() && timeline.back().first >= time) {
    timeline.back().second = std::move(value);
  } else {
    timeline.emplace_back(time, std::move(value));
  }
}

}  // namespace

Process& RecordingBuilder::add_process(Time time, std::int32_t pid) {
  Process*& current = processes_[pid];
  if (current != nullptr) current->end = std::min(current->end, time);
  current = &recording_.processes.emplace_back();
  current->pid = pid;
  current->start = time;
  if (pid == 0) current->comm = "swapper";
  return *current;
}

Thread& RecordingBuilder::add_thread(Time time, std::int32_t tid, const Process& process) {
  Thread*& current = threads_[tid];
  const Thread* old = current;
  if (current != nullptr) current->end = std::min(current->end, time);
  current = &recording_.threads.emplace_back();
  current->index = static_cast<std::uint32_t>(recording_.threads.size() - 1);
  current->tid = tid;
  current->process = &process;
  current->start = time;
  recording_.threads_by_tid[tid].push_back(current);
  hand_over(time, old, *current);
  return *current;
}

Process& RecordingBuilder::process(std::int32_t pid) {
  const auto found = processes_.find(pid);
  return found != processes_.end() ? *found->second : add_process(0, pid);
}

Thread& RecordingBuilder::thread(TaskId task) {
  const auto found = threads_.find(task.tid);
  if (found != threads_.end()) return *found->second;
  return add_thread(0, task.tid, process(task.tid == -1 ? -1 : task.pid));
}

const CodeFile& RecordingBuilder::add_file(std::string path, std::string build_id,
                                           std::vector<CodeFile::Candidate> candidates) {
  return recording_.files.emplace_back(static_cast<std::uint32_t>(recording_.files.size()),
                                       std::move(path), std::move(build_id), std::move(candidates));
}

void RecordingBuilder::fork(Time time, TaskId child, TaskId parent, bool inherits_mappings) {
  if (child.tid <= 0) return;
  // A record without a time describes what was already there, and may come after others that do.
  const bool announced = time == 0;
  const auto known = threads_.find(parent.tid);
  const Thread* creator = known != threads_.end() ? known->second : nullptr;
  if (child.pid == child.tid) {
    Process& created = announced ? process(child.pid) : add_process(time, child.pid);
    created.parent_pid = parent.pid;
    if (inherits_mappings && creator != nullptr && created.spaces.empty()) {
      created.comm = creator->name();
      created.exe = creator->process->exe;
      created.spaces.emplace_back(time, creator->process->space_at(kForever));
    }
  }
  Thread& created = announced ? thread(child) : add_thread(time, child.tid, process(child.pid));
  if (creator != nullptr && created.names.empty() && inherits_mappings) {
    created.names.emplace_back(time, creator->name());
  }
}

void RecordingBuilder::exec(Time time, TaskId task) {
  if (time == 0 || task.tid <= 0) return;
  const auto before = threads_.find(task.tid);
  const Thread* old = before != threads_.end() ? before->second : nullptr;
  if (old != nullptr && old->start == time && old->process->spaces.empty()) return;
  const std::int32_t parent = old != nullptr ? old->process->parent_pid : 0;
  Process& program = add_process(time, task.pid);
  program.parent_pid = parent;
  add_thread(time, task.tid, program);
}

// A thread that calls exec stays on its CPU.
void RecordingBuilder::hand_over(Time time, const Thread* old, const Thread& successor) {
  const auto place = last_cpu_.find(old);
  if (place == last_cpu_.end()) return;
  Cpu& cpu = *place->second;
  if (cpu.run && cpu.run->thread == old) {
    const std::int32_t number = cpu.run->cpu;
    end_run(cpu, time, false, false);
    begin_run(cpu, {.start = time, .thread = &successor, .cpu = number});
  } else if (!cpu.owners.empty() && cpu.owners.back().second == old) {
    set_from(cpu.owners, time, &successor);
    last_cpu_[&successor] = &cpu;
  }
}

void RecordingBuilder::rename(Time time, TaskId task, std::string_view name) {
  set_from(thread(task).names, time, std::string(name));
  if (task.pid == task.tid) process(task.pid).comm = name;
}

void RecordingBuilder::exit(Time time, TaskId task) {
  // The end of a program may be told just after the start of its successor.
  if (task.tid <= 0 || thread(task).start == time) return;
  thread(task).end = time;
  // A process outlives its main thread for as long as it has another.
  Process& owner = process(task.pid);
  if (task.pid == task.tid || owner.end != kForever) owner.end = time;
}

void RecordingBuilder::map(Time time, std::int32_t pid, const Segment& segment) {
  Process& owner = process(pid);
  set_from(owner.spaces, time, owner.space_at(kForever).with(segment, recording_.arena));
  // The kernel maps the program before its interpreter, and /proc lists it first.
  if (owner.exe.empty() && segment.executable && !segment.file->anonymous() &&
      segment.file->path().starts_with('/')) {
    owner.exe = segment.file->path();
  }
}

void RecordingBuilder::begin_run(Cpu& cpu, const Run& run) {
  cpu.run = run;
  cpu.run->end = run.start;
  cpu.unseen.reset();
  set_from(cpu.owners, run.start, run.thread);
  last_cpu_[run.thread] = &cpu;
}

void RecordingBuilder::end_run(Cpu& cpu, Time time, bool switched_out, bool preempted) {
  if (!cpu.run) return;
  Run& run = recording_.runs.emplace_back(*cpu.run);
  run.end = std::max(time, run.start);
  run.switched_out = switched_out;
  run.preempted = preempted;
  cpu.run.reset();
}

void RecordingBuilder::switched(const Switch& change) {
  Cpu& cpu = cpus_[change.cpu >= 0 ? change.cpu : -1 - std::int64_t{thread(change.task).index}];
  const auto running = [&](TaskId task) { return cpu.run && cpu.run->thread->tid == task.tid; };
  const auto ran_unseen = [&](TaskId task) {
    return cpu.unseen && cpu.unseen->thread->tid == task.tid &&
           change.time - cpu.unseen->end <= sample_reach_;
  };
  const auto begin = [&](TaskId task, bool switched_in) {
    const Time start = !switched_in && ran_unseen(task) ? cpu.unseen->start : change.time;
    // Whoever was thought to be running had left unseen, at some time since it was last seen.
    if (cpu.run) end_run(cpu, cpu.run->end, false, false);
    begin_run(
        cpu,
        {.start = start, .thread = &thread(task), .cpu = change.cpu, .switched_in = switched_in});
  };

  const std::optional<TaskId> leaving = change.out ? change.task : change.other;
  const std::optional<TaskId> coming = change.out ? change.other : change.task;
  // One switch may be told twice: from either side, and by several events.
  if (coming && running(*coming) && !(leaving && ran_unseen(*leaving))) return;
  if (leaving) {
    // A thread that has exited has no tid any more.
    if (!running(*leaving) && (leaving->tid != -1 || !cpu.run)) begin(*leaving, false);
    if (cpu.owners.size() == 1) cpu.owners.front().first = 0;
    end_run(cpu, change.time, true, change.out && change.preempted);
  }
  if (coming) begin(*coming, true);
}

void RecordingBuilder::sampled(const Sample& sample) {
  const auto found = cpus_.find(sample.cpu);
  if (sample.cpu < 0 || !sample.event->clock || found == cpus_.end()) return;
  Cpu& cpu = found->second;
  if (!cpu.run) return;
  // A virtual CPU's timer is late at times. After a longer silence the thread may have been away.
  constexpr Time kMostPeriods = 10;
  sample_reach_ = kMostPeriods * sample.period;
  const auto extends = [&](Run& run) {
    const bool follows = run.thread == sample.thread && sample.time - run.end <= sample_reach_;
    if (follows) run.end = sample.time;
    return follows;
  };
  if (extends(*cpu.run)) {
    cpu.unseen.reset();
  } else if (!cpu.unseen || !extends(*cpu.unseen)) {
    cpu.unseen = {
        .start = sample.time, .end = sample.time, .thread = sample.thread, .cpu = sample.cpu};
  }
}

void RecordingBuilder::trace_started(Time time, std::int32_t cpu, TaskId task) {
  if (cpu < 0) return;
  Cpu& place = cpus_[cpu];
  const Thread* owner = &thread(task);
  set_from(place.owners, time, owner);
  last_cpu_[owner] = &place;
}

void RecordingBuilder::damaged(const std::string& detail) {
  if (std::find(damage_.begin(), damage_.end(), detail) != damage_.end()) return;
  damage_.push_back(detail);
  recording_.losses.push_back(
      {.source = "file", .reason = std::string{name_of(LossReason::kDamaged)}, .detail = detail});
}

void RecordingBuilder::measure() {
  Time start = kForever;
  Time end = 0;
  const auto include = [&](Time time) {
    if (time == 0) return;
    start = std::min(start, time);
    end = std::max(end, time);
  };
  for (const Sample& sample : recording_.samples) include(sample.time);
  if (recording_.trigger_sample) include(recording_.trigger_sample->time);
  for (const Run& run : recording_.runs) {
    include(run.start);
    include(run.end);
  }
  for (const auto& [number, cpu] : cpus_) include(cpu.run ? cpu.run->start : 0);
  for (TraceStream& stream : recording_.traces) {
    measure_stream(recording_.trace_setup, stream);
    if (!recording_.trace_setup.converts_time && end != 0 && !recording_.runs.empty()) continue;
    include(stream.start);
    include(stream.end);
  }
  recording_.start = std::min(start, end);
  recording_.end = end;
}

void RecordingBuilder::finish() {
  measure();
  std::unordered_set<const Process*> living;
  for (const Thread& thread : recording_.threads) {
    if (thread.end == kForever) living.insert(thread.process);
  }
  for (const auto& [pid, latest] : processes_) {
    if (living.contains(latest)) latest->end = kForever;
  }
  for (auto& [number, cpu] : cpus_) {
    // The rings of samples end a moment after those of switches, which is no missing switch.
    if (cpu.run && cpu.unseen && cpu.unseen->end - cpu.unseen->start > sample_reach_) {
      end_run(cpu, cpu.run->end, false, false);
      recording_.runs.push_back(*cpu.unseen);
    }
    if (cpu.run) end_run(cpu, std::min(recording_.end, cpu.run->thread->end), false, false);
  }
  std::stable_sort(recording_.runs.begin(), recording_.runs.end(),
                   [](const Run& a, const Run& b) { return a.start < b.start; });
  for (TraceStream& stream : recording_.traces) {
    if (stream.cpu >= 0) stream.owners = std::move(cpus_[stream.cpu].owners);
    if (stream.owners.empty()) stream.owners.emplace_back(0, &thread({stream.tid, stream.tid}));
  }
}

}  // namespace itrace::decode
