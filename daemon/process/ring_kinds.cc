#include "daemon/process/ring_kinds.h"

#include "lib/probe/events.h"

namespace itrace {
namespace {

constexpr std::uint64_t kDoorbellRing = 2 * kPageSize;

// Mappings are reported by inode rather than by build id. The kernel vouches for an inode, while a
// build id is whatever the file's author chose, and is left out when its page is not in memory.
GroupSpec sideband_spec(const Abilities& abilities, std::uint64_t ring_bytes) {
  EventSpec main = dummy_spec(EventRole::kMain, ring_bytes);
  main.attr.mmap = 1;  // mmap2 alone yields nothing.
  main.attr.mmap2 = 1;
  main.attr.comm = 1;
  main.attr.comm_exec = 1;
  main.attr.task = 1;
  main.attr.cgroup = abilities.cgroup_ids;
  wake_after(main.attr, ring_bytes / 4);

  // Waking at every record would cost each fork and exec several interrupts. This second event
  // wakes the daemon instead, and is silenced for as long as the daemon polls.
  EventSpec doorbell = dummy_spec(EventRole::kDoorbell, kDoorbellRing);
  doorbell.attr.mmap = 1;
  doorbell.attr.write_backward = 1;
  wake_after(doorbell.attr, 1);

  GroupSpec spec{main, doorbell};
  if (!abilities.cgroup_ids) return spec;
  for (const std::uint64_t id : abilities.tracepoints.cgroup_witnesses) {
    spec.push_back({EventRole::kRedirected, base_attr(PERF_TYPE_TRACEPOINT, id), {}, 0, 0});
    spec.back().attr.sample_type |= PERF_SAMPLE_CGROUP;
  }
  return spec;
}

GroupSpec dump_report_spec(std::uint64_t ring_bytes) {
  EventSpec spec{
      EventRole::kMain, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT), {}, ring_bytes, 0};
  spec.attr.sample_type |= PERF_SAMPLE_RAW;
  wake_after(spec.attr, ring_bytes / 4);
  return {spec};
}

class SidebandRings final : public RingKind {
 public:
  GroupKind kind() const override { return GroupKind::kSideband; }
  Result<Wish> wish(const Circumstances& given) const override {
    return Wish{given.cpus.present,
                {{.bytes = 2 * kMiB, .smallest = 64 * kKiB, .modest = 256 * kKiB},
                 {kDoorbellRing, kDoorbellRing}}};
  }
  void specify(const Circumstances& given, std::span<const RingDemand> granted,
               Layout::Part& part) const override {
    part.spec = sideband_spec(given.abilities, granted[0].bytes);
  }
};

class DumpRings final : public RingKind {
 public:
  GroupKind kind() const override { return GroupKind::kDumps; }
  Result<Wish> wish(const Circumstances& given) const override {
    return Wish{given.cpus.present,
                {{.bytes = 256 * kKiB, .smallest = 8 * kKiB, .modest = 32 * kKiB}}};
  }
  void specify(const Circumstances& /*given*/, std::span<const RingDemand> granted,
               Layout::Part& part) const override {
    part.spec = dump_report_spec(granted[0].bytes);
  }
};

}  // namespace

const RingKind& sideband_rings() {
  static const SidebandRings instance;
  return instance;
}

const RingKind& dump_rings() {
  static const DumpRings instance;
  return instance;
}

}  // namespace itrace
