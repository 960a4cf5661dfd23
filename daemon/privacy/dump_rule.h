// The dump rule: memory that the kernel would keep out of a core dump never reaches the disk.
#pragma once

#include "daemon/process/process.h"

namespace itrace {

namespace v1 {
class Loss;
}

// For one snapshot. Whatever it cannot tell is withheld.
class DumpRule {
 public:
  // From `watched_since_ns` on, if that is not zero, the dump watch has told of every process.
  DumpRule(Matcher dump_anyway, std::uint64_t watched_since_ns,
           const std::vector<v1::Loss>& losses);

  // Who may have what was copied of a thread at that time. `process` may be null.
  // `seen` is what the copy itself says, which the dump watch may not have noticed yet.
  Dumpable judge(const Process* process, std::int32_t tid, std::uint64_t time_ns,
                 Dumpable seen = Dumpable::kOwner);

  // The snapshot will be for root alone, if it takes any memory that is.
  void allow_root_only() { allows_root_only_ = true; }
  // Why the memory must be left out, or null if it may be saved.
  const char* objection(const Process* process, std::int32_t tid, std::uint64_t time_ns,
                        Dumpable seen = Dumpable::kOwner);
  // How much of a stack copy from `sp` lies below the first mapping that is MADV_DONTDUMP.
  std::uint64_t room_above(const Process& process, std::int32_t tid, std::uint64_t time_ns,
                           std::uint64_t sp);
  // Whether memory for root alone has met no objection.
  bool root_only() const { return root_only_; }

 private:
  bool is_exception(const Process& process, std::int32_t tid);
  bool is_blind(std::uint64_t time_ns) const;

  Matcher dump_anyway_;
  std::uint64_t watched_since_ns_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> blind_spans_;
  std::map<std::pair<const Process*, std::int32_t>, bool> exceptions_;
  bool allows_root_only_ = false;
  bool root_only_ = false;
};

}  // namespace itrace
