// itraced-simulate-crash CPUS
//
// Has the daemon's capture path stop and copy crashes of one process, on a made-up machine whose
// CPUs are all busy and whose rings are all full. Prints a line for each crash: the number of
// traces that were stopped, the MiB that were copied, the milliseconds until the crashed CPU
// recorded again, and the CPU milliseconds of all threads.
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "lib/base/text.h"
#include "tests/unit/daemon/rig.h"

namespace itrace {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr int kCrashes = 9;
constexpr std::int32_t kFirstBystander = 1000;

// With stacks that fill their copies.
std::string samples_of(const PerfEvent& event, std::int32_t pid, std::uint64_t time) {
  const perf_event_attr& attr = event.spec().attr;
  const std::uint64_t stack = attr.sample_stack_user;
  std::string rest{text_of(object_bytes(std::array<std::uint64_t, 4>{1, 0, 0, stack}))};
  rest.append(stack, 's').append(text_of(object_bytes(stack)));
  const auto size = static_cast<std::uint16_t>(sizeof(SampleHead) + rest.size());
  const SampleHead head{{PERF_RECORD_SAMPLE, 0, size}, event.id(), 0, pid, pid, time, 0, 0};
  std::string records;
  while (records.size() + size <= event.data().size())
    records.append(text_of(object_bytes(head))).append(rest);
  return records;
}

void fill(Rig& rig, int cpu) {
  const std::int32_t pid = kFirstBystander + cpu;
  const PerfEvent& samples = rig.group(GroupKind::kSampling, cpu).main();
  rig.kernel.overwrite(samples, samples_of(samples, pid, rig.clock.now()));
  for (const GroupKind kind : {GroupKind::kPt, GroupKind::kScheduler}) {
    const PerfEvent& switches = rig.group(kind, cpu).records();
    Records records;
    while (records.change.records().size() + kKiB < switches.data().size())
      records.switch_to(rig.clock.now(), static_cast<std::uint32_t>(cpu), {pid, pid}, {pid, pid});
    for (int lap = 0; lap < 2; ++lap) rig.kernel.overwrite(switches, records.change.records());
  }
  const PerfEvent& trace = rig.group(GroupKind::kPt, cpu).main();
  FakeKernel::write_trace(trace, std::string(trace.aux().size(), '\xfe'));
}

void simulate(int cpus) {
  Rig rig{cpus};
  rig.configure("[trigger.crash]\nscope = 'process'\nrate = '1000/s'");
  std::set<std::uint64_t> traces;
  for (int cpu = 0; cpu < cpus; ++cpu) {
    fill(rig, cpu);
    traces.insert(rig.group(GroupKind::kPt, cpu).main().id());
  }
  std::atomic<int> stopped = 0;
  Clock::time_point rearmed;
  const std::uint64_t leader = rig.group(GroupKind::kPt, 0).find(EventRole::kLeader)->id();
  rig.kernel.on_call = [&](FakeKernel::Call call) {
    if (call.request == PERF_EVENT_IOC_DISABLE && traces.contains(call.event_id)) ++stopped;
    if (call.request == PERF_EVENT_IOC_REFRESH && call.event_id == leader) rearmed = Clock::now();
  };
  // The first one maps the rings' pages, as the kernel does for a real ring.
  for (std::int32_t pid = 100; pid <= 100 + kCrashes; ++pid) {
    rig.start(pid, "victim");
    rig.switch_to(0, pid);
    stopped = 0;
    const std::clock_t used = std::clock();
    const Clock::time_point began = Clock::now();
    rig.crash(0, pid);
    rig.sequence.run();
    if (!rig.copied() || rearmed < began) throw std::runtime_error("no copy came");
    const JobPtr job = rig.all_jobs().at(0);
    if (pid != 100) {
      fmt::print("{} {} {} {}\n", stopped.load(), static_cast<double>(job->trace->size()) / kMiB,
                 Milliseconds{rearmed - began}.count(),
                 1000 * static_cast<double>(std::clock() - used) / CLOCKS_PER_SEC);
    }
    rig.jobs.finish(job, fail(ECANCELED, "it is not written"));
  }
  rig.kernel.on_call = nullptr;
}

}  // namespace
}  // namespace itrace

int main(int argc, char** argv) try {
  const int cpus = argc == 2 ? itrace::parse_number<int>(argv[1]).value_or(0) : 0;
  if (cpus <= 0) throw std::invalid_argument("usage: itraced-simulate-crash CPUS");
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  itrace::simulate(cpus);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "itraced-simulate-crash: {}\n", error.what());
  return 1;
}
