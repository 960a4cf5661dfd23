// A temporary folder for one test.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <random>
#include <stdexcept>
#include <string>

#include "lib/base/fd.h"
#include "lib/base/folder.h"

namespace itrace {

// The value, or an exception that fails the test.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().describe());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <typename T>
std::string error_of(const Result<T>& result) {
  return result ? "no error" : result.error().describe();
}

// Bytes that do not compress.
inline std::string noise(std::size_t size, unsigned seed = 1) {
  std::mt19937 random{seed};
  std::string bytes(size, '\0');
  for (std::size_t at = 0; at + 4 <= size; at += 4) {
    const auto word = static_cast<std::uint32_t>(random());
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  return bytes;
}

class Scratch {
 public:
  Scratch() {
    if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("mkdtemp failed");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { EXPECT_TRUE(remove_tree(AT_FDCWD, path_)); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Overwrites in place, and makes missing folders.
  std::string write(const std::string& name, std::string_view content) const {
    for (auto end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      ::mkdir((*this / name.substr(0, end)).c_str(), 0755);
    }
    const auto file = must(open_file(*this / name, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    must(write_all(file.get(), bytes_of(content)));
    return *this / name;
  }

  std::string read(const std::string& name) const { return must(read_file(*this / name, 1 << 28)); }
  bool has(const std::string& name) const { return ::access((*this / name).c_str(), F_OK) == 0; }

  UniqueFd folder(const std::string& name) const {
    ::mkdir((*this / name).c_str(), 0755);
    return must(open_file(*this / name, O_RDONLY | O_DIRECTORY));
  }

  std::vector<std::string> names(const std::string& name) const {
    return must(list_folder(folder(name).get()));
  }

 private:
  std::string path_ = testing::TempDir() + "itrace-XXXXXX";
};

}  // namespace itrace
