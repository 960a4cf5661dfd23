#include "client/itracectl/doctor/self_test.h"

#include <fmt/core.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "client/itracectl/connection/client.h"
#include "client/itracectl/connection/source.h"
#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/recording/readers/source.h"

namespace itrace::ctl {
namespace {

constexpr int kAttempts = 3;

// The CPUs that this thread may run on, restored when this goes out of scope.
class Affinity {
 public:
  Affinity() { ::sched_getaffinity(0, sizeof allowed_, allowed_.data()); }
  Affinity(const Affinity&) = delete;
  Affinity& operator=(const Affinity&) = delete;
  ~Affinity() { apply(allowed_); }

  bool allows(int cpu) const { return CPU_ISSET_S(index(cpu), sizeof allowed_, allowed_.data()); }

  static void only(int cpu) {
    Set set{};
    CPU_SET_S(index(cpu), sizeof set, set.data());
    apply(set);
  }

  // Does nothing where there is no other CPU.
  void all_but(int cpu) const {
    Set set = allowed_;
    CPU_CLR_S(index(cpu), sizeof set, set.data());
    apply(set);
  }

 private:
  using Set = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;
  static std::size_t index(int cpu) { return static_cast<std::size_t>(cpu); }
  static void apply(const Set& set) { ::sched_setaffinity(0, sizeof set, set.data()); }

  Set allowed_{};
};

// Killed when this goes out of scope.
class KnownProgram {
 public:
  KnownProgram() = default;
  KnownProgram(const KnownProgram&) = delete;
  KnownProgram& operator=(const KnownProgram&) = delete;
  ~KnownProgram() {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  Result<> start(std::string work) {
    ITRACE_TRY(path, sibling_program("itraced-selftest"));
    const std::array<char*, 3> words{path.data(), work.data(), nullptr};
    const int cause = ::posix_spawn(&pid_, path.c_str(), nullptr, nullptr, words.data(), environ);
    if (cause != 0) return fail_errno(cause, "starting " + path);
    return {};
  }

  // It stops itself when its work is done.
  Result<> wait_until_stopped() {
    int status = 0;
    if (::waitpid(pid_, &status, WUNTRACED) == pid_ && WIFSTOPPED(status)) return {};
    pid_ = 0;
    return fail(ECHILD, "the known program ended early");
  }

  Result<std::uint64_t> switches() const {
    ITRACE_TRY(status, read_file(fmt::format("/proc/{}/status", pid_)));
    std::uint64_t count = 0;
    for (const char* key : {"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"}) {
      count += parse_number<std::uint64_t>(proc_field(status, key)).value_or(0);
    }
    return count;
  }

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
};

// The CPUs that this process may use and that every running source records.
std::vector<int> usable_cpus(const DaemonReport& daemon) {
  const Affinity affinity;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    const auto covers = [&](const auto& source) {
      const std::vector<int>& recorded = source.second.cpus;
      return !daemon.records(source.first) || std::count(recorded.begin(), recorded.end(), cpu) > 0;
    };
    if (affinity.allows(cpu) && std::all_of(daemon.sources.begin(), daemon.sources.end(), covers)) {
      cpus.push_back(cpu);
    }
  }
  return cpus;
}

struct Recorded {
  KnownRun run;
  std::string snapshot_id;
};

Result<Recorded> record_on(int cpu, Client& client) {
  v1::TakeSnapshotRequest request;
  request.set_reason("itracectl doctor --self-test");
  const Affinity affinity;
  const auto run_to_end = [&](KnownProgram& program, const char* work) -> Result<> {
    // The program inherits the CPU, and we leave it, so as not to overwrite its trace.
    Affinity::only(cpu);
    ITRACE_CHECK(program.start(work));
    affinity.all_but(cpu);
    request.add_match(fmt::format("pid={}", program.pid()));
    return program.wait_until_stopped();
  };

  KnownProgram spin;
  KnownProgram fib;
  ITRACE_CHECK(run_to_end(spin, "spin"));
  ITRACE_CHECK(run_to_end(fib, "fib"));
  ITRACE_TRY(snapshot, client.take(request));
  ITRACE_TRY(switches, fib.switches());
  const KnownRun run{.spin_pid = spin.pid(), .fib_pid = fib.pid(), .switches = switches};
  return Recorded{.run = run, .snapshot_id = snapshot.id()};
}

Result<std::vector<Finding>> run_attempts(const Globals& globals, const DaemonReport& daemon) {
  if (daemon.state != "recording") {
    return fail(EAGAIN, "the daemon is " + daemon.state, "see `itracectl status`");
  }
  const std::vector<int> cpus = usable_cpus(daemon);
  if (cpus.empty()) {
    return fail(EINVAL, "no CPU that this process may use is recorded by every source",
                "let the sources' `cpus` settings overlap");
  }
  ITRACE_TRY(client, Client::connect(globals));
  ITRACE_CHECK(client.status());  // Sets up the connection before time matters.

  std::vector<Finding> retries;
  for (std::size_t attempt = 1;; ++attempt) {
    const int cpu = cpus[cpus.size() - 1 - (attempt - 1) % cpus.size()];
    ITRACE_TRY(recorded, record_on(cpu, client));
    const std::string& id = recorded.snapshot_id;
    ITRACE_TRY(source, resolve_source(globals, id));
    ITRACE_TRY(recording, decode::open_recording(source.path));
    std::vector<Finding> findings = compare_with_known_answers(*recording, recorded.run, daemon);
    const auto wrong = std::find_if(findings.begin(), findings.end(), [](const Finding& finding) {
      return finding.verdict == Verdict::kFailed;
    });
    const bool passed = wrong == findings.end();
    if (!passed && attempt < kAttempts) {
      retries.push_back({fmt::format("attempt {}", attempt), Verdict::kLimited, wrong->detail});
    } else {
      findings.insert(findings.begin(), retries.begin(), retries.end());
    }
    const std::string where =
        fmt::format("on CPU {}, at attempt {} of {}", cpu, attempt, kAttempts);
    if (!passed && attempt == kAttempts) {
      findings.push_back({"self-test", Verdict::kFailed, "wrong answers " + where,
                          fmt::format("try again when the machine is idle; if it still fails, send "
                                      "us this report and the file from `itracectl get {} -o "
                                      "self-test.itrace`",
                                      id)});
      return findings;
    }
    (void)client.remove(id);  // Only root may; anybody else's is evicted in time.
    if (passed) {
      findings.push_back({"self-test", Verdict::kOk, "passed " + where});
      return findings;
    }
  }
}

}  // namespace

std::vector<Finding> self_test(const Globals& globals, const DaemonReport& daemon) {
  auto findings = run_attempts(globals, daemon);
  if (findings) return std::move(*findings);
  return {{"self-test", Verdict::kFailed, findings.error().message, findings.error().remedy}};
}

}  // namespace itrace::ctl
