#include "daemon/bpf/watch.h"

#include <bpf/bpf.h>

#include <sys/prctl.h>

namespace itrace {
namespace {

alignas(8) constexpr std::uint8_t kWatch[]{
#include "daemon/bpf/watch_bytes.h"
};

}  // namespace

Result<BpfWatch> BpfWatch::open(std::uint64_t first_key, const Descriptors& held) {
  ITRACE_TRY(programs, BpfPrograms::open(kWatch, first_key, held));
  bpf_test_run_opts run{};
  run.sz = sizeof run;
  if (::bpf_prog_test_run_opts(programs.fd("own_dumpable"), &run) != 0)
    return fail_errno(errno, "running a BPF program");
  if (static_cast<int>(run.retval) != ::prctl(PR_GET_DUMPABLE))
    return fail(ENOTSUP, "this kernel keeps what it may dump in a new place", "upgrade itraced");
  return BpfWatch{std::move(programs)};
}

void BpfWatch::forget() const {
  constexpr int kMostEntries = 8192;
  const int reported = fd("reported");
  int pid = 0;
  for (int left = kMostEntries; left != 0 && ::bpf_map_get_next_key(reported, nullptr, &pid) == 0;
       --left)
    ::bpf_map_delete_elem(reported, &pid);
}

}  // namespace itrace
