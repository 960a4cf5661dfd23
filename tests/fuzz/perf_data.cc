// The input is a perf.data file. Its code comes from ./buildid alone.
#include "lib/recording/readers/perf_reader.h"
#include "tests/fuzz/exercise.h"

namespace itrace::decode {
namespace {

class LocalCodeFinder final : public CodeFinder {
 public:
  std::vector<CodeFile::Candidate> candidates(const MappedFile& file,
                                              Recording& /*recording*/) override {
    if (file.build_id.empty()) return {};
    return {{"buildid/.build-id/" + file.build_id.substr(0, 2) + "/" + file.build_id.substr(2) +
             "/elf"}};
  }
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Recording recording;
  LocalCodeFinder finder;
  if (read_perf_data({data, size}, {}, finder, recording)) exercise(recording);
  return 0;
}

}  // namespace itrace::decode
