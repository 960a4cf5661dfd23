// What a frame is called, in any presentation of a report.
#pragma once

#include <string>

#include "itrace/v1/report.pb.h"

namespace itrace::analysis {

// Without template arguments if it is long, and cut in the middle if it still exceeds `width`.
std::string short_name(const std::string& function, std::size_t width);
// Whether its function is known only by where it starts: "libfoo.so+0x1a40".
bool is_unnamed(const v1::Report::Frame& frame);
// "libfoo.so+0x1a5c", for addr2line. Empty without the file.
std::string instruction_place(const v1::Report::Frame& frame);
using Frames = google::protobuf::RepeatedPtrField<v1::Report::Frame>;
// Of the runtime's frames inside `own`, the one that says what the program had called. An
// interpreter's say nothing of an interpreted caller. The end if there is none.
Frames::const_iterator called_by(const Frames& frames, Frames::const_iterator own);
// "cart.cc:42", or empty.
std::string source_line(const v1::Report::Frame& frame);

}  // namespace itrace::analysis
