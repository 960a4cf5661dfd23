// Works, sleeps, and then fails in the way that its argument names. Two more threads spin and wait.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cassert>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <thread>

#include "burn.h"

namespace shop {

struct Order {
  long id;
  volatile long total;
};

std::atomic<int> ready;

KEEP void load_catalog() { burn(60); }
KEEP void price_items() { burn(40); }

KEEP void index_forever() {
  pthread_setname_np(pthread_self(), "indexer");
  burn(20);
  ++ready;
  for (;;) burn(1000);
}

KEEP void wait_forever() {
  pthread_setname_np(pthread_self(), "waiter\033[2J");
  ++ready;
  for (;;) pause();
}

__attribute__((always_inline)) inline long total_of(const Order* order) {
  return order->total;  // The fault.
}

KEEP long charge(const Order* order) {
  return total_of(order) + 1;  // The inlined call.
}

KEEP long descend(long depth) { return depth < 0 ? 0 : descend(depth + 1) + sink; }

KEEP void checkout(std::string_view how, const Order* order, void (*callback)(), long divisor) {
  if (how == "null") sink = charge(order);
  if (how == "call") callback();
  if (how == "divide") sink = sink / divisor;
  if (how == "overflow") sink = descend(0);
  if (how == "throw") throw std::runtime_error{"no stock"};
  if (how == "kill") kill(getpid(), SIGQUIT);
  assert(how != "assert");
  sink = 0;
}

}  // namespace shop

int main(int argc, char** argv) {
  std::signal(SIGQUIT, SIG_DFL);
  std::thread{shop::index_forever}.detach();
  std::thread{shop::wait_forever}.detach();
  while (shop::ready < 2) usleep(1000);
  shop::load_catalog();
  usleep(150'000);
  shop::price_items();
  shop::checkout(argc > 1 ? argv[1] : "", nullptr, nullptr, 0);
  _exit(0);
}
