// Does the things that break a naive pairing of calls with returns. After each stage, main calls
// after_STAGE(): a decoder that kept the stack right shows all of those at one depth.
// Prints its pid. Needs libplugin.so in its own folder.
#include <dlfcn.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#define VISIBLE extern "C" __attribute__((noipa))

namespace {

volatile std::sig_atomic_t signals_seen = 0;
std::jmp_buf jump_target;
sigjmp_buf fault_target;
ucontext_t main_context;
ucontext_t fiber_context;

}  // namespace

VISIBLE int leaf(int value) { return value + 1; }

namespace gauntlet {

struct Guard {
  __attribute__((noipa)) ~Guard() { leaf(0); }
};

__attribute__((noipa)) void throw_from(int depth) {
  const Guard guard;
  if (depth == 0) throw std::runtime_error("thrown");
  throw_from(depth - 1);
}

}  // namespace gauntlet

VISIBLE void stage_exception() {
  try {
    gauntlet::throw_from(3);
  } catch (const std::runtime_error&) {
    leaf(0);
  }
}

VISIBLE void jump_from(int depth) {
  if (depth == 0) std::longjmp(jump_target, 1);
  if (depth > 0) jump_from(depth - 1);
  leaf(depth);
}

VISIBLE void stage_longjmp() {
  if (setjmp(jump_target) == 0) jump_from(3);
  leaf(0);
}

VISIBLE void on_signal(int /*signal*/) { signals_seen = leaf(signals_seen); }

// One signal that arrives in a system call, then one that interrupts user code.
VISIBLE void stage_signal() {
  std::signal(SIGUSR1, on_signal);
  std::raise(SIGUSR1);
  std::signal(SIGALRM, on_signal);
  const itimerval once{{0, 0}, {0, 20000}};
  setitimer(ITIMER_REAL, &once, nullptr);
  while (signals_seen < 2) leaf(0);
}

VISIBLE void on_fault(int /*signal*/) { siglongjmp(fault_target, 1); }

VISIBLE int read_from(const volatile int* address) { return *address; }

VISIBLE void stage_fault() {
  std::signal(SIGSEGV, on_fault);
  if (sigsetjmp(fault_target, 1) == 0) read_from(nullptr);
  std::signal(SIGSEGV, SIG_DFL);
}

VISIBLE void stage_dlopen() {
  void* plugin = dlopen("libplugin.so", RTLD_LAZY);
  if (plugin == nullptr) std::abort();
  reinterpret_cast<int (*)(int)>(dlsym(plugin, "plugin_entry"))(7);
  dlclose(plugin);
}

VISIBLE void thread_main() {
  for (int i = 0; i < 100; i++) {
    leaf(i);
    if (i % 20 == 0) std::this_thread::yield();
  }
}

VISIBLE void stage_threads() {
  std::array<std::thread, 3> threads;
  for (auto& thread : threads) thread = std::thread(thread_main);
  for (auto& thread : threads) thread.join();
}

VISIBLE void fiber_main() {
  for (int i = 0; i < 2; i++) {
    leaf(i);
    swapcontext(&fiber_context, &main_context);
  }
}

VISIBLE void stage_swapcontext() {
  static std::array<char, 65536> stack;
  getcontext(&fiber_context);
  fiber_context.uc_stack = {stack.data(), 0, stack.size()};
  fiber_context.uc_link = &main_context;
  makecontext(&fiber_context, fiber_main, 0);
  for (int i = 0; i < 3; i++) swapcontext(&main_context, &fiber_context);
}

VISIBLE __attribute__((optimize("O2", "optimize-sibling-calls"))) int tail_caller(int value) {
  return leaf(value + 1);
}

VISIBLE void stage_tail_call() { tail_caller(1); }

VISIBLE void child_main() { _exit(leaf(-1)); }

VISIBLE void stage_fork() {
  const pid_t child = fork();
  if (child == 0) child_main();
  waitpid(child, nullptr, 0);
}

#define STAGES(X) \
  X(exception)    \
  X(longjmp) X(signal) X(fault) X(dlopen) X(threads) X(swapcontext) X(tail_call) X(fork)
#define DEFINE_AFTER(stage) \
  VISIBLE void after_##stage() {}
#define RUN(stage) \
  stage_##stage(); \
  after_##stage();

STAGES(DEFINE_AFTER)

int main() {
  STAGES(RUN)
  std::printf("%d\n", getpid());
  return 0;
}
