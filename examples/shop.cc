// The program that scripts/demo crashes: a shop that prices orders, with an audit thread beside it.
//
// The bug is of the kind that a core dump cannot explain. Charging a card takes long enough for
// housekeeping to run, which expires the session that the checkout still uses. By the time of the
// crash the function that cleared the pointer has returned, and the stack shows only its victim.

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

// Keeps a function visible as a call, as it would be in a program of many files.
#define SEPARATE __attribute__((noinline))

namespace shop {

struct Customer {
  std::string name;
  long spent_cents = 0;
};

struct Session {
  std::unique_ptr<Customer> customer;
  int last_order = 0;
};

class Sessions {
 public:
  SEPARATE Session& open(int order) {
    Session& session = sessions_[static_cast<std::size_t>(order) % sessions_.size()];
    if (!session.customer) {
      session.customer = std::make_unique<Customer>(Customer{"customer " + std::to_string(order)});
    }
    return session;
  }

  SEPARATE void expire_idle(int order) {
    for (Session& session : sessions_) {
      if (order - session.last_order >= kIdleOrders) session.customer.reset();
    }
  }

 private:
  static constexpr int kIdleOrders = 8;
  std::vector<Session> sessions_{kIdleOrders};
};

SEPARATE std::vector<long> load_prices(int order) {
  std::minstd_rand prices(static_cast<unsigned>(order));
  std::vector<long> cents(20000);
  for (long& price : cents) price = static_cast<long>(prices() % 10000);
  return cents;
}

SEPARATE long best_offer(std::vector<long>& cents) {
  std::sort(cents.begin(), cents.end());
  return cents[cents.size() / 10];
}

SEPARATE void charge_card(Sessions& sessions, int order) {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (order % 250 == 0) sessions.expire_idle(order);
}

SEPARATE long add_to_account(Session& session, long cents) {
  return session.customer->spent_cents += cents;
}

SEPARATE void check_out(Sessions& sessions, int order) {
  Session& session = sessions.open(order);
  std::vector<long> prices = load_prices(order);
  const long cents = best_offer(prices);
  charge_card(sessions, order);
  const long total = add_to_account(session, cents);
  session.last_order = order;
  if (order % 100 == 0) std::printf("order %d: %ld cents so far\n", order, total);
}

SEPARATE void audit() {
  pthread_setname_np(pthread_self(), "audit");
  for (int round = 1;; ++round) {
    std::vector<long> prices = load_prices(round);
    if (best_offer(prices) < 0) std::puts("audit: negative price");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace shop

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::thread(shop::audit).detach();
  shop::Sessions sessions;
  for (int order = 1; order <= 1000; ++order) shop::check_out(sessions, order);
  return 0;
}
