#include "daemon/capture/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "daemon/capture/plan.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::uint64_t kTraceStopRing = 4 * kPageSize;
constexpr std::uint64_t kNoticeStack = 32 * kKiB;

std::string any_signal(std::initializer_list<int> signals) {
  std::vector<std::string> tests;
  for (const int signal : signals) tests.push_back(fmt::format("sig == {}", signal));
  return join(tests, " || ");
}

// The signals whose default action dumps core, about to get that action.
std::string fatal_filter() {
  return fmt::format("sa_handler == 0 && ({})",
                     any_signal({SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV,
                                 SIGXCPU, SIGXFSZ, SIGSYS}));
}

// Faults and aborts on their way to a handler. 1 is SIG_IGN.
std::string handled_filter() {
  return fmt::format("sa_handler > 1 && ({})",
                     any_signal({SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS}));
}

EventSpec dummy_spec(EventRole role, std::uint64_t ring_bytes) {
  return {role, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY), {}, ring_bytes, 0};
}

void wake_after(perf_event_attr& attr, std::uint64_t bytes) {
  attr.watermark = 1;
  attr.wakeup_watermark = static_cast<std::uint32_t>(bytes);
}

EventSpec leader_spec(const Abilities& abilities, bool handled_signals) {
  const auto& tracepoint = abilities.tracepoints.signal_deliver;
  if (!tracepoint) return dummy_spec(EventRole::kLeader, 0);
  return {EventRole::kLeader, base_attr(PERF_TYPE_TRACEPOINT, tracepoint->id),
          handled_signals ? fmt::format("({}) || ({})", fatal_filter(), handled_filter())
                          : fatal_filter(),
          0, 0};
}

// The leader, the main event, and an event of the leader's kind that does nothing.
GroupSpec led_by(const EventSpec& leader, const EventSpec& main) {
  return {
      leader, main, {EventRole::kNudge, base_attr(leader.attr.type, leader.attr.config), {}, 0, 0}};
}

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
  EventSpec doorbell = dummy_spec(EventRole::kDoorbell, 2 * kPageSize);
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

// A leader that has fired is deaf, so the daemon hears of signals through events of their own.
GroupSpec signal_notice_spec(const Abilities& abilities, std::uint64_t ring_bytes, bool handled) {
  const Tracepoints& tracepoints = abilities.tracepoints;
  GroupSpec spec{notice_spec(PERF_TYPE_TRACEPOINT, tracepoints.signal_deliver->id, ring_bytes,
                             abilities.cgroup_ids)};
  spec[0].filter = handled ? handled_filter() : fatal_filter();
  if (!handled && tracepoints.oom_victim) {
    spec.push_back({EventRole::kRedirected,
                    base_attr(PERF_TYPE_TRACEPOINT, tracepoints.oom_victim->id),
                    {},
                    0,
                    0});
    spec[1].attr.sample_type |= PERF_SAMPLE_RAW;
    spec[1].attr.wakeup_events = 1;
  }
  return spec;
}

void record_switches(EventSpec& spec, std::uint64_t ring_bytes) {
  spec.attr.context_switch = 1;
  spec.attr.write_backward = 1;
  spec.data_bytes = ring_bytes;
  wake_after(spec.attr, ring_bytes);  // Nobody listens, so as seldom as the kernel allows.
}

// The software clock exists on every machine, and takes no hardware counter from other tools.
GroupSpec sampling_spec(const SamplingConfig& config, const Abilities& abilities,
                        std::uint64_t ring_bytes) {
  EventSpec main{
      EventRole::kMain, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK), {}, ring_bytes, 0};
  main.attr.sample_period = 1'000'000'000 / config.frequency;
  main.attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN;
  main.attr.exclude_idle = 1;  // An idle CPU keeps its history.
  main.attr.write_backward = 1;
  wake_after(main.attr, ring_bytes);
  if (config.stacks == Stacks::kDwarf) {
    main.attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    main.attr.exclude_callchain_user = 1;
    main.attr.sample_regs_user = kUserRegisters;
    main.attr.sample_stack_user =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(config.stack_size, ring_bytes / 4));
  }
  if (!abilities.tracepoints.signal_deliver) return {main};
  return led_by(leader_spec(abilities, false), main);
}

std::vector<int> choose_cpus(const SourceConfig& source, const Cpus& cpus) {
  std::vector<int> chosen = source.enabled == Enabled::kOff ? std::vector<int>{} : cpus.present;
  const std::vector<int>& listed = source.cpus.listed;
  std::erase_if(chosen, [&](int cpu) {
    if (source.cpus.kind == CpuChoice::Kind::kAuto) return cpus.is_isolated(cpu);
    return source.cpus.kind == CpuChoice::Kind::kListed &&
           std::find(listed.begin(), listed.end(), cpu) == listed.end();
  });
  return chosen;
}

}  // namespace

Abilities Abilities::discover(bool clock_follows_tsc) {
  Abilities abilities{PtPmu::discover(), Tracepoints::discover(), false};
  if (abilities.pt && !clock_follows_tsc) {
    abilities.pt =
        fail(ENOTSUP,
             "the kernel's clock does not follow the TSC, so Intel PT cannot be matched to threads",
             "boot with a stable TSC (tsc=reliable, and no-kvmclock in a guest)");
  }
  EventSpec probe = dummy_spec(EventRole::kMain, 0);
  probe.attr.sample_type |= PERF_SAMPLE_CGROUP;
  abilities.cgroup_ids = perf_cgroup_root() && PerfEvent::open(probe, -1);
  if (abilities.tracepoints.signal_deliver) {  // Lockdown or a security module may forbid it.
    probe = signal_notice_spec(abilities, 0, false).front();
    if (const auto opened = PerfEvent::open(probe, -1); !opened) {
      abilities.tracepoints = {
          fail_in("the signal tracepoint", opened.error()), fail(opened.error()), {}};
    }
  }
  return abilities;
}

EventSpec notice_spec(std::uint32_t type, std::uint64_t config, std::uint64_t ring_bytes,
                      bool cgroup_ids) {
  EventSpec spec{EventRole::kMain, base_attr(type, config), {}, ring_bytes, 0};
  spec.attr.sample_type |= PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  if (cgroup_ids) spec.attr.sample_type |= PERF_SAMPLE_CGROUP;
  spec.attr.sample_regs_user = kUserRegisters;
  spec.attr.sample_stack_user = static_cast<std::uint32_t>(std::min(kNoticeStack, ring_bytes / 4));
  spec.attr.wakeup_events = 1;
  return spec;
}

const SourceConfig& source_config(const Config& config, GroupKind kind) {
  if (kind == GroupKind::kPt) return config.pt.source;
  return kind == GroupKind::kSampling ? config.sampling.source : config.scheduler;
}

Result<Layout> make_layout(const Config& config, bool handled_signals, const Abilities& abilities,
                           const Cpus& cpus, std::uint64_t memory) {
  if (!abilities.pt && config.pt.source.enabled == Enabled::kRequired) {
    return fail(abilities.pt.error().code,
                "[pt] enabled is true, but " + abilities.pt.error().message,
                "set it to \"auto\" to record the other sources");
  }
  Layout layout;
  layout.memory_limit = config.memory_limit.of(memory);
  auto& parts = layout.parts;
  // Records land on whichever CPU did the work, so these watch all of them.
  parts[GroupKind::kSideband].cpus = cpus.present;
  parts[GroupKind::kDumps].cpus = cpus.present;
  if (abilities.tracepoints.signal_deliver) {
    parts[GroupKind::kNotices].cpus = cpus.present;
    if (handled_signals) parts[GroupKind::kHandled].cpus = cpus.present;
  }
  for (const GroupKind kind : {GroupKind::kScheduler, GroupKind::kSampling, GroupKind::kPt}) {
    const SourceConfig& source = source_config(config, kind);
    if (source.enabled == Enabled::kOff || (kind == GroupKind::kPt && !abilities.pt)) continue;
    parts[kind].cpus = choose_cpus(source, cpus);
    if (parts[kind].cpus.empty() && source.cpus.kind == CpuChoice::Kind::kListed) {
      return fail(EINVAL, fmt::format("[{}] cpus names no CPU of this machine", name_of(kind)),
                  "choose from " + format_cpu_list(cpus.present));
    }
  }

  const auto count = [&](GroupKind kind) {
    return parts.contains(kind) ? parts[kind].cpus.size() : 0;
  };
  // A switch costs the trace some 300 bytes, and this ring 96.
  const auto switch_ring = std::clamp(config.pt.source.buffer_per_cpu / 4, 64 * kKiB, 4 * kMiB);
  enum : std::size_t { kSideband, kNotices, kScheduler, kSampling, kTrace, kTraceSwitches, kDumps };
  std::vector<RingDemand> rings{
      {count(GroupKind::kSideband), 2 * kMiB, 64 * kKiB, false},
      {count(GroupKind::kNotices) + count(GroupKind::kHandled), 512 * kKiB, 32 * kKiB, false},
      {count(GroupKind::kScheduler), config.scheduler.buffer_per_cpu, 16 * kKiB, true},
      {count(GroupKind::kSampling), config.sampling.source.buffer_per_cpu, 64 * kKiB, true},
      {count(GroupKind::kPt), config.pt.source.buffer_per_cpu, 64 * kKiB, true},
      {count(GroupKind::kPt), switch_ring, 16 * kKiB, true},
      {count(GroupKind::kDumps), 256 * kKiB, 8 * kKiB, false},
      {count(GroupKind::kPt), kTraceStopRing, kTraceStopRing, false},
      {count(GroupKind::kSideband), 2 * kPageSize, 2 * kPageSize, false},
  };
  ITRACE_CHECK(shrink_to_fit(rings, layout.memory_limit));

  for (auto& [kind, part] : parts) {
    std::uint64_t bytes = 0;
    if (kind == GroupKind::kSideband) {
      part.spec = sideband_spec(abilities, rings[kSideband].bytes);
    } else if (kind == GroupKind::kDumps) {
      part.spec = dump_report_spec(rings[kDumps].bytes);
    } else if (is_notices(kind)) {
      part.spec = signal_notice_spec(abilities, rings[kNotices].bytes, kind == GroupKind::kHandled);
    } else if (kind == GroupKind::kScheduler) {
      bytes = rings[kScheduler].bytes;
      part.spec = {dummy_spec(EventRole::kMain, 0)};
      record_switches(part.spec[0], bytes);
    } else if (kind == GroupKind::kSampling) {
      bytes = rings[kSampling].bytes;
      part.spec = sampling_spec(config.sampling, abilities, bytes);
    } else {
      bytes = rings[kTrace].bytes;
      part.spec = led_by(leader_spec(abilities, handled_signals),
                         {EventRole::kMain,
                          abilities.pt->attr(config.pt.cycle_accurate),
                          {},
                          kTraceStopRing,
                          bytes});
      record_switches(part.spec[0], rings[kTraceSwitches].bytes);
      if (config.pt.cycle_accurate && !abilities.pt->has_cycle_timing()) {
        part.note = "this CPU has no cycle-accurate timing";
      }
    }
    if (is_source(kind) && bytes < source_config(config, kind).buffer_per_cpu) {
      part.note +=
          fmt::format("{}rings shrunk from {} to fit memory_limit", part.note.empty() ? "" : "; ",
                      format_size(source_config(config, kind).buffer_per_cpu));
    }
  }
  return layout;
}

}  // namespace itrace
