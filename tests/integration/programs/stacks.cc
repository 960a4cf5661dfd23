// Spends CPU time in every kind of frame that an unwinder meets. Usage: stacks [ROUNDS]
#include <alloca.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#define KEEP __attribute__((noinline))

namespace work {

volatile unsigned sink;

KEEP void spin(unsigned turns) {
  for (unsigned turn = 0; turn < turns; ++turn) sink = sink + turn;
}

KEEP void recurse(int depth) {
  depth == 0 ? spin(300'000) : recurse(depth - 1);
  sink = 0;
}

KEEP void realigned(unsigned size) {
  alignas(256) std::array<volatile char, 256> block{};
  auto* more = static_cast<volatile char*>(alloca(size));
  more[0] = block[0];
  spin(300'000);
  block[1] = more[0];
}

KEEP void handler(int /*signal*/) {
  spin(300'000);
  sink = 0;
}

KEEP void interrupted() {
  std::raise(SIGUSR1);
  sink = 0;
}

KEEP void read_clock() {
  timespec now{};
  for (int turn = 0; turn < 20'000; ++turn) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void in_kernel() {
  static std::array<char, 1 << 16> buffer;
  const int zero = open("/dev/zero", O_RDONLY);
  for (int turn = 0; turn < 300; ++turn) sink = read(zero, buffer.data(), buffer.size()) > 0;
  close(zero);
}

KEEP void measure() {
  static const std::string text(1 << 20, 'x');
  for (std::size_t turn = 0; turn < 50; ++turn) sink = std::strlen(&text[turn]) > turn;
}

KEEP void containers() {
  std::map<std::string, std::vector<int>> table;
  for (int key = 0; key < 2000; ++key) table[std::to_string(key * 7919) + " items"].resize(9);
}

KEEP void exceptions() {
  for (int turn = 0; turn < 200; ++turn) {
    try {
      throw std::runtime_error{"thrown"};
    } catch (const std::exception& error) {
      sink = std::strlen(error.what()) > 0;
    }
  }
}

KEEP void all(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    recurse(round % 40);
    realigned(64 + sink % 64);
    interrupted();
    read_clock();
    in_kernel();
    measure();
    containers();
    exceptions();
  }
}

}  // namespace work

int main(int argc, char** argv) {
  const int rounds = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 100;
  std::signal(SIGUSR1, work::handler);
  std::thread other{work::all, rounds};
  work::all(rounds);
  other.join();
}
