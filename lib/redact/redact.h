// Makes a snapshot that can be shown to anybody. It is written anew from a list of what may be
// kept, so a field or record that is added to snapshots stays out until it is added here.
#pragma once

#include "lib/export/export.h"

namespace itrace::redact {

struct Options {
  // It stays with those who run the machine, so it keeps the names of that and of its pods.
  bool for_fleet = false;
  unsigned jobs = 0;  // Zero means every core.
};

// Writes the files of a snapshot's folder. `recording` must be a snapshot's.
Result<> write_redacted(const decode::Recording& recording, const decode::OpenBundleFile& open,
                        const Options& options = {});

}  // namespace itrace::redact
