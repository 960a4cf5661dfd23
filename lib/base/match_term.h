// One term of a MATCH, as it is read. A term that could not do what it seems to say is refused.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "lib/base/error.h"

namespace itrace {

struct MatchTerm {
  enum class Field {
    kPid,
    kTid,
    kComm,
    kExe,
    kUid,
    kUnit,
    kUserUnit,
    kCgroup,
    kContainerId,
    kPodUid,
    kPod,
    kNamespace,
    kContainer,
    kImage,
    kSignature,
    kHost
  };

  // FIELD=GLOB, or a bare pid, path, unit or name.
  static Result<MatchTerm> parse(const std::string& text);

  Field field = Field::kComm;
  std::string glob;
  // In place of the glob, for a number or FIRST-LAST.
  std::optional<std::pair<std::uint32_t, std::uint32_t>> range;
};

}  // namespace itrace
