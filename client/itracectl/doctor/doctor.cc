// itracectl doctor
#include <fmt/core.h>

#include <algorithm>

#include "client/itracectl/connection/client.h"
#include "client/itracectl/doctor/doctor.h"
#include "client/itracectl/doctor/findings.h"
#include "client/itracectl/doctor/self_test.h"
#include "client/itracectl/text/output.h"
#include "itrace/v1/doctor.pb.h"
#include "lib/base/text.h"
#include "lib/base/version.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

// A hung daemon is one of the things to diagnose.
constexpr Duration kLongestWait = std::chrono::seconds{15};

Result<DaemonReport> ask_daemon(Globals globals) {
  globals.timeout = std::min(globals.timeout, kLongestWait);
  ITRACE_TRY(client, Client::connect(globals));
  ITRACE_TRY(status, client.status());
  DaemonReport daemon{.pid = status.pid(),
                      .version = status.host().itraced_version(),
                      .state = status.state(),
                      .has_keeper = status.keeper_pid() != 0,
                      .sources = {},
                      .crash_detection = status.crash_detection(),
                      .crash_detection_detail = status.crash_detection_detail(),
                      .warnings = {status.warnings().begin(), status.warnings().end()}};
  for (const v1::SourceStatus& source : status.sources()) {
    DaemonReport::Source& added = daemon.sources[source.name()];
    added.state = source.state();
    added.detail = source.detail();
    for (const auto& ring : source.rings()) added.cpus.push_back(static_cast<int>(ring.cpu()));
  }
  return daemon;
}

// Whether to keep our hands off Intel PT: the daemon has it, or has lent it to somebody.
bool pt_is_spoken_for(const DaemonReport& daemon) {
  const auto pt = daemon.sources.find("pt");
  if (pt == daemon.sources.end()) return false;
  const std::string& state = pt->second.state;
  return state == "recording" || state == "paused" || state == "lent";
}

Cell cell_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::kOk:
      return {"ok", Colour::kGreen};
    case Verdict::kLimited:
      return {"limited", Colour::kYellow};
    case Verdict::kFailed:
      return {"failed", Colour::kRed};
    case Verdict::kUnknown:
      break;
  }
  return {"unknown", Colour::kDim};
}

std::string as_json(const Machine& machine, const std::vector<Finding>& findings, bool healthy) {
  v1::Diagnosis diagnosis;
  diagnosis.set_healthy(healthy);
  diagnosis.set_itraced_version(kVersion);
  diagnosis.set_kernel_release(valid_utf8(machine.kernel_release));
  diagnosis.set_cpu(valid_utf8(machine.cpu_description));
  diagnosis.set_cpu_count(static_cast<std::uint32_t>(machine.cpu_count));
  for (const Finding& finding : findings) {
    v1::Check* check = diagnosis.add_checks();
    check->set_name(finding.name);
    check->set_result(cell_of(finding.verdict).text);
    check->set_detail(valid_utf8(finding.detail));
    check->set_remedy(valid_utf8(finding.remedy));
  }
  return to_json(diagnosis);
}

std::string as_text(const Machine& machine, const std::vector<Finding>& findings) {
  std::string text = fmt::format("itracectl {} on Linux {}, {}: {}\n\n", kVersion,
                                 printable(machine.kernel_release),
                                 count_of(static_cast<std::uint64_t>(machine.cpu_count), "CPU"),
                                 printable(machine.cpu_description));
  std::size_t width = 0;
  for (const Finding& finding : findings) width = std::max(width, finding.name.size());
  for (const Finding& finding : findings) {
    const Cell result = cell_of(finding.verdict);
    text += fmt::format("{} {:{}}  {}\n", paint(fmt::format("{:8}", result.text), result.colour),
                        finding.name, width, printable(finding.detail));
    if (!finding.remedy.empty()) {
      text += fmt::format("{:{}}  {} {}\n", "", width + 9, paint("fix:", Colour::kBold),
                          printable(finding.remedy));
    }
  }
  return text;
}

// What somebody who reads a report needs to know about the hardware.
Finding describe_pt(const Machine& machine) {
  std::vector<std::string> caps;
  for (const auto& [name, value] : machine.pt_caps) caps.push_back(name + "=" + value);
  return {"pt capabilities", Verdict::kOk, join(caps, " ")};
}

Result<int> doctor(const Invocation& given) {
  if (!given.globals.hosts.empty()) {
    return wrong_usage("doctor examines the machine that it runs on",
                       "run it there, or use `status` with --host");
  }
  const Result<DaemonReport> answer = ask_daemon(given.globals);
  const auto daemon = answer ? std::optional(*answer) : std::nullopt;
  const Machine machine = probe_machine(!daemon || !pt_is_spoken_for(*daemon));
  std::vector<Finding> findings =
      diagnose(machine, daemon, answer ? "" : answer.error().describe());
  if (!answer && answer.error().code == ETIMEDOUT) findings.front().verdict = Verdict::kFailed;

  if (given.has("--self-test")) {
    if (machine.pt_driver) findings.push_back(describe_pt(machine));
    if (daemon) {
      for (Finding& finding : self_test(given.globals, *daemon)) {
        findings.push_back(std::move(finding));
      }
    } else {
      findings.push_back(
          {"self-test", Verdict::kFailed, "needs a running daemon",
           "run `systemctl start itraced`, and this as root or in the group itrace"});
    }
  }

  const bool healthy = std::none_of(findings.begin(), findings.end(), [](const Finding& finding) {
    return finding.verdict == Verdict::kFailed;
  });
  print(given.globals.json ? as_json(machine, findings, healthy) : as_text(machine, findings));
  return healthy ? kExitDone : kExitFailed;
}

}  // namespace

Command doctor_command() {
  return {
      .name = "doctor",
      .summary = "Say what this machine can record, and how to fix what it cannot",
      .details = R"(Needs no daemon: it tries each kind of event with your own privileges. Where a
daemon answers, it reports what that records. Exits with 1 if a check failed; "limited" means
that recording works without that part.

--self-test runs a known program, takes a snapshot of it through the daemon, and compares the
decoded calls, stacks and context switches with the known answers. Send its output with a bug
report.)",
      .options = {{.names = "--self-test",
                   .value_name = {},
                   .help = "Also record a known program, and check what is decoded"}},
      .run = doctor};
}

}  // namespace itrace::ctl
