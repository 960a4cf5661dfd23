#include "daemon/rings/mentions.h"

#include <algorithm>
#include "daemon/rings/turns.h"
#include "lib/perf/ring.h"

namespace itrace {
namespace {

void note_record(Mentions& mentions, GroupKind kind, const perf_event_attr& attr, Bytes record,
                 bool ran_code) {
  const Origin origin = origin_of(record);
  if (!holds_turns(kind, attr))
    return note_mention(mentions, origin.pid, origin.tid, origin.time, ran_code);
  const TurnBatch batch{attr, record};
  const std::uint64_t start =
      origin.time - std::min<std::uint64_t>(origin.time, batch->written_ns - batch->start_ns);
  for (const turn& each : batch.turns()) {
    if (&each == batch.turns().data() || each.is_waking != 0)
      note_mention(mentions, each.from_pid, each.from_tid, start, ran_code);
    note_mention(mentions, each.to_pid, each.to_tid, start, ran_code);
  }
}

// The oldest record of a wrapped ring names the thread that ran before it, too.
void note_running_before(Mentions& mentions, Bytes oldest, bool ran_code) {
  const auto header = header_of(oldest);
  if (header.type != PERF_RECORD_SWITCH_CPU_WIDE) return;
  const ThreadBody before = switch_in(oldest).from;
  note_mention(mentions, before.pid, before.tid, 0, ran_code);
}

}  // namespace

void note_mention(Mentions& mentions, std::int32_t pid, std::int32_t tid, std::uint64_t time_ns,
                  bool ran_code) {
  if (pid <= 0) return;
  // A reused tid may have belonged to several processes.
  for (auto [known, end] = mentions.equal_range(tid); known != end; ++known) {
    if (known->second.pid != pid) continue;
    known->second.since_ns = std::min(known->second.since_ns, time_ns);
    known->second.ran_code |= ran_code;
    return;
  }
  mentions.emplace(tid, Mention{pid, time_ns, ran_code});
}

void add_mentions(GroupKind kind, const perf_event_attr& attr, Bytes records, bool ran_code,
                  Mentions& mentions) {
  for_each_record(records,
                  [&](Bytes record) { note_record(mentions, kind, attr, record, ran_code); });
  if (!records.empty())
    note_running_before(mentions, records.first(header_of(records).size), ran_code);
}

void add_mentions(const Group& group, Mentions& mentions) {
  const PerfEvent& event = group.records();
  Bytes oldest;
  std::string kept;
  walk_backward(
      event.data(), event.head(),
      [&](Bytes record, std::size_t) {
        note_record(mentions, group.kind(), event.spec().attr, record, true);
        if (record.size() <= 64) oldest = bytes_of(kept.assign(text_of(record)));
      },
      &event.spec().attr);
  note_running_before(mentions, oldest, true);
}

}  // namespace itrace
