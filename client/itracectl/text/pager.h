// The user's pager. Its text can come from a process with fewer rights than the one that runs it.
#pragma once

#include <string_view>

#include "lib/base/fd.h"

namespace itrace::ctl::show {

class Pager {
 public:
  Pager();

  // False if the user wants no pager. From then on, Ctrl-C is the pager's to deal with.
  bool load(std::string_view text) const;
  // Fails if the pager could not be started.
  Result<> run() const;

 private:
  std::string command_;
  UniqueFd file_;
};

}  // namespace itrace::ctl::show
