// Makes a snapshot that can be shown to anybody. It is written anew from a list of what may be
// kept, so a field or record that is added to snapshots stays out until it is added here.
#pragma once

#include "lib/export/export.h"

namespace itrace::redact {

// Writes the files of a snapshot's folder. `recording` must be a snapshot's.
Result<> write_redacted(const decode::Recording& recording, const decode::OpenBundleFile& open);

}  // namespace itrace::redact
