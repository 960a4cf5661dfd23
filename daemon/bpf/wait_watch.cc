#include "daemon/bpf/wait_watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include <memory>

namespace itrace {
namespace {

alignas(8) constexpr std::uint8_t kWaitWatch[]{
#include "daemon/bpf/waits_bytes.h"
};

constexpr std::uint32_t kOnlyKey = 0;
constexpr ino_t kFirstPidNamespace = 0xeffffffc;

}  // namespace

Result<WaitWatch> WaitWatch::open(std::uint64_t first_key, const Descriptors& held) {
  if (struct stat own{}; ::stat("/proc/self/ns/pid", &own) == 0 && own.st_ino != kFirstPidNamespace)
    return fail(ENOTSUP, "BPF knows threads by the host's ids", "run in the host's pid namespace");
  const bool has_tracepoint = ::libbpf_find_vmlinux_btf_id("sched_exit_tp", BPF_TRACE_RAW_TP) > 0;
  auto programs = BpfPrograms::open(kWaitWatch, first_key, held,
                                    {has_tracepoint ? "after_schedule" : "at_resuming"});
  if (programs) return WaitWatch{std::move(*programs), true};
  ITRACE_TRY(rest,
             BpfPrograms::open(kWaitWatch, first_key, held, {"after_schedule", "at_resuming"}));
  return WaitWatch{std::move(rest), false};
}

void WaitWatch::write_open_batch(int cpu) const {
  bpf_test_run_opts run{};
  run.sz = sizeof run;
  run.flags = BPF_F_TEST_RUN_ON_CPU;
  run.cpu = static_cast<std::uint32_t>(cpu);
  ::bpf_prog_test_run_opts(fd("write_open_batch"), &run);
}

Result<> WaitWatch::iterate(const char* program, std::size_t least,
                            const std::function<std::size_t(Bytes)>& size_of,
                            const Visit& visit) const {
  const UniqueFd link{::bpf_link_create(fd(program), 0, BPF_TRACE_ITER, nullptr)};
  const UniqueFd iterator{link ? ::bpf_iter_create(link.get()) : -1};
  if (!iterator) return fail_errno(errno, "starting a BPF iterator");
  std::vector<std::uint8_t> buffer(65536);
  std::size_t held = 0;
  while (true) {
    const ssize_t got = ::read(iterator.get(), &buffer[held], buffer.size() - held);
    if (got == 0) return {};
    // The kernel takes a break after a million objects.
    if (got < 0 && errno != EAGAIN && errno != EINTR)
      return fail_errno(errno, "reading a BPF iterator");
    Bytes rest = Bytes{buffer}.first(held + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    for (; rest.size() >= least && rest.size() >= size_of(rest);
         rest = rest.subspan(size_of(rest))) {
      if (!visit(rest.first(size_of(rest)))) return {};
    }
    held = rest.size();
    std::memmove(buffer.data(), rest.data(), held);
  }
}

template <typename Record>
Result<> WaitWatch::iterate(const char* program,
                            const std::function<bool(const Record&)>& visit) const {
  return iterate(
      program, sizeof(Record), [](Bytes /*start*/) { return sizeof(Record); },
      [&](Bytes record) { return visit(load<Record>(record, 0)); });
}

Result<> WaitWatch::read_threads(std::uint64_t serial, const std::vector<std::int32_t>& pids,
                                 bool others, const Visit& visit,
                                 std::function<void(Bytes)> visit_runtime) const {
  constexpr std::size_t kFixed = sizeof(wait_head) + sizeof(last_record);
  const auto pass_on = [](void* visitor, void* record, std::size_t size) {
    const auto& use = *static_cast<std::function<void(Bytes)>*>(visitor);
    if (use) use({static_cast<const std::uint8_t*>(record), size});
    return 0;
  };
  const std::unique_ptr<ring_buffer, decltype(&::ring_buffer__free)> runtimes{
      ::ring_buffer__new(fd("thread_runtimes"), pass_on, &visit_runtime, nullptr),
      &::ring_buffer__free};
  if (!runtimes) return fail_errno(errno, "mapping a BPF ring");
  const thread_order order{serial, others ? 1U : 0U, visit_runtime ? 1U : 0U};
  ::bpf_map_update_elem(fd("thread_orders"), &kOnlyKey, &order, BPF_ANY);
  for (const std::int32_t& pid : pids)
    ::bpf_map_update_elem(fd("chosen_pids"), &pid, &serial, BPF_ANY);
  return iterate(
      "each_thread", kFixed,
      [](Bytes start) {
        return kFixed + load<std::uint32_t>(start, sizeof(wait_head) + offsetof(last_record, size));
      },
      [&](Bytes record) {
        ::ring_buffer__consume(runtimes.get());
        return visit(record);
      });
}

Result<> WaitWatch::read_holders(const std::function<bool(const wait_holder&)>& visit) const {
  return iterate("each_holder", visit);
}

Result<> WaitWatch::read_stalls(const stall_order& order,
                                const std::function<bool(const stall_report&)>& visit) const {
  ::bpf_map_update_elem(fd("stall_orders"), &kOnlyKey, &order, BPF_ANY);
  return iterate("each_stall", visit);
}

}  // namespace itrace
