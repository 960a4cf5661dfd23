// The source `pt`: every user-space branch, by Intel PT.
#pragma once

#include "daemon/sources/source.h"

namespace itrace {

struct PtConfig final : SourceConfig {
  using SourceConfig::SourceConfig;
  std::vector<std::string> own_keys() const override { return {"cycle_accurate"}; }
  Result<> set(const config::Setting& setting) override;

  bool cycle_accurate = false;
};

const Source& pt_source();

}  // namespace itrace
