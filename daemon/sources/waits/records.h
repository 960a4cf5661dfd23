// Reads what the BPF programs have copied of a thread.
#pragma once

#include "daemon/bpf/wait_records.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

void set_registers(const last_registers& registers, Testimony::Thread& thread);

struct WaitRecord {
  // `now_ns` is when it was written, on the rings' clock. Null if it is of another version.
  static std::optional<WaitRecord> read(Bytes raw, std::uint64_t now_ns, std::uint32_t cpu);

  wait_head head;
  Testimony::Waiting waiting;
};

}  // namespace itrace
