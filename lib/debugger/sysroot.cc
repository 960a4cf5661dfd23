#include "lib/debugger/sysroot.h"

#include <algorithm>
#include <filesystem>

#include "lib/base/scratch.h"
#include "lib/base/text.h"

namespace itrace::debugger {
namespace {

namespace fs = std::filesystem;

// A link, or else a copy: a process that has given up root may have no right to the source.
Result<> place(const std::string& path, const std::string& source, Bytes content) {
  std::error_code error;
  fs::create_directories(fs::path{path}.parent_path(), error);
  if (error || fs::exists(path, error)) return {};
  if (::access(source.c_str(), R_OK) == 0) {
    fs::create_symlink(fs::absolute(source, error), path, error);
    return {};
  }
  ITRACE_TRY(file, open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0600));
  return write_all(file.get(), content);
}

}  // namespace

std::string path_in_sysroot(std::string_view path) {
  constexpr std::size_t kLongestName = 255;
  std::string safe;
  for (const std::string_view part : split(path, '/')) {
    std::string name{part == ".." ? "__" : part.substr(0, kLongestName)};
    const auto is_odd = [](unsigned char each) {
      return std::isalnum(each) == 0 &&
             std::string_view{"._+-"}.find(static_cast<char>(each)) == std::string_view::npos;
    };
    std::ranges::replace_if(name, is_odd, '_');
    safe += "/" + name;
  }
  return safe.empty() ? "/_" : safe;
}

Result<> fill_sysroot(const past::Image& image, const std::string& folder) {
  const std::string_view loader =
      image.has_program() ? image.modules().front().layout.interpreter : "";
  for (const past::Image::Module& module : image.modules()) {
    if (module.is_vdso()) continue;
    const std::string& original = module.file->path();
    const std::string path = folder + path_in_sysroot(original);
    ITRACE_CHECK(place(path, module.file->local_path(), module.file->bytes()));
    // The program names its loader by another path than the kernel does.
    if (!loader.empty() && base_name(original).starts_with("ld-"))
      ITRACE_CHECK(place(folder + path_in_sysroot(loader), path, {}));

    const auto* link = module.layout.section(".gnu_debuglink");
    if (link == nullptr) continue;
    const std::string name{base_name(load_string(link->content, 0))};
    const std::string beside = fs::path{original}.parent_path();
    for (const std::string& candidate : {beside + "/" + name, beside + "/.debug/" + name}) {
      if (const auto file = map_regular_file(candidate))
        ITRACE_CHECK(
            place(folder + path_in_sysroot(beside + "/" + name), candidate, file->bytes()));
    }
  }
  return {};
}

}  // namespace itrace::debugger
