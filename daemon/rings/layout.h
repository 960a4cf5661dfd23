// Which events each CPU should have, given the configuration and the machine.
#pragma once

#include <map>
#include <set>
#include <span>
#include "daemon/config/config.h"
#include "daemon/rings/group.h"
#include "daemon/rings/plan.h"
#include "lib/probe/abilities.h"

namespace itrace {

// All that decides it.
struct Circumstances {
  const Config& config;
  bool handled_signals;  // A trigger wants signals that a program handles itself.
  const Abilities& abilities;
  const Cpus& cpus;
  // CPUs that have rings. One that goes offline keeps them, and so resizes nothing.
  std::set<int> equipped{};  // NOLINT(readability-redundant-member-init): optional.
};

// Why a kind has no groups.
struct Absence {
  bool disabled = false;  // By the configuration, and not by the machine.
  std::string detail;
};

struct Layout {
  struct Part {
    GroupSpec spec;
    std::vector<int> cpus;  // Online or not.
    std::string note;       // How it falls short of the configuration.
    bool required = false;  // It is an error if it cannot record.
  };

  std::map<GroupKind, Part> parts;
  std::map<GroupKind, Absence> absent;
  std::uint64_t memory_limit = 0;
};

// Something that has a group of events on some CPUs.
class RingKind {
 public:
  struct Wish {
    std::vector<int> cpus;
    std::vector<RingDemand> rings;  // Of one group. With none, the kind is absent.
    Absence absence{};              // NOLINT(readability-redundant-member-init): optional.
  };

  virtual ~RingKind() = default;

  virtual GroupKind kind() const = 0;
  virtual Result<Wish> wish(const Circumstances& given) const = 0;
  // `granted` are its rings, at the sizes that fit.
  virtual void specify(const Circumstances& given, std::span<const RingDemand> granted,
                       Layout::Part& part) const = 0;
};

// Of equal rings, those of the earlier kinds shrink first.
Result<Layout> make_layout(std::span<const RingKind* const> kinds, const Circumstances& given,
                           std::uint64_t memory);

}  // namespace itrace
