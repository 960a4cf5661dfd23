// The short texts that several parts of a report use, for a terminal.
#pragma once

#include <array>

#include "client/itracectl/text/output.h"
#include "lib/analysis/phrases.h"

namespace itrace::ctl::show {

using analysis::before;
using analysis::chain;
using analysis::duration_of;
using analysis::instruction_place;
using analysis::is_unnamed;
using analysis::meanwhile;
using analysis::percent;
using analysis::short_name;
using analysis::source_line;
using analysis::thread_label;
using analysis::whereabouts;

inline Cell state_cell(const v1::Report::Activity& activity) {
  constexpr std::array kByTone{Colour::kGreen, Colour::kYellow, Colour::kRed, Colour::kDim};
  const analysis::StateWord word = analysis::state_word(activity);
  return {word.text, kByTone.at(static_cast<std::size_t>(word.tone))};
}

}  // namespace itrace::ctl::show
