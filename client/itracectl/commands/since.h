// The times that --since takes, after coredumpctl's.
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/base/error.h"

namespace itrace::ctl {

// Seconds since the epoch, from "2026-01-31 14:25:30" or a leading part of it, "14:25", RFC 3339,
// "today", "yesterday", "now", "-2h", "2h ago" or "@1769869530". The zone is local unless given.
Result<std::int64_t> parse_since(std::string_view text, std::int64_t now);

}  // namespace itrace::ctl
