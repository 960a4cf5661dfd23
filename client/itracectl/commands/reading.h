// What `show` and `export` both do before they look inside a recording.
#pragma once

#include <memory>

#include "client/itracectl/commands/deputy.h"
#include "client/itracectl/connection/source.h"
#include "lib/recording/filter.h"

namespace itrace::ctl {

struct Reading {
  LocalSource source;
  std::unique_ptr<decode::Recording> recording;
  decode::Filter filter;
};

// By the command's SOURCE, MATCH, --last, --from and --to. With a MATCH, "latest" is the latest
// snapshot that matches.
Result<Reading> open_reading(const Invocation& call);

// Orders that let the recording's code and symbols be read.
Deputy::Orders orders_to_read(const decode::Recording& recording);

}  // namespace itrace::ctl
