// The times that --since takes, after coredumpctl's.
#pragma once

#include <google/protobuf/timestamp.pb.h>
#include <cstdint>
#include <functional>
#include <string_view>

#include "client/itracectl/connection/command.h"
#include "lib/base/error.h"

namespace itrace::ctl {

// Seconds since the epoch, from "2026-01-31 14:25:30" or a leading part of it, "14:25", RFC 3339,
// "today", "yesterday", "now", "-2h", "2h ago" or "@1769869530". The zone is local unless given.
Result<std::int64_t> parse_since(std::string_view text, std::int64_t now);

// Only if the option was given. Wrong usage if it is no such time.
Result<> set_time(const Invocation& given, const std::string& option,
                  const std::function<google::protobuf::Timestamp*()>& field);

}  // namespace itrace::ctl
