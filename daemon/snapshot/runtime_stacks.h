// Puts the records of daemon/bpf/runtime_records.h into a snapshot's details.
#pragma once

#include <map>
#include <vector>

#include "daemon/bpf/runtime_records.h"
#include "itrace/v1/details.pb.h"
#include "lib/base/bytes.h"

namespace itrace {

// The bytes that it is given must outlive it. Only what is kept, and the code that this names,
// reaches the details.
class RuntimeStacks {
 public:
  // Takes any record, and passes over those of other kinds.
  void learn(Bytes raw, std::uint64_t time_ns);
  static bool is_stack(Bytes raw);

  void keep_before_sample(Bytes raw, std::uint64_t time_ns);
  // Keeps the thread's stack of that moment, if there is one, for its sample at `time_ns`. `wait`
  // may be null, and must otherwise last until finish().
  void keep(std::int32_t pid, std::int32_t tid, std::uint64_t moment_ns, std::uint64_t time_ns,
            v1::Details::Wait* wait);
  void finish(v1::Details& details);

 private:
  struct Kept {
    Bytes raw;
    std::uint64_t time_ns;
    bool before_sample;
    v1::Details::Wait* wait;
  };
  struct Code {
    Bytes raw;
    std::uint32_t number = 0;
  };
  using InProcess = std::pair<std::int32_t, std::uint64_t>;

  std::uint32_t number_of(const runtime_stack& stack, std::uint64_t id, v1::Details& details);
  std::int32_t find_thread(std::int32_t pid, std::uint64_t thread, std::uint64_t time_ns) const;

  std::map<InProcess, Code> codes_;
  std::map<std::tuple<std::int32_t, std::int32_t, std::uint64_t>, Bytes> by_moment_;
  // The tids that a pthread_t has had, each with the first and the last time.
  std::map<InProcess, std::map<std::int32_t, std::pair<std::uint64_t, std::uint64_t>>> threads_;
  std::vector<Kept> kept_;
};

}  // namespace itrace
