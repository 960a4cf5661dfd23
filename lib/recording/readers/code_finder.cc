#include "lib/recording/readers/code_finder.h"

#include <elf.h>
#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>

#include "lib/base/fd.h"
#include "lib/base/scratch.h"
#include "lib/base/units.h"

namespace itrace::decode {
namespace {

Bytes own_vdso() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel passes it.
  const auto* image = reinterpret_cast<const std::uint8_t*>(::getauxval(AT_SYSINFO_EHDR));
  if (image == nullptr) return {};
  const auto header = load<Elf64_Ehdr>({image, sizeof(Elf64_Ehdr)}, 0);
  return {image, header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize};
}

// Whether the symbols in `path` are at the addresses that the recorded kernel had.
bool describes(const std::string& path, const KernelImage& kernel) {
  const auto fd = open_file(path, O_RDONLY | O_NONBLOCK);
  if (!fd) return false;
  std::string start(256 * kKiB, '\0');
  std::size_t size = 0;
  while (size < start.size()) {
    const ssize_t count = ::read(fd->get(), start.data() + size, start.size() - size);
    if (count <= 0) break;
    size += static_cast<std::size_t>(count);
  }
  return start.find(fmt::format("{:x} T {}\n", kernel.address, kernel.symbol)) != std::string::npos;
}

class MachineCodeFinder final : public CodeFinder {
 public:
  explicit MachineCodeFinder(std::string folder) : folder_(std::move(folder)) {
    caches_.push_back(folder_ + "/buildid");
    if (const char* cache = ::secure_getenv("PERF_BUILDID_DIR")) caches_.emplace_back(cache);
    if (const char* home = ::secure_getenv("HOME"))
      caches_.push_back(home + std::string("/.debug"));
    ::uname(&machine_);
  }

  std::vector<CodeFile::Candidate> candidates(const MappedFile& file,
                                              Recording& recording) override {
    std::vector<CodeFile::Candidate> places;
    const bool vdso = file.path == "[vdso]";
    const bool has_id = !file.build_id.empty();
    for (const std::string& cache : has_id ? caches_ : std::vector<std::string>{}) {
      const std::string entry = fmt::format("{}/.build-id/{}/{}", cache, file.build_id.substr(0, 2),
                                            file.build_id.substr(2));
      places.push_back({entry + (vdso ? "/vdso" : "/elf"), false});
      places.push_back({entry, false});  // As perf had it before version 4.8.
    }
    // Without an id, nothing but the machine's name says that its files are the ones that ran.
    if (!has_id && !recording.hostname.empty() && recording.hostname != machine_.nodename) {
      return places;
    }
    if (vdso) {
      places.push_back({vdso_path(recording), has_id});
    } else if (file.path.starts_with('/') && !file.path.starts_with("//")) {
      places.push_back({file.path, has_id});
    }
    return places;
  }

  void find_symbols(const KernelImage& kernel, Recording& recording) override {
    std::vector<std::string> places{folder_ + "/kcore_dir/kallsyms"};
    for (const std::string& cache : caches_) {
      places.push_back(fmt::format("{}/[kernel.kallsyms]/{}/kallsyms", cache, kernel.build_id));
    }
    if (recording.kernel_release.empty() || recording.kernel_release == machine_.release) {
      places.emplace_back("/proc/kallsyms");
    }
    for (const std::string& place : places) {
      if (kernel.address == 0 || !describes(place, kernel)) continue;
      recording.kallsyms_path = place;
      break;
    }

    if (recording.hostname != machine_.nodename) return;
    for (const Process& process : recording.processes) {
      const std::string map = fmt::format("/tmp/perf-{}.map", process.pid);
      struct stat status {};
      if (::lstat(map.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
          (status.st_uid == 0 || status.st_uid == ::geteuid())) {
        recording.jit_maps[process.pid] = map;
      }
    }
  }

 private:
  const std::string& vdso_path(Recording& recording) {
    if (!vdso_path_.empty()) return vdso_path_;
    if (auto spool = Spool::create(); spool && spool->append(own_vdso())) {
      vdso_path_ = spool->path();
      recording.storage.push_back(std::make_shared<Spool>(std::move(*spool)));
    }
    return vdso_path_;
  }

  std::string folder_;
  std::vector<std::string> caches_;
  utsname machine_{};
  std::string vdso_path_;
};

}  // namespace

std::unique_ptr<CodeFinder> machine_code_finder(const std::string& folder) {
  return std::make_unique<MachineCodeFinder>(folder);
}

}  // namespace itrace::decode
