// stalls HOW: has its threads hold each other up, says "ready" when there is something to see, and
// ends when its input does.
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#define APART __attribute__((noinline))

using namespace std::chrono_literals;

std::mutex first;
std::mutex second;
std::condition_variable changed;
std::array<int, 2> ends;
volatile int sink;

APART void slow_backend() {
  ::usleep(600'000);
  sink = 1;
}

APART void crunch() {
  for (const std::clock_t end = std::clock() + CLOCKS_PER_SEC / 2; std::clock() < end;) {
    for (int step = 0; step < 100'000; ++step) sink = sink + 1;
  }
}

APART void refresh() {
  const std::lock_guard hold{first};
  slow_backend();
}

APART void look_up() {
  const std::lock_guard hold{first};
  sink = 2;
}

APART void take_both(std::mutex& one, std::mutex& other) {
  const std::lock_guard outer{one};
  ::usleep(100'000);
  const std::lock_guard inner{other};
  sink = 3;
}

APART void await_result() {
  std::unique_lock lock{second};
  changed.wait(lock, [] { return sink == -1; });
}

APART void await_reply() {
  char byte = 0;
  sink = static_cast<int>(::read(ends[0], &byte, 1));
}

APART void reply() { sink = static_cast<int>(::write(ends[1], "r", 1)); }

APART void lock_file(const char* path) {
  sink = ::flock(::open(path, O_CREAT | O_RDWR, 0600), LOCK_EX);
}

APART void idle() {
  while (true) ::usleep(2000);
}

void meet() {
  std::puts("ready");
  std::fflush(stdout);
  std::getchar();
}

std::thread start(const char* name, const std::function<void()>& work) {
  return std::thread{[=] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  }};
}

void request(const std::function<void()>& wait, const std::function<void()>& other) {
  std::thread holder = start("holder", other);
  ::usleep(50'000);
  start("request", wait).join();
  holder.join();
}

void connect_ends() {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const general = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = ::socket(AF_INET, SOCK_STREAM, 0);
  ends[0] = ::socket(AF_INET, SOCK_STREAM, 0);
  sink = ::bind(listener, general, size) | ::listen(listener, 1) |
         ::getsockname(listener, general, &size);
  sink = ::connect(ends[0], general, size);
  ends[1] = ::accept(listener, nullptr, nullptr);
}

void through_a_child() {
  if (::fork() == 0) {
    ::prctl(PR_SET_NAME, "holder");
    crunch();
    reply();
    ::_exit(0);
  }
  start("request", await_reply).join();
}

void deadlock(const std::function<void()>& one, const std::function<void()>& other) {
  start("one", one).detach();
  start("other", other).detach();
  ::usleep(400'000);
}

void lock_files(const char* one, const char* other) {
  lock_file(one);
  ::usleep(200'000);
  lock_file(other);
}

void lock_files_in_a_child(const char* one, const char* other) {
  if (::fork() != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  lock_files(one, other);
  ::_exit(0);
}

int main(int /*argc*/, char** argv) {
  const std::map<std::string, std::function<void()>> ways{
      {"mutex", [] { request(look_up, refresh); }},
      {"one-address",
       [] {
         for (int count = 0; count < 20; ++count) {
           const timespec nap{0, 1'000'000L * (20 + count)};
           ::syscall(SYS_nanosleep, &nap, nullptr);
         }
         char byte = 0;
         ::syscall(SYS_write, STDOUT_FILENO, "ready\n", 6);
         ::syscall(SYS_read, STDIN_FILENO, &byte, 1);
       }},
      {"secret",
       [] {
         ::prctl(PR_SET_DUMPABLE, 0);
         request(look_up, refresh);
       }},
      {"pool",
       [] {
         for (int count = 0; count < 100; ++count) start("idler", idle).detach();
         ::sleep(2);
         request(look_up, refresh);
         ::sleep(2);
       }},
      {"condition",
       [] {
         request(await_result, [] {
           crunch();
           const std::lock_guard hold{second};
           sink = -1;
           changed.notify_one();
         });
       }},
      {"chain",
       [] {
         sink = ::pipe(ends.data());
         std::thread backend = start("backend", [] {
           slow_backend();
           reply();
         });
         request(look_up, [] {
           const std::lock_guard hold{first};
           await_reply();
         });
         backend.join();
       }},
      {"pipe",
       [] {
         sink = ::pipe(ends.data());
         through_a_child();
       }},
      {"unix",
       [] {
         ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
         through_a_child();
       }},
      {"tcp",
       [] {
         connect_ends();
         through_a_child();
       }},
      {"deadlock",
       [] { deadlock([] { take_both(first, second); }, [] { take_both(second, first); }); }},
      {"no-deadlock",
       [] {
         deadlock(
             [] {
               const std::lock_guard hold{first};
               ::pause();
             },
             [] {
               ::usleep(100'000);
               look_up();
             });
       }},
      {"queue",
       [] {
         first.lock();
         for (const char* name : {"early", "behind", "late"}) {
           start(name, look_up).detach();
           meet();
         }
       }},
      {"release",
       [] {
         first.lock();
         std::thread waiter = start("request", look_up);
         ::usleep(400'000);
         meet();
         first.unlock();
         waiter.join();
       }},
      {"self", [] { deadlock([] { take_both(first, first); }, ::pause); }},
      {"files",
       [] {
         lock_files_in_a_child("a", "b");
         lock_files_in_a_child("b", "a");
         ::usleep(600'000);
       }},
  };
  ways.at(argv[1])();
  meet();
  ::_exit(0);
}
