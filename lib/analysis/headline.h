// The first words of a report, which depend on the kind of its trigger.
#pragma once

#include <string>

#include "itrace/v1/report.pb.h"

namespace itrace::analysis {

struct Headline {
  std::string sentence;
  const char* event = "the trigger";  // As in "before the crash".
  bool fatal = false;
  std::string detail{};  // NOLINT(readability-redundant-member-init): optional.
};

Headline headline_of(const v1::Report& report);

}  // namespace itrace::analysis
