// Leaves recursive functions in the hardest ways, built with full optimisation. Each call of
// checkpoint() prints its true depth below main, as the C++ runtime's own unwinder counts it.
// The first line is the pid.
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <cstdio>

#define VISIBLE extern "C" __attribute__((noipa))

namespace {

int main_depth = 0;
volatile int sink = 0;
std::jmp_buf jump_target;
std::array<ucontext_t, 3> contexts;

_Unwind_Reason_Code count_frame(_Unwind_Context* /*frame*/, void* count) {
  ++*static_cast<int*>(count);
  return _URC_NO_REASON;
}

}  // namespace

VISIBLE void checkpoint() {
  int depth = 0;
  _Unwind_Backtrace(count_frame, &depth);
  if (main_depth == 0) main_depth = depth;
  std::printf("%d\n", depth - main_depth);
}

struct Cleanup {
  ~Cleanup() { checkpoint(); }
};

// Caught by the same function, several levels up.
VISIBLE void catch_in_recursion(int level) {
  if (level == 0) throw level;
  if (level == 4) {
    try {
      catch_in_recursion(level - 1);
    } catch (int) {
      checkpoint();
    }
  } else {
    catch_in_recursion(level - 1);
  }
  checkpoint();
  sink = level;
}

VISIBLE void clean_up_in_recursion(int level) {
  const Cleanup cleanup;
  if (level == 0) throw level;
  clean_up_in_recursion(level - 1);
}

VISIBLE void rethrow(int level) {
  try {
    level == 0 ? clean_up_in_recursion(2) : rethrow(level - 1);
  } catch (int) {
    checkpoint();
    if (level < 2) throw;
  }
}

VISIBLE void jump_in_recursion(int level) {
  if (level == 0) std::longjmp(jump_target, 1);
  if (level != 3 || setjmp(jump_target) == 0) jump_in_recursion(level - 1);
  checkpoint();
  sink = level;
}

VISIBLE void odd(int count);
VISIBLE void even(int count) {
  checkpoint();
  if (count > 0) odd(count - 1);
}
VISIBLE void odd(int count) { even(count - 1); }

VISIBLE void inner_handler(int /*signal*/) { sink = 1; }
VISIBLE void outer_handler(int /*signal*/) { std::raise(SIGUSR2); }

VISIBLE void yield_to(unsigned from, unsigned to) {
  swapcontext(&contexts[from], &contexts[to]);
  sink = 2;
}

// Control goes round: main, one fiber, the other, main. All switch at the same instruction.
VISIBLE void first_fiber() {
  for (;;) yield_to(1, 2);
}
VISIBLE void second_fiber() {
  for (;;) yield_to(2, 0);
}

VISIBLE void run_fibers() {
  static std::array<std::array<char, 65536>, 3> stacks;
  for (const unsigned i : {1U, 2U}) {
    getcontext(&contexts[i]);
    contexts[i].uc_stack = {stacks[i].data(), 0, stacks[i].size()};
    makecontext(&contexts[i], i == 1 ? first_fiber : second_fiber, 0);
  }
  for (int i = 0; i < 3; i++) {
    yield_to(0, 1);
    checkpoint();
  }
  sink = 3;
}

int main() {
  std::printf("%d\n", getpid());
  checkpoint();
  catch_in_recursion(6);
  rethrow(3);
  jump_in_recursion(5);
  even(4);
  std::signal(SIGUSR1, outer_handler);
  std::signal(SIGUSR2, inner_handler);
  std::raise(SIGUSR1);
  checkpoint();
  run_fibers();
  checkpoint();
  return 0;
}
