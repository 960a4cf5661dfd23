// Diagnoses of machines that the tests do not run on.
#include <gmock/gmock.h>

#include "client/itracectl/doctor/findings.h"
#include "lib/base/units.h"

namespace itrace::ctl {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Machine server() {
  Machine machine;
  machine.cpu_vendor = "GenuineIntel";
  machine.cpu_count = 64;
  machine.memory_bytes = 256 * kGiB;
  machine.paranoid = 3;
  machine.cap_perfmon = machine.cap_sys_admin = machine.cap_ipc_lock = true;
  machine.max_sample_rate = 100000;
  machine.cpu_has_pt = machine.pt_driver = true;
  machine.tracefs = machine.proc_connector = machine.uprobes = true;
  machine.kernel_addresses = machine.itrace_group = true;
  return machine;
}

// "result: detail -> remedy"
std::string about(const std::string& name, const Machine& machine,
                  const std::optional<DaemonReport>& daemon = std::nullopt) {
  for (const Finding& finding : diagnose(machine, daemon, "no daemon")) {
    if (finding.name != name) continue;
    const std::array results{"ok", "limited", "failed", "unknown"};
    return std::string(results.at(static_cast<std::size_t>(finding.verdict))) + ": " +
           finding.detail + " -> " + finding.remedy;
  }
  return "absent";
}

TEST(Doctor, FindsNothingWrongWithAGoodMachine) {
  for (const Finding& finding : diagnose(server(), std::nullopt, "no daemon")) {
    EXPECT_EQ(finding.verdict, finding.name == "daemon" ? Verdict::kUnknown : Verdict::kOk)
        << finding.name;
  }
}

TEST(Doctor, NamesTheCapabilityThatTheParanoidLevelNeeds) {
  Machine machine = server();
  machine.any_event_error = EACCES;
  EXPECT_THAT(about("privileges", machine), HasSubstr("seccomp"));
  machine.cap_sys_admin = false;
  EXPECT_THAT(about("privileges", machine),
              StartsWith("failed: perf_event_paranoid is 3, so recording needs CAP_SYS_ADMIN"));
  machine.paranoid = 2;
  machine.cap_perfmon = false;
  EXPECT_THAT(about("privileges", machine), HasSubstr("is 2, so recording needs CAP_PERFMON"));
  EXPECT_THAT(about("sampling", machine), StartsWith("unknown"));
  machine.paranoid.reset();
  EXPECT_THAT(about("privileges", machine), HasSubstr("CONFIG_PERF_EVENTS"));
}

TEST(Doctor, ComparesTheMemlockLimitWithTheRings) {
  Machine machine = server();
  machine.cap_ipc_lock = false;
  machine.lockable_bytes = 40 * kMiB;
  EXPECT_THAT(about("locked memory", machine),
              AllOf(StartsWith("limited"), HasSubstr("832"), HasSubstr("ulimit -l")));
  machine.memory_bytes = kGiB;  // The rings shrink to 2% of this.
  EXPECT_THAT(about("locked memory", machine), StartsWith("ok"));
}

TEST(Doctor, SaysWhyThereIsNoPt) {
  Machine machine = server();
  machine.pt_driver = false;
  EXPECT_THAT(about("pt", machine), HasSubstr("the kernel offers no intel_pt"));
  machine.cpu_has_pt = false;
  EXPECT_THAT(about("pt", machine), HasSubstr("this CPU has no Intel PT"));
  machine.virtual_machine = true;
  EXPECT_THAT(about("pt", machine), HasSubstr("bare-metal"));
  machine.cpu_vendor = "AuthenticAMD";
  EXPECT_THAT(about("pt", machine), AllOf(HasSubstr("only Intel"), Not(HasSubstr("bare-metal"))));
}

TEST(Doctor, NamesWhoMayHoldABusyPt) {
  Machine machine = server();
  machine.pt_error = EBUSY;
  machine.perf_users = {"perf (41)"};
  EXPECT_THAT(about("pt", machine), AllOf(HasSubstr("perf (41)"), HasSubstr("end that program")));
  machine.perf_users = {"itraced-keeper (7)"};
  EXPECT_THAT(about("pt", machine), HasSubstr("another itraced"));
}

TEST(Doctor, FallsBackFromOneWayOfSeeingCrashesToTheNext) {
  Machine machine = server();
  machine.tracefs = false;
  machine.crash_tracepoint_error = ENOENT;
  EXPECT_THAT(about("crashes", machine), AllOf(HasSubstr("process events"), HasSubstr("mount -t")));
  machine.proc_connector = false;
  EXPECT_THAT(about("crashes", machine), AllOf(HasSubstr("not seen"), HasSubstr("crash-hook")));
  machine.core_pattern = "|/usr/bin/itrace-crash-hook %P %I %s /gone";
  EXPECT_THAT(about("crashes", machine), HasSubstr("only through itrace-crash-hook"));
  EXPECT_THAT(about("crash hook", machine), StartsWith("ok"));
  machine.missing_core_handlers = {"/gone"};
  EXPECT_THAT(about("crash hook", machine), StartsWith("failed: core_pattern names /gone"));
}

TEST(Doctor, BelievesTheDaemonOverAnUnprivilegedProbe) {
  Machine machine = server();
  machine.any_event_error = EACCES;
  DaemonReport daemon;
  daemon.state = "recording";
  daemon.crash_detection = "freeze";
  daemon.sources["pt"] = {"lent", "to perf", {}};
  daemon.sources["sampling"] = {"recording", "", {0, 1, 2}};
  daemon.sources["scheduler"] = {"unavailable", "out of memory", {}};
  EXPECT_EQ(about("privileges", machine, daemon), "absent");
  EXPECT_EQ(about("pt", machine, daemon), "limited: lent: to perf -> ");
  EXPECT_EQ(about("sampling", machine, daemon), "ok: recording on CPUs 0-2 -> ");
  EXPECT_EQ(about("scheduler", machine, daemon), "failed: unavailable: out of memory -> ");
  EXPECT_THAT(about("daemon", machine, daemon), HasSubstr("no keeper"));
}

}  // namespace
}  // namespace itrace::ctl
