// The batches of switches and wakings that BPF writes into the scheduler's rings.
#pragma once

#include <algorithm>

#include "daemon/bpf/wait_records.h"
#include "daemon/rings/group_kind.h"
#include "lib/perf/record.h"

namespace itrace {

inline bool holds_turns(GroupKind kind, const perf_event_attr& attr) {
  return kind == GroupKind::kScheduler && is_bpf_output(attr);
}

class TurnBatch {
 public:
  // It has no turns unless `record` is a whole batch.
  TurnBatch(const perf_event_attr& attr, Bytes record) {
    const auto parts =
        header_of(record).type == PERF_RECORD_SAMPLE ? parse_sample(attr, record) : std::nullopt;
    if (!parts || parts->raw.size() < offsetof(turn_batch, turns)) return;
    std::memcpy(&batch_, parts->raw.data(), std::min(parts->raw.size(), sizeof batch_));
    if (batch_.version != kWaitVersion) return;
    count_ =
        std::min<std::size_t>({batch_.count, kTurnsInBatch,
                               (parts->raw.size() - offsetof(turn_batch, turns)) / sizeof(turn)});
  }

  const turn_batch* operator->() const { return &batch_; }
  std::span<const turn> turns() const { return std::span{batch_.turns}.first(count_); }

 private:
  turn_batch batch_{};
  std::size_t count_ = 0;
};

}  // namespace itrace
