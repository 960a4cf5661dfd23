// Turns what happened to processes and CPUs, in order of time, into a Recording.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "lib/perf/fields.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// Takes any input: a thread or process that was never announced exists from its first mention.
class RecordingBuilder {
 public:
  explicit RecordingBuilder(Recording& recording) : recording_(recording) {}

  Recording& recording() { return recording_; }
  Thread& thread(TaskId task);
  Process& process(std::int32_t pid);
  const CodeFile& add_file(std::string path, std::string build_id,
                           std::vector<CodeFile::Candidate> candidates);

  void fork(Time time, TaskId child, TaskId parent, bool inherits_mappings);
  void exec(Time time, TaskId task);
  void rename(Time time, TaskId task, std::string_view name);
  void exit(Time time, TaskId task);
  void map(Time time, std::int32_t pid, const Segment& segment);
  void switched(const Switch& change);
  // The kernel does not report every switch. Samples tell who ran where one is missing.
  void sampled(const Sample& sample);
  // `task` is on `cpu` as its trace begins.
  void trace_started(Time time, std::int32_t cpu, TaskId task);

  // Notes damage to the file, once for each kind.
  void damaged(const std::string& detail);

  // Call it last, once the recording has its traces.
  void finish();

 private:
  struct Cpu {
    std::optional<Run> run;     // Until it is over, it ends with its latest sample.
    std::optional<Run> unseen;  // What another thread's samples have shown since.
    std::vector<std::pair<Time, const Thread*>> owners;
  };

  Process& add_process(Time time, std::int32_t pid);
  Thread& add_thread(Time time, std::int32_t tid, const Process& process);
  void hand_over(Time time, const Thread* old, const Thread& successor);
  void begin_run(Cpu& cpu, const Run& run);
  void end_run(Cpu& cpu, Time time, bool switched_out, bool preempted);
  void measure();

  Recording& recording_;
  std::unordered_map<std::int32_t, Process*> processes_;
  std::unordered_map<std::int32_t, Thread*> threads_;
  // By CPU. Switches that name none have an entry for each thread, below zero.
  std::map<std::int64_t, Cpu> cpus_;
  std::unordered_map<const Thread*, Cpu*> last_cpu_;
  Time sample_reach_ = 0;
  std::vector<std::string> damage_;
};

}  // namespace itrace::decode
