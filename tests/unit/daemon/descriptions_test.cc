#include "daemon/history/descriptions.h"

#include <gtest/gtest.h>

#include "daemon/bpf/runtime_records.h"

namespace itrace {
namespace {

// Each process has one code object, whose number is its pid.
void describe(Descriptions& descriptions, std::int32_t pid) {
  python_code code{};
  code.head = {kPythonCode, 0, pid, pid, 0};
  code.code = static_cast<std::uint64_t>(pid);
  descriptions.note(object_bytes(code));
}

bool knows(const Descriptions& descriptions, std::int32_t pid) {
  struct {
    runtime_stack stack;
    python_frame frame;
  } record{};
  record.stack.head = {kPythonStack, sizeof record.frame, pid, pid, 0};
  record.frame.code = static_cast<std::uint64_t>(pid);
  Descriptions::ByCode found;
  descriptions.add_named_by(object_bytes(record), found);
  return found.contains(record.frame.code);
}

TEST(Descriptions, OutlastTheirProcessByOneBatch) {
  Descriptions descriptions;
  describe(descriptions, 7);
  describe(descriptions, 8);
  const auto only_7_runs = [](std::int32_t pid) { return pid == 7; };
  descriptions.forget_ended(only_7_runs);
  EXPECT_TRUE(knows(descriptions, 8));
  descriptions.forget_ended(only_7_runs);
  EXPECT_FALSE(knows(descriptions, 8));
  EXPECT_TRUE(knows(descriptions, 7));
}

TEST(Descriptions, StayIfTheProcessTableWasOnlyBehind) {
  Descriptions descriptions;
  describe(descriptions, 7);
  for (const bool runs : {false, true, false})
    descriptions.forget_ended([runs](std::int32_t /*pid*/) { return runs; });
  EXPECT_TRUE(knows(descriptions, 7));
}

}  // namespace
}  // namespace itrace
