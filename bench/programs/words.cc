// Ordinary C++ to trace and to sample: streams, strings, a map and a sort.
// words rounds N: does N rounds. words seconds N [crash]: works for so long, and may then crash.
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Counts = std::map<std::string, int>;

const int* volatile nowhere = nullptr;

[[gnu::noinline]] void count_words(int round, Counts& counts) {
  std::vector<std::string> words;
  for (int i = 0; i < 600; ++i) {
    std::ostringstream word;
    word << "word" << (i * 7919 + round) % 1000;
    ++counts[words.emplace_back(word.str())];
  }
  std::sort(words.begin(), words.end());
  ++counts[words.front()];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  // The daemon saves only as much stack as there is. This makes every sample a full 8 KiB.
  std::array<volatile char, 8192> padding;
  for (std::size_t at = 0; at < padding.size(); at += 512) padding[at] = 0;
  const bool timed = std::string{argv[1]} == "seconds";
  const double amount = std::strtod(argv[2], nullptr);
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>{amount};
  Counts counts;
  for (int round = 0; timed ? std::chrono::steady_clock::now() < end : round < amount; ++round)
    count_words(round, counts);
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  return argc > 3 ? *nowhere : 0;
}
