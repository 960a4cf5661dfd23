#include "daemon/analyst/naming.h"

#include <map>

#include "lib/analysis/stack_namer.h"
#include "lib/base/text.h"

namespace itrace::analyst {
namespace {

using decode::Sample;
using History = v1::History;

void describe(const decode::Process& process, v1::Process& out) {
  out.set_pid(process.pid);
  out.set_parent_pid(process.parent_pid);
  out.set_comm(valid_utf8(process.comm));
  out.set_exe(valid_utf8(process.exe));
  if (process.uid) out.set_uid(*process.uid);
  out.set_cgroup(valid_utf8(process.cgroup));
  out.set_start_ns(process.start);
  if (process.end != decode::kForever) out.set_end_ns(process.end);
}

}  // namespace

History::Part name_stacks(const decode::Recording& recording, decode::SymbolCache& cache,
                          const std::function<bool(const std::string&)>& may_read) {
  struct Work {
    std::vector<const Sample*> samples;
    std::vector<const v1::Details::Wait*> waits;
  };
  std::map<const decode::Process*, Work> work;
  for (const auto* samples : {&recording.samples, &recording.wait_samples}) {
    for (const Sample& sample : *samples) work[sample.thread->process].samples.push_back(&sample);
  }
  for (const v1::Details::Wait& wait : recording.details->waits()) {
    if (const decode::Thread* thread = recording.thread_at(wait.tid(), wait.time_ns()))
      work[thread->process].waits.push_back(&wait);
  }
  analysis::Stacks stacks{recording, false, &cache};
  History::Part part;
  for (const auto& [process, own] : work) {
    History::Program& program = *part.add_programs();
    describe(*process, *program.mutable_process());
    const bool with_stacks = may_read(process->exe);
    analysis::StackNamer namer{stacks, analysis::StackNamer::Detail::kFunctions, program};
    for (const Sample* sample : own.samples) namer.add(*sample, with_stacks);
    for (const v1::Details::Wait* wait : own.waits) *program.add_waits() = *wait;
  }
  return part;
}

}  // namespace itrace::analyst
