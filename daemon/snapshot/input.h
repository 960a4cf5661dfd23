// Everything that a snapshot is written from. The loop gathers it, and then hands it to the
// writer's thread for good.
#pragma once

#include <map>
#include <memory>
#include "daemon/capture/jobs.h"
#include "daemon/privacy/guard.h"
#include "daemon/process/process.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

struct SnapshotInput {
  // Fills in `code` for the files that it lacks, as they are saved by now.
  void note_code() {
    std::unordered_set<const Region*> seen;
    for (const auto& [pid, programs] : processes.by_pid) {
      for (const Process& process : programs) {
        for (const Region* region : process.unseen_regions(seen))
          code.try_emplace(region->file.get(), region->file->code);
      }
    }
  }

  state::Job job;
  Choice choice;
  std::shared_ptr<const Testimony> testimony = std::make_shared<Testimony>();
  // The same copy, unless the other sources ran on after the trace was copied. `trace` may be null.
  std::shared_ptr<const Capture> trace;
  std::shared_ptr<const Capture> rest;
  ProcessSet processes;
  PrivacyRules privacy;
  std::vector<v1::Loss> losses;
  // CodeFile::code belongs to the loop, so this has a value for every file of `processes`.
  std::unordered_map<const CodeFile*, CodeHandle> code;
  CodeHandle vdso;
  CodeHandle kernel;
  // By pid, and by the path of a jitdump, which is empty for a perf map.
  std::map<std::pair<std::int32_t, std::string>, CodeHandle> jit_files;
};

}  // namespace itrace
