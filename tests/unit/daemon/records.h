#pragma once

#include "itrace/state/state.pb.h"
#include "lib/perf/record.h"

namespace itrace {

// Sideband and switches as the kernel would write it.
class Records {
 public:
  Records& fork(std::uint64_t time, int parent, int pid, int tid = 0) {
    return add(PERF_RECORD_FORK, 0,
               object_bytes(TaskBody{pid, parent, tid != 0 ? tid : pid, parent, time}), {}, time);
  }
  Records& exit(std::uint64_t time, int pid, int tid = 0) {
    return add(PERF_RECORD_EXIT, 0, object_bytes(TaskBody{pid, 0, tid != 0 ? tid : pid, 0, time}),
               {}, time);
  }
  Records& exec(std::uint64_t time, int pid, const std::string& name) {
    add(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, object_bytes(ThreadBody{pid, pid}), name,
        time);
    return map(time, pid, 0x1000, "/bin/" + name);
  }
  Records& map(std::uint64_t time, int pid, std::uint64_t start, const std::string& path) {
    const Mmap2Body body{pid, pid, start, 0x1000, 0, 8, 1, std::hash<std::string>{}(path), 1, 5, 2};
    return add(PERF_RECORD_MMAP2, 0, object_bytes(body), path, time);
  }

  Records& switch_to(std::uint64_t time, std::uint32_t cpu, ThreadBody from, ThreadBody to) {
    append_record(*change.mutable_records(), PERF_RECORD_SWITCH_CPU_WIDE,
                  PERF_RECORD_MISC_SWITCH_OUT, object_bytes(to), {},
                  {from.pid, from.tid, time, cpu});
    append_record(*change.mutable_records(), PERF_RECORD_SWITCH_CPU_WIDE, 0, object_bytes(from), {},
                  {to.pid, to.tid, time, cpu});
    return *this;
  }

  state::Change change;

 private:
  Records& add(std::uint32_t type, std::uint16_t misc, Bytes body,
               std::optional<std::string_view> text, std::uint64_t time) {
    append_record(*change.mutable_records(), type, misc, body, text, {.time = time});
    return *this;
  }
};

}  // namespace itrace
