// Usage: deaths HOW [ARGUMENT]. Each HOW is a way to die whose reason is not plain from the stack.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cassert>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#define SEPARATE extern "C" __attribute__((noinline, noipa))

namespace {

constexpr std::size_t kPage = 4096;
int* volatile nowhere;
volatile int sink;
sigjmp_buf recovery;
const char* argument;

struct Refusal : std::exception {
  const char* what() const noexcept override { return reason; }
  const char* reason = "no such account";
};

char* pages(int protection, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1,
            std::size_t count = 1) {
  return static_cast<char*>(mmap(nullptr, count * kPage, protection, flags, fd, 0));
}

// The words are spelled out only in that memory.
char* spell(char* place, const char* shifted) {
  for (std::size_t i = 0; shifted[i] != 0; ++i) place[i] = static_cast<char>(shifted[i] + 1);
  return place;
}

void handle(void (*handler)(int), int flags = 0) {
  const stack_t alternate{pages(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 16), 0,
                          16 * kPage};
  sigaltstack(&alternate, nullptr);
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(SIGSEGV, &action, nullptr);
}

}  // namespace

SEPARATE void fault() { *nowhere = 1; }
SEPARATE void touch(volatile char* place) { *place = 1; }
SEPARATE void hold(const char* /*plain*/, const char* /*hidden*/, const char* /*variable*/) {
  *nowhere = 1;
}

SEPARATE void call(void (*function)()) {
  function();
  sink = 1;
}

SEPARATE int descend(int depth) {  // NOLINT(misc-no-recursion)
  std::array<volatile char, 1000> buffer{};
  return depth < 0 ? 0 : descend(depth + 1) + buffer[0];
}

SEPARATE void smash(std::uintptr_t value) {
  static_cast<volatile std::uintptr_t*>(__builtin_frame_address(0))[1] = value;
}

// Far below where an earlier signal's frame was, and without writing over that.
SEPARATE void below_a_buffer(void (*function)()) {
  std::array<volatile unsigned char, 20000> buffer;
  buffer[0] = 1;
  function();
  sink = buffer[0];
}

SEPARATE void sleep_for_ever() {
  for (;;) pause();
}

SEPARATE void parse_order() { throw std::out_of_range("order 7 is missing"); }

namespace {

void pass_on(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

void recover_from_fault(int flags) {
  handle([](int /*number*/) { siglongjmp(recovery, 1); }, flags);
  if (sigsetjmp(recovery, 1) == 0) fault();
}

void forbid_getpriority() {
  std::array<sock_filter, 4> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpriority, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{rules.size(), rules.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  syscall(SYS_getpriority, 0, 0);
}

void (*load_and_unload())() {
  void* plugin = dlopen(argument, RTLD_NOW);
  auto* function = reinterpret_cast<void (*)()>(dlsym(plugin, "fault"));
  usleep(100000);
  dlclose(plugin);
  return function;
}

// Puts other memory where the plugin's code is: a copy, or else code that it has made.
void replace_code(bool with_copy) {
  auto* function = static_cast<char*>(dlsym(dlopen(argument, RTLD_NOW), "fault"));
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(function) % kPage;
  const std::string copy{function - offset, kPage};
  if (mmap(function - offset, kPage, PROT_READ | PROT_WRITE | PROT_EXEC,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    return;
  copy.copy(function - offset, kPage);
  if (!with_copy)
    std::string_view{"\x53\x53\xc6\x04\x25\0\0\0\0\x01\x5b\x5b\xc3", 13}.copy(function, 13);
  call(reinterpret_cast<void (*)()>(function));
}

// The plugin is on the third page of its file, and its function at the offset that follows.
void call_into_archive(const char* offset) {
  constexpr std::size_t kCount = 4;
  auto* image = static_cast<char*>(mmap(nullptr, kCount * kPage, PROT_READ | PROT_EXEC, MAP_PRIVATE,
                                        open(argument, O_RDONLY), 2 * kPage));
  call(reinterpret_cast<void (*)()>(image + strtol(offset, nullptr, 16)));
}

void keep_secrets() {
  char* hidden = spell(pages(PROT_READ | PROT_WRITE), "ghccdm,vnqcr");
  madvise(hidden, kPage, MADV_DONTDUMP);
  if (*argument != 0) prctl(PR_SET_DUMPABLE, 0);
  hold(spell(pages(PROT_READ | PROT_WRITE), "ok`hm,vnqcr"), hidden, getenv("SECRET"));
}

}  // namespace

int main(int argc, char** argv) {
  argument = argc > 2 ? argv[2] : "";
  const auto fault_with = [](void (*handler)(int), int flags = 0) {
    return [=] {
      handle(handler, flags);
      call(fault);
    };
  };
  const auto aborts = [](int /*number*/) { abort(); };
  const auto exits = [](int /*number*/) { _exit(70); };
  const std::map<std::string, std::function<void()>> ways{
      {"handler-raises", fault_with(pass_on)},
      {"handler-raises-at-once", fault_with(pass_on, SA_NODEFER)},
      {"handler-aborts", fault_with(aborts)},
      {"handler-aborts-on-its-stack", fault_with(aborts, SA_ONSTACK)},
      {"handler-exits", fault_with(exits)},
      {"handler-exits-on-its-stack", fault_with(exits, SA_ONSTACK)},
      {"handler-faults", fault_with([](int /*number*/) { touch(pages(PROT_NONE)); })},
      {"handler-of-a-thread-kills",
       [&] {
         std::thread{fault_with(
                         [](int number) {
                           signal(number, SIG_DFL);
                           kill(getpid(), number);
                           sleep_for_ever();
                         },
                         SA_NODEFER)}
             .join();
       }},
      {"recovers-then-aborts",
       [] {
         recover_from_fault(SA_NODEFER);
         below_a_buffer(abort);
       }},
      {"recovers-on-its-stack-then-aborts",
       [] {
         recover_from_fault(SA_ONSTACK);
         below_a_buffer(abort);
       }},
      {"recovers-then-exits",
       [] {
         recover_from_fault(SA_NODEFER);
         below_a_buffer([] { _exit(1); });
         sink = 1;
       }},
      {"recovers-then-exits-by-a-jump",
       [] {
         recover_from_fault(SA_NODEFER);
         below_a_buffer([] { _exit(1); });
       }},
      {"overflows", [] { descend(0); }},
      {"overflows-with-a-handler",
       [&] {
         handle(aborts, SA_ONSTACK);
         descend(0);
       }},
      {"overflows-in-a-thread",
       [] {
         std::thread{descend, 0}.join();
       }},
      {"guard-page", [] { touch(pages(PROT_NONE)); }},
      {"read-only", [] { touch(pages(PROT_READ)); }},
      {"short-file",
       [] { touch(pages(PROT_WRITE, MAP_SHARED, open(argument, O_RDWR), 4) + 2 * kPage); }},
      {"returns-nowhere",
       [] {
         smash(0x414141414141);
         sink = 1;
       }},
      {"returns-beyond",
       [] {
         smash(0x4141414141414141);
         sink = 1;
       }},
      {"unloaded", [] { call(load_and_unload()); }},
      {"moved-code", [] { replace_code(true); }},
      {"made-code", [] { replace_code(false); }},
      {"archived-code", [&] { call_into_archive(argv[3]); }},
      {"seccomp", forbid_getpriority},
      {"asserts", [] { assert(sink > 1); }},
      {"frees-twice",
       [] {
         void* volatile block = malloc(50);
         free(block);
         free(block);  // NOLINT(clang-analyzer-unix.Malloc)
       }},
      {"throws", [] { call(parse_order); }},
      {"throws-its-own", [] { throw Refusal{}; }},
      {"throws-a-number", [] { throw 7; }},
      {"throws-again",
       [] { std::rethrow_exception(std::make_exception_ptr(std::runtime_error{"late"})); }},
      {"secrets", keep_secrets},
      {"sleepers",
       [] {
         for (int i = 0; i < 40; ++i) std::thread{sleep_for_ever}.detach();
         puts("ready");
         fflush(stdout);
         getchar();
         fault();
       }},
  };
  ways.at(argv[1])();
  return 0;
}
