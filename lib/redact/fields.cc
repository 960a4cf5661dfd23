#include "lib/redact/fields.h"

#include <google/protobuf/field_mask.pb.h>
#include <google/protobuf/util/field_mask_util.h>

#include "lib/analysis/cause.h"

namespace itrace::redact {
namespace {

using google::protobuf::util::FieldMaskUtil;
using Wait = v1::Details::Wait;

// `fields` are paths with commas between them.
void keep_only(const char* fields, google::protobuf::Message& message) {
  google::protobuf::FieldMask mask;
  FieldMaskUtil::FromString(fields, &mask);
  FieldMaskUtil::TrimMessage(mask, &message);
}

void trim(v1::SignalDetails& details) {
  keep_only("access,mapping.mapped,mapping.protection,sender,system_call,system_call_is_32_bit",
            details);
}

void trim(v1::Trigger& trigger) {
  keep_only(
      "kind,name,time_ns,pid,tid,namespace_pid,signal,signal_name,signal_code,handled,cpu,comm,exe,"
      "uid,cgroup,unit,user_unit,start_ns,frozen,memory_withheld,signal_details,fault.tid,"
      "fault.time_ns,fault.signal,fault.signal_name,fault.signal_code,fault.signal_details,"
      "exit_status,out_of_memory,condition,pressure_percent",
      trigger);
  if (trigger.has_signal_details()) trim(*trigger.mutable_signal_details());
  if (trigger.fault().has_signal_details())
    trim(*trigger.mutable_fault()->mutable_signal_details());
}

void trim(v1::Process& process) {
  keep_only("pid,parent_pid,comm,exe,uid,cgroup,unit,user_unit,start_ns,end_ns,memory_withheld",
            process);
}

void trim(Wait& wait) {
  // A lock's name is its address. Others are those of files and of peers.
  if (wait.object() != Wait::FUTEX && wait.object() != Wait::INTERPRETER_LOCK) wait.clear_name();
  keep_only(
      "tid,time_ns,start_ns,woken_ns,ongoing,state,place,cause,waker_pid,waker_tid,waker_time_ns,"
      "system_call,object,name,is_lock,has_timeout,is_client,owner_tid,joins,holder_pids,"
      "unaccepted,owner_has_gone",
      wait);
}

// Outside code, an address may be any word of the stack.
void trim(v1::Report::Frame& frame) {
  if (frame.kernel() || frame.build_id().empty()) frame.clear_address();
}

}  // namespace

v1::Snapshot public_part(const v1::Snapshot& manifest) {
  v1::Snapshot kept = manifest;
  keep_only(
      "format_version,id,time,trigger,host.boot_id,host.kernel_release,host.architecture,"
      "host.cpuid,host.cpu_count,host.itraced_version,clock,selection,coverage,losses,processes",
      kept);
  trim(*kept.mutable_trigger());
  for (v1::Process& process : *kept.mutable_processes()) trim(process);
  kept.mutable_host()->set_hostname(kNoHost);
  kept.set_redacted(true);
  return kept;
}

v1::Details public_part(const v1::Details& details) {
  v1::Details kept = details;
  keep_only("wakings,departures,waits", kept);
  for (Wait& wait : *kept.mutable_waits()) trim(wait);
  return kept;
}

v1::History public_part(const v1::History& history) {
  v1::History kept = history;
  for (v1::History::Part& part : *kept.mutable_parts()) {
    for (v1::History::Program& program : *part.mutable_programs()) {
      keep_only("process,thread_names,texts,frames,stacks,samples,waits", program);
      trim(*program.mutable_process());
      for (Wait& wait : *program.mutable_waits()) trim(wait);
    }
  }
  return kept;
}

v1::Report findings_of(const v1::Report& report, bool with_calls) {
  v1::Report kept = report;
  keep_only("calls,calls_thread,calls_end_ns,last_instruction", kept);
  if (!with_calls) kept.Clear();
  analysis::copy_diagnosis(report, kept);
  if (kept.fault_address() >= analysis::kNullRegion) kept.clear_fault_address();
  if (kept.has_last_instruction()) trim(*kept.mutable_last_instruction());
  if (kept.has_handler_stack()) {
    for (v1::Report::Frame& frame : *kept.mutable_handler_stack()->mutable_frames()) trim(frame);
  }
  return kept;
}

}  // namespace itrace::redact
