#include "daemon/config/program_path.h"

#include <fmt/core.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <filesystem>

#include "lib/base/text.h"

namespace itrace {
namespace {

bool is_script(const std::string& path) {
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK);
  std::array<char, 2> start{};
  return file && ::read(file->get(), start.data(), start.size()) == 2 &&
         start == std::array{'#', '!'};
}

}  // namespace

Result<UniqueFd> pin_machine_path(const std::string& path) {
  if (const auto root = open_file("/proc/1/root", O_PATH | O_DIRECTORY)) {
    open_how how{.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_IN_ROOT};
    UniqueFd handle{
        static_cast<int>(::syscall(SYS_openat2, root->get(), path.c_str(), &how, sizeof how))};
    if (handle) return handle;
  }
  return open_file(path, O_PATH);
}

Result<> check_program_path(const std::string& glob) {
  const auto wildcard = glob.find_first_of("*?[\\");
  const bool whole = wildcard == std::string::npos;
  const std::string known = whole ? glob : glob.substr(0, glob.rfind('/', wildcard));
  const auto pinned = known.starts_with('/') ? pin_machine_path(known) : fail(ENOENT, {});
  if (!pinned) return {};

  const std::string handle = fmt::format("/proc/self/fd/{}", pinned->get());
  const std::string shown = printable(glob);
  std::error_code error;
  const std::string real = std::filesystem::read_symlink(handle, error);
  if (!error && real != known) {
    return fail(
        EINVAL,
        fmt::format("exe={} leads through a symbolic link, and programs go by their real path",
                    shown),
        fmt::format("write exe={}, or exe=*/{} for any folder",
                    printable(real + glob.substr(known.size())),
                    printable(base_name(whole ? real : glob))));
  }
  struct stat status {};
  if (!whole || ::fstat(pinned->get(), &status) != 0) return {};
  if (S_ISDIR(status.st_mode)) {
    return fail(EINVAL, fmt::format("exe={} is a folder", shown),
                fmt::format("write exe={}/*", shown));
  }
  if (S_ISREG(status.st_mode) && is_script(handle)) {
    return fail(EINVAL, fmt::format("exe={} is a script, whose program is its interpreter", shown),
                fmt::format("write comm={}, or use unit=", base_name(shown)));
  }
  return {};
}

}  // namespace itrace
