// Puts together the records that one dying process has left.
#pragma once

#include "daemon/bpf/last_records.h"
#include "daemon/snapshot/witness.h"
#include "lib/base/bytes.h"

namespace itrace {

class LastWords {
 public:
  explicit LastWords(const v1::Trigger& trigger)
      : tid_(trigger.tid()), time_ns_(trigger.time_ns()), survives_(trigger.handled()) {}

  // `raw` is a last_record of the process, and its data. Those of one CPU come in their order.
  void add(std::uint64_t time_ns, Bytes raw);
  bool awaits_threads() const { return reported_ < awaited_; }
  // From the trigger to the nearest record.
  std::uint64_t distance_ns() const { return distance_ns_; }
  void tell(Testimony& testimony);

 private:
  void add_thread(const last_record& record, Bytes stack, Testimony::Thread& thread);
  void add_memory(std::uint64_t address, Bytes content);

  std::int32_t tid_;
  std::uint64_t time_ns_;
  bool survives_;
  std::uint64_t distance_ns_ = UINT64_MAX;
  std::uint64_t awaited_ = 0;
  std::uint64_t reported_ = 0;
  std::map<std::uint64_t, std::string> memory_;
  Testimony own_;
};

}  // namespace itrace
