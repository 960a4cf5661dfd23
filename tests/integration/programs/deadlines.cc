// Three guarded scopes, of which one overruns and is not dismissed.
#include <unistd.h>

#include <itrace.hpp>

int main() {
  {
    const itrace::DeadlineScope scope(std::chrono::hours(1), "on time");
    usleep(1000);
  }
  {
    itrace::DeadlineScope scope(std::chrono::milliseconds(1), "dismissed");
    usleep(20000);
    scope.dismiss();
  }
  const itrace::DeadlineScope scope(std::chrono::milliseconds(1), "late");
  usleep(20000);
  return 0;
}
