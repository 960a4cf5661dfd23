#include "daemon/bpf/watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/prctl.h>

#include <array>
#include <cstdio>

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

alignas(8) constexpr std::uint8_t kObject[]{
#include "daemon/bpf/watch.bpf.h"
};

constexpr std::string_view kTracepointSection = "raw_tp/";

int log_libbpf(libbpf_print_level level, const char* format, va_list arguments) {
  if (level != LIBBPF_WARN) return 0;
  std::array<char, 4096> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  log::debug("{}", trim(text.data()));
  return 0;
}

Failure refusal(int cause, std::string_view doing) {
  return fail_errno(cause, doing,
                    cause == EPERM || cause == EACCES
                        ? "grant CAP_BPF and CAP_PERFMON, and allow the system call bpf"
                        : "use a kernel with CONFIG_BPF_EVENTS and CONFIG_DEBUG_INFO_BTF");
}

}  // namespace

Result<BpfWatch> BpfWatch::open() {
  ::libbpf_set_print(log_libbpf);
  BpfWatch watch;
  watch.object_.reset(::bpf_object__open_mem(kObject, sizeof kObject, nullptr),
                      ::bpf_object__close);
  if (!watch.object_ || ::bpf_object__load(watch.object_.get()) != 0) {
    return refusal(errno, "loading a BPF program");
  }

  bpf_test_run_opts run{};
  run.sz = sizeof run;
  if (::bpf_prog_test_run_opts(watch.program("own_dumpable"), &run) != 0) {
    return refusal(errno, "running a BPF program");
  }
  if (static_cast<int>(run.retval) != ::prctl(PR_GET_DUMPABLE)) {
    return fail(ENOTSUP, "this kernel keeps what it may dump in a new place", "upgrade itraced");
  }

  for (bpf_program* program = nullptr;
       (program = ::bpf_object__next_program(watch.object_.get(), program)) != nullptr;) {
    const std::string section = ::bpf_program__section_name(program);
    if (!section.starts_with(kTracepointSection)) continue;
    UniqueFd link{::bpf_raw_tracepoint_open(section.c_str() + kTracepointSection.size(),
                                            ::bpf_program__fd(program))};
    bpf_link_info info{};
    std::uint32_t size = sizeof info;
    if (!link || ::bpf_obj_get_info_by_fd(link.get(), &info, &size) != 0) {
      const int cause = errno;
      return refusal(cause, "attaching to " + section);
    }
    watch.links_[info.id] = std::move(link);
  }
  return watch;
}

int BpfWatch::program(const char* name) const {
  return ::bpf_program__fd(::bpf_object__find_program_by_name(object_.get(), name));
}

void BpfWatch::forget() const {
  const bpf_map* map = ::bpf_object__find_map_by_name(object_.get(), "reported");
  int pid = 0;
  for (auto left = ::bpf_map__max_entries(map);
       left != 0 && ::bpf_map__get_next_key(map, nullptr, &pid, sizeof pid) == 0; --left) {
    ::bpf_map__delete_elem(map, &pid, sizeof pid, 0);
  }
}

int BpfWatch::probe_program() const { return program("at_probe"); }

Result<> BpfWatch::connect(Output output, const std::map<int, int>& events) const {
  constexpr std::array kNames{"dump_rings", "notice_rings", "handled_rings"};
  const bpf_map* rings =
      ::bpf_object__find_map_by_name(object_.get(), kNames.at(static_cast<std::size_t>(output)));
  for (int cpu = 0; cpu < static_cast<int>(::bpf_map__max_entries(rings)); ++cpu) {
    const auto event = events.find(cpu);
    if (event == events.end()) {
      ::bpf_map_delete_elem(::bpf_map__fd(rings), &cpu);
    } else if (::bpf_map_update_elem(::bpf_map__fd(rings), &cpu, &event->second, BPF_ANY) != 0) {
      return refusal(errno, "giving a BPF program its ring");
    }
  }
  return {};
}

}  // namespace itrace
