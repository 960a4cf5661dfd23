#include "lib/base/input_file.h"

#include <sys/stat.h>

namespace itrace {
namespace {

auto& chosen_opener() {
  static std::function<Result<UniqueFd>(const std::string&)> opener;
  return opener;
}

auto& chosen_supplier() {
  static std::function<UniqueFd(const std::string&)> supplier;
  return supplier;
}

}  // namespace

Result<UniqueFd> open_regular_file(const std::string& path) {
  if (UniqueFd supplied = chosen_supplier() ? chosen_supplier()(path) : UniqueFd{}) return supplied;
  bool is_missing = false;
  if (chosen_opener()) {
    auto file = chosen_opener()(path);
    if (file) return file;
    is_missing = file.error().code == ENOENT;
  }
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    const int cause = is_missing ? ENOENT : errno;
    return fail_errno(cause, "opening " + path);
  }
  if (!S_ISREG(status.st_mode)) return fail(EINVAL, path + " is not a regular file");
  return open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

void open_files_through(std::function<Result<UniqueFd>(const std::string&)> opener) {
  chosen_opener() = std::move(opener);
}

void supply_files_through(std::function<UniqueFd(const std::string&)> supplier) {
  chosen_supplier() = std::move(supplier);
}

}  // namespace itrace
