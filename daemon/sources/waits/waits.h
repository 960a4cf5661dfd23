// The stacks on both sides of long waits, which daemon/bpf/waits.bpf.c copies.
#pragma once

#include "daemon/sources/source.h"

namespace itrace {

struct WaitsConfig final : SourceConfig {
  using SourceConfig::SourceConfig;
  std::vector<std::string> own_keys() const override { return {"min_duration"}; }
  Result<> set(const config::Setting& setting) override;

  Duration min_duration = std::chrono::milliseconds{1};
};

const Source& waits_source();

}  // namespace itrace
