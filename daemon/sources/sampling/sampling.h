// The source `sampling`: user and kernel call stacks.
#pragma once

#include "daemon/sources/source.h"

namespace itrace {

enum class Stacks { kDwarf, kFramePointer };

struct SamplingConfig final : SourceConfig {
  using SourceConfig::SourceConfig;
  std::vector<std::string> own_keys() const override {
    return {"frequency", "stacks", "stack_size"};
  }
  Result<> set(const config::Setting& setting) override;

  std::uint32_t frequency = 499;  // 1 to 10000.
  Stacks stacks = Stacks::kDwarf;
  std::uint32_t stack_size = 8 * kKiB;  // A multiple of 8, from 512 bytes to 56 KiB.
};

const Source& sampling_source();

}  // namespace itrace
