// Has the code in the process table saved: through whose mapping, and when. Loop thread only.
#pragma once

#include "daemon/code/fetcher/jit_maps.h"
#include "daemon/code/fetcher/memory_programs.h"
#include "daemon/loop/inbox.h"
#include "daemon/privacy/guard.h"
#include "daemon/process/proc.h"
#include "daemon/process/tracker.h"

namespace itrace {

class CodeFetcher {
 public:
  // `privacy` may change, and must outlive it.
  CodeFetcher(Loop& loop, RingClock& clock, const Proc& proc, Tracker& tracker,
              const PrivacyRules& privacy, CodeCache& code);

  // Asks again, now and every few minutes, for the code of running programs that could not be
  // saved: the disk or a quota may have room by now.
  void retry_saving();
  // Called now and then: saves again what somebody has deleted.
  void replace_vanished();
  // Asks for files that a snapshot needs, and whose saving has ended: see CodeCache::secure().
  void secure(const std::vector<ProcessTable::Unsaved>& files,
              const std::function<CodeCache::Done(std::size_t index)>& done_for);

  CodeCache& cache() { return code_; }
  JitMaps& jit_maps() { return jit_maps_; }
  MemoryPrograms& memory_programs() { return memory_programs_; }
  // The saving of some files has ended.
  Signal<>& progressed() { return inbox_.emptied; }

 private:
  void save(const std::vector<ProcessTable::Unsaved>& files, bool backlog);
  int held_fd(const CodeFile& file) const;
  std::optional<MappedFile> choose_mapper(const ProcessTable::Unsaved& unsaved, bool backlog);
  void on_saved(const ProcessTable::Unsaved& unsaved, CodeHandle code);
  void save_in_place_of_exited();

  RingClock& clock_;
  const Proc& proc_;
  Journal& journal_;
  const PrivacyRules& privacy_;
  CodeCache& code_;
  Timer retry_timer_;
  std::vector<ProcessTable::Unsaved> crowded_out_;
  Timer crowded_timer_;
  std::uint64_t vanished_copies_ = 0;
  JitMaps jit_maps_;
  MemoryPrograms memory_programs_;
  Inbox inbox_;
};

}  // namespace itrace
