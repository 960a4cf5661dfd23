// The short texts that several parts of a report use.
#pragma once

#include <string>

#include "client/itracectl/output.h"
#include "itrace/v1/report.pb.h"

namespace itrace::ctl::show {

// Without template arguments if it is long, and cut in the middle if it still exceeds `width`.
std::string short_name(const std::string& function, std::size_t width);
// Whether its function is known only by where it starts: "libfoo.so+0x1a40".
bool is_unnamed(const v1::Report::Frame& frame);
// "libfoo.so+0x1a5c", for addr2line. Empty without the file.
std::string instruction_place(const v1::Report::Frame& frame);
// "2.00 s", or ">2.00 s" if it began before the records.
std::string duration_of(const v1::Report::Activity& activity);
// "cart.cc:42", or empty.
std::string source_line(const v1::Report::Frame& frame);
// "worker 4211"
std::string thread_label(const v1::Report::Thread& thread);
// "-12.0 ms"
std::string before(std::uint64_t time_ns, std::uint64_t origin_ns);
std::string percent(std::uint64_t part, std::uint64_t whole);

// "write < flush (log.c:12) < main": a stack on one line, with as little of the runtime as will do.
std::string chain(const v1::Report::Stack& stack);

Cell state_cell(const v1::Report::Activity& activity);
// Where the thread was, worded by how well that is known. Empty if it is not.
std::string whereabouts(const v1::Report::Activity& activity);
// "indexer 812 had CPU 3 for 40.0 ms, in scan < main", or empty.
std::string meanwhile(const v1::Report::Activity& activity);

}  // namespace itrace::ctl::show
