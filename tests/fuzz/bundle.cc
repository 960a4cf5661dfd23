// The input is a bundle's description and its files "trace", "switches" and "program", with
// kSeparator between them.
#include <cstdlib>

#include "lib/base/fd.h"
#include "lib/base/scratch.h"
#include "lib/recording/readers/bundle_reader.h"
#include "tests/fuzz/exercise.h"

namespace itrace::decode {
namespace {

constexpr std::string_view kSeparator = "\n----\n";

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find(kSeparator));
  input.remove_prefix(std::min(input.size(), part.size() + kSeparator.size()));
  return part;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto folder = ScratchFolder::create().value();
  std::string_view input = text_of({data, size});
  const std::string_view description = take_part(input);
  // A description may name any file of this machine. Keep to those of the test.
  if (description.find('/') != description.npos || description.find("\\u002") != description.npos) {
    return 0;
  }
  for (const char* name : {"/trace", "/switches", "/program"}) {
    const auto fd = open_file(folder->path() + name, O_WRONLY | O_CREAT | O_TRUNC, 0600).value();
    if (!write_all(fd.get(), bytes_of(take_part(input)))) std::abort();
  }
  Recording recording;
  if (read_bundle(description, folder->path(), recording)) exercise(recording);
  return 0;
}

}  // namespace itrace::decode
