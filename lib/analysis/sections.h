// The parts of a report. Each adds to `report` what the recording can say, which may be nothing.
#pragma once

#include "lib/analysis/inquiry.h"
#include "lib/analysis/report.h"

namespace itrace::analysis {

// What the signal, the registers and the report's stack say about the crash.
void add_diagnosis(Inquiry& inquiry, Report& report);
void add_oom_diagnosis(Report& report);
void add_exit_diagnosis(Report& report);

// What `thread` did in `span`, as a few stretches of running and waiting.
void add_timeline(Inquiry& inquiry, const Thread& thread, Span span, Focus focus, Report& report);
void add_time_spent(const Inquiry& inquiry, const Thread& thread, Span span, Report& report);

// What everybody but `thread` was doing at `time`.
void add_other_threads(Inquiry& inquiry, const Thread& thread, Time time, Report& report);

// The busiest processes, the hottest stacks and the longest waits in `span`.
void add_overview(Inquiry& inquiry, Span span, const ReportOptions& options, Report& report);

std::string hottest_function(Inquiry& inquiry, const std::vector<const Sample*>& samples);
// Load and waits over time, if the span is long and reaches into the long history.
void add_course(Inquiry& inquiry, Span span, Report& report);

// What kept `thread` for most of `span`, and what kept that in turn.
void add_critical_path(Inquiry& inquiry, const Thread& thread, Span span, Report& report);
// The same for the chosen threads' longest wait that matters, if any does.
void add_worst_wait(Inquiry& inquiry, Span span, Report& report);
// Those that a chosen thread was in, or waited for, when the snapshot was taken.
void add_deadlocks(Inquiry& inquiry, Report& report);
// Of one process, or with null of the chosen ones.
void add_thread_groups(Inquiry& inquiry, const decode::Process* process, Report& report);

// What the recording lacks that bears on the rest of the report.
void add_missing(const Inquiry& inquiry, Report& report);

}  // namespace itrace::analysis
