// planted HOW: has a marker in each place that a redacted snapshot must leave out, and then ends as
// HOW says. Each marker is eight bytes that begin with "MARK".

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <ctime>
#include <stdexcept>
#include <string>

namespace {

volatile std::uint64_t sink;

std::string marker(const char* place) { return std::string{"MARK"} + place; }

std::uint64_t as_word(const std::string& text) {
  std::uint64_t word = 0;
  std::memcpy(&word, text.data(), sizeof word);
  return word;
}

__attribute__((always_inline)) inline void store(std::uint64_t address, const char* heap) {
  const std::uint64_t held = as_word(marker("regs"));
  asm volatile("mov %1, %%r13; movb $0, (%0)" : : "r"(address), "r"(held), "b"(heap) : "r13");
}

__attribute__((noinline)) void fail(const std::string& how, const char* heap) {
  if (how == "throw") throw std::runtime_error(marker("what"));
  assert(how != "assert" && "MARKtext");
  if (how == "jit") {
    // movabs $MARKjitc, %rax; ud2
    const std::string code = "\x48\xb8" + marker("jitc") + "\x0f\x0b";
    void* page = ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    code.copy(static_cast<char*>(page), code.size());
    reinterpret_cast<void (*)()>(page)();
  }
  store(how == "wild" ? as_word(marker("wild")) : 8, heap);
}

__attribute__((noinline)) void toil(const std::string& how) {
  std::array<volatile char, 64> local{};
  for (std::size_t at = 0; const char letter : marker("stak")) local[at++] = letter;
  const std::string heap = marker("heap") + std::string(100, '.');
  while (std::clock() < CLOCKS_PER_SEC / 10) {
    for (int step = 0; step < 100000; ++step) sink = sink + static_cast<unsigned char>(local[0]);
  }
  fail(how, heap.c_str());
  sink = 0;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that is one of its ways to end.
int main(int /*count*/, char** words) {
  toil(words[1]);
  return 0;
}
