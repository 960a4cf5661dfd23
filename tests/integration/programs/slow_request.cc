// One request overruns its deadline, because another thread holds the lock that it needs.
#include <atomic>
#include <chrono>
#include <itrace.hpp>
#include <mutex>
#include <thread>

#include "burn.h"

using namespace std::chrono_literals;

std::mutex cache_lock;
std::atomic<bool> rebuilding;

KEEP void rebuild_cache() {
  pthread_setname_np(pthread_self(), "cache");
  const std::lock_guard<std::mutex> lock{cache_lock};
  rebuilding = true;
  burn(200);
}

KEEP void warm_up() { burn(30); }
KEEP void parse_request() { burn(15); }
KEEP void render_reply() { burn(25); }

KEEP void look_up() {
  const std::lock_guard<std::mutex> lock{cache_lock};
  sink = 0;
}

KEEP void handle_request() {
  const itrace::DeadlineScope scope{20ms, "slow request"};
  parse_request();
  look_up();
  render_reply();
}

int main() {
  warm_up();
  std::thread cache{rebuild_cache};
  while (!rebuilding) std::this_thread::sleep_for(1ms);
  handle_request();
  cache.join();
  std::this_thread::sleep_for(200ms);
}
