// What is taken at a trigger, and is in no ring's history.
#pragma once

#include <map>

#include "daemon/loop/loop.h"
#include "daemon/process/process.h"
#include "itrace/v1/details.pb.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/perf/record.h"

namespace itrace {

// About the trigger's process, but for `waiting`. [privacy] and the dump rule have yet to be
// applied.
struct Testimony {
  struct Thread {
    std::uint64_t registers_abi = 0;  // Zero if there are none.
    std::string registers;            // As in a sample.
    std::string stack;
    std::string kernel_chain;
  };
  // A thread in a wait, or one that ends another's.
  struct Waiting {
    Origin origin;
    Thread thread;
    Dumpable dumpable = Dumpable::kNever;
    v1::Details::Wait wait;
    std::uint64_t moment_ns = 0;  // As its runtime's record has it.
  };
  // A mapped file by its place on the disk.
  struct File {
    std::uint32_t major = 0;
    std::uint32_t minor = 0;
    std::uint64_t inode = 0;
    std::uint64_t generation = 0;
  };

  // A share of the long history, with [privacy] applied.
  struct Past {
    std::string history;  // A History. Empty if there is none.
    v1::Coverage coverage;
    std::vector<v1::Process> processes;
    // Set if the snapshot is to hold nothing else. Its trigger is then at this moment.
    std::optional<v1::ClockAnchor> clock;
    std::uint64_t last_ns = 0;  // What was asked for, up to that moment.
  };

  v1::Trigger trigger;  // Fields to add.
  v1::Details details;
  Thread fault;
  std::map<std::int32_t, Thread> threads;
  std::map<std::uint64_t, File> files;       // By the start of their code.
  std::vector<Waiting> waiting;              // Some of these waits have just ended.
  std::vector<std::string> runtime_records;  // Those of runtime_records.h, for any of the threads.
  std::vector<v1::Loss> losses;
  Past past;
};

struct Job;

struct Summons {
  const Job& job;
  const v1::Trigger& trigger;
  // The running processes that the snapshot is about, or else those that it leaves out.
  std::vector<std::int32_t> pids;
  bool all_others = false;
};

// Loop thread only.
class Witness {
 public:
  virtual ~Witness() = default;
  // Adds what it knows to `testimony` and calls `done`, perhaps at once. But for reading the disk,
  // that takes two seconds at most.
  virtual void testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) = 0;
};

}  // namespace itrace
