// What a thread was doing at some time, and where.
#pragma once

#include "lib/analysis/inquiry.h"

namespace itrace::analysis {

// Where a thread was at `time`: exactly if it died then or the trace covers that, or else by its
// last sample. Leaves `out` empty if neither says.
void locate(Inquiry& inquiry, const Thread& thread, Time time, Report::Stack& out);

void describe_running(Inquiry& inquiry, const Thread& thread, Span span, Report::Activity& out);
void describe_wait(Inquiry& inquiry, const Wait& wait, Report::Activity& out);

}  // namespace itrace::analysis
