#include "lib/analysis/wait_words.h"

#include <map>

#include "lib/analysis/inquiry.h"

namespace itrace::analysis {
namespace {

const char* reason_of(const Wait& wait) {
  switch (wait.state) {
    case Details::IO:
      return "io";
    case Details::UNINTERRUPTIBLE:
      return "uninterruptible";
    case Details::STOPPED:
      return "stopped";
    case Details::THROTTLED:
      return "throttled";
    default:
      return wait.woken ? "woken" : "";
  }
}

// A similar wait may have been on another object of the kind.
std::string object_of(const Wait& wait) {
  const Details::Wait& facts = wait.facts();
  const std::string name = wait.note_is_similar ? "" : facts.name();
  switch (facts.object()) {
    case Details::Wait::FUTEX:
      if (facts.joins()) return "the end of a thread";
      return std::string{facts.is_lock() ? "a lock" : "a futex"} +
             (name.empty() ? "" : " at " + name);
    case Details::Wait::FILE:
      return name.empty() ? "a file" : "the file " + name;
    case Details::Wait::FILE_LOCK:
      return name.empty() ? "a file's lock" : "the lock of " + name;
    case Details::Wait::INTERPRETER_LOCK:
      return "the GIL";
    case Details::Wait::PIPE:
      return "a pipe";
    case Details::Wait::SOCKET:
      return name.empty() ? "a socket" : "the socket to " + name;
    default:
      return {};
  }
}

const char* name_of(Details::Cause cause) {
  switch (cause) {
    case Details::THREAD:
    case Details::LOCAL_PACKET:
      return "thread";
    case Details::TIMER:
      return "timer";
    case Details::IO_COMPLETION:
      return "io";
    case Details::NETWORK:
      return "network";
    case Details::ENDING:
      return "exit";
    default:
      return "interrupt";
  }
}

}  // namespace

std::string system_call_name(int number) {
  static const std::map<int, const char*> names{
#include "lib/analysis/system_calls.inc"
  };
  const auto name = names.find(number);
  return name != names.end() ? name->second : "";
}

void describe_state(const decode::Recording& recording, const Wait& wait, Report::Activity& out) {
  describe(*wait.thread, *out.mutable_thread());
  out.set_state(wait.for_cpu() ? "preempted" : "blocked");
  out.set_reason(reason_of(wait));
  out.set_start_ns(wait.span.start);
  out.set_duration_ns(wait.span.length());
  out.set_ongoing(wait.ongoing);
  out.set_began_earlier(wait.began_earlier);
  if (wait.cpu >= 0) out.set_cpu(wait.cpu);
  if (wait.for_cpu()) return;
  out.set_object(object_of(wait));
  if (wait.facts().has_system_call())
    out.set_system_call(system_call_name(wait.facts().system_call()));
  if (wait.waking) out.set_woken_by(name_of(wait.waking->cause));
  const std::int32_t tid = wait.waking ? wait.waking->tid : wait.facts().owner_tid();
  if (tid == 0) return;
  if (const Thread* other = recording.thread_at(tid, wait.span.end))
    return describe(*other, *out.mutable_waited_for());
  out.mutable_waited_for()->set_pid(wait.waking ? wait.waking->pid : 0);
  out.mutable_waited_for()->set_tid(tid);
}

}  // namespace itrace::analysis
