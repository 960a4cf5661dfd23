// Parts of snapshots and of the status, in words that several commands share.
#pragma once

#include <string>

#include "itrace/v1/recorder.pb.h"

namespace itrace::ctl {

// "sampling, CPU 3: the CPU was offline"
std::string describe_loss(const v1::Loss& loss);

std::string trigger_table(const google::protobuf::RepeatedPtrField<v1::TriggerStatus>& triggers);

// Which time each source covers on each CPU, as bars.
std::string draw_coverage(const v1::Snapshot& snapshot);

// "-12.0 ms", "0" or "+1.50 s"
std::string format_offset(std::uint64_t time_ns, std::uint64_t origin_ns);
// The moment on the perf clock that a snapshot's times are given from.
std::uint64_t origin_of(const v1::Snapshot& snapshot);

}  // namespace itrace::ctl
