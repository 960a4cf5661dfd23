// Usage: bookkeeper MODE ROUNDS. Stops itself, works, and crashes.
//
//   ledger    arithmetic, structures, recursion and copies
//   library   the C++ and C libraries: allocation, sorting, formatting and system calls
//   detours   signals, longjmp, exceptions, coroutines, alloca and memory that another process
//   writes smash     overwrites its own return address and saved registers, through a pointer
#include <alloca.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#define SEPARATE __attribute__((noipa))

namespace {

struct Entry {
  Entry* next;
  std::int64_t cents;
  std::int16_t tax;
  std::uint8_t flags;
};

Entry entries[64];
volatile std::int64_t total;
std::jmp_buf escape;
ucontext_t outer, inner;

SEPARATE std::int64_t sum(const Entry* entry, int depth) {
  if (entry == nullptr || depth == 0) return 0;
  return (entry->cents >> 2) * entry->tax - (entry->flags ^ 0x55) + sum(entry->next, depth - 1);
}

SEPARATE void ledger(int round) {
  for (int index = 0; index < 16; ++index) {
    Entry& entry = entries[(round * 7 + index) % 64];
    entry = {&entries[(round + index * 5) % 64], round * 1000 - index * 37,
             static_cast<std::int16_t>(-index), static_cast<std::uint8_t>(round << 3 | index)};
    std::swap(entry.cents, entries[index].cents);
  }
  total = total / 3 + sum(&entries[round * 7 % 64], 12);
}

SEPARATE void library(int round) {
  std::map<std::string, int> counts;
  std::vector<int> numbers(700);
  for (int index = 0; index < 6; ++index) {
    char text[40];
    std::snprintf(text, sizeof text, "order %d of round %d", index * round % 5, round);
    numbers[static_cast<std::size_t>(index)] = ++counts[text] * (index ^ round);
  }
  std::sort(numbers.begin(), numbers.begin() + 20);
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  char folder[256] = "";
  total = numbers[19] + now.tv_nsec + (getcwd(folder, sizeof folder) != nullptr ? folder[1] : 0);
}

SEPARATE void dive(int depth, bool throws) {
  auto* room = static_cast<char*>(alloca(static_cast<std::size_t>(16 * depth + total % 2 + 8)));
  std::memset(room, depth, 4);
  if (depth == 0 && throws) throw 7;
  if (depth == 0) std::longjmp(escape, 1);
  dive(depth - 1, throws);
  total = room[1] + 1;
}

void coroutine() {
  for (;;) {
    total = total + 5;
    swapcontext(&inner, &outer);
  }
}

SEPARATE void detours(int round, const volatile std::int64_t* shared) {
  total = *shared;
  raise(SIGUSR1);
  if (setjmp(escape) == 0) dive(3, false);
  try {
    if (round % 16 == 0) dive(2, true);
  } catch (int thrown) {
    total = thrown;
  }
  if (round < 3) swapcontext(&outer, &inner);
  total = *shared;
  ledger(round);
  total = *shared;
}

SEPARATE void fill(char* room, std::size_t size) {
  for (std::size_t index = 0; index < size; ++index)
    room[index] = static_cast<char>(0x41 + index % 4);
}

SEPARATE void smash(std::size_t size) {
  char room[16];
  char* volatile hidden = room + (getpid() < 0 ? 1 : 0);
  fill(hidden, size);
  total = getppid();
}

}  // namespace

int main(int /*count*/, char** words) {
  const std::string mode = words[1];
  const int rounds = std::stoi(words[2]);
  auto* shared = static_cast<volatile std::int64_t*>(
      mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  if (mode == "detours" && fork() == 0) {
    for (prctl(PR_SET_PDEATHSIG, SIGKILL); getppid() != 1; usleep(100)) *shared = *shared + 1;
  }
  static char stack[65536];
  getcontext(&inner);
  inner.uc_stack = {stack, 0, sizeof stack};
  makecontext(&inner, coroutine, 0);
  signal(SIGUSR1, [](int number) { ledger(number); });
  raise(SIGSTOP);
  for (int round = 0; round < rounds; ++round) {
    if (mode == "library") library(round);
    if (mode == "detours") detours(round, shared);
    ledger(round);
  }
  if (mode == "smash") smash(96);
  const Entry* volatile none = nullptr;
  return none->tax;
}
