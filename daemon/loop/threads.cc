#include "daemon/loop/threads.h"

#include <pthread.h>

#include <utility>

namespace itrace {
namespace {

// Of two real-time threads that wake on one CPU, the kernel moves the second to another.
enum Priority { kNotRealTime, kLowest, kStaysOnItsCpu };

bool set_priority(pthread_t thread, Priority priority) {
  const sched_param wanted{.sched_priority = priority};
  const int policy = priority == kNotRealTime ? SCHED_OTHER : SCHED_FIFO;
  return ::pthread_setschedparam(thread, policy, &wanted) == 0;
}

}  // namespace

bool set_up_thread(std::thread& thread, const char* name, Urgency urgency) {
  ::pthread_setname_np(thread.native_handle(), name);
  return urgency == Urgency::kOrdinary || set_priority(thread.native_handle(), kLowest);
}

void be_real_time_on(std::size_t cpu) {
  constexpr int kMostMoves = 3;
  set_priority(::pthread_self(), kStaysOnItsCpu);
  cpu_set_t allowed{};
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || !CPU_ISSET(cpu, &allowed)) return;
  cpu_set_t home{};
  CPU_SET(cpu, &home);
  for (int moves = 0; moves < kMostMoves && std::cmp_not_equal(::sched_getcpu(), cpu); ++moves) {
    // The kernel keeps a share of each CPU for ordinary threads, and none for lowly real-time ones.
    set_priority(::pthread_self(), kNotRealTime);
    ::sched_setaffinity(0, sizeof home, &home);
    ::sched_setaffinity(0, sizeof allowed, &allowed);
    set_priority(::pthread_self(), kStaysOnItsCpu);
  }
}

void LoopThread::start(const char* name, Urgency urgency) {
  thread_ = std::thread{[this] { loop_.run(); }};
  set_up_thread(thread_, name, urgency);
}

void LoopThread::stop() {
  if (!thread_.joinable()) return;
  loop_.post([this] { loop_.stop(); });
  thread_.join();
}

Crew::~Crew() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  offered_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Crew::grow(std::size_t helpers) {
  while (helpers_.size() < helpers)
    set_up_thread(helpers_.emplace_back([this] { help(); }), name_, urgency_);
}

void Crew::share(std::size_t count, const std::function<void(std::size_t)>& step) {
  if (count == 0) return;
  Batch batch{step, count};
  std::unique_lock lock{mutex_};
  open_.push_back(&batch);
  if (count > 1) offered_.notify_all();
  while (batch.started < count) take_step(batch, lock);
  finished_.wait(lock, [&] { return batch.ended == count; });
}

void Crew::help() {
  std::unique_lock lock{mutex_};
  while (true) {
    offered_.wait(lock, [this] { return stopping_ || !open_.empty(); });
    if (stopping_) return;
    take_step(*open_.front(), lock);
  }
}

void Crew::take_step(Batch& batch, std::unique_lock<std::mutex>& lock) {
  const std::size_t number = batch.started++;
  if (batch.started == batch.count) open_.remove(&batch);
  lock.unlock();
  batch.step(number);
  lock.lock();
  if (++batch.ended == batch.count) finished_.notify_all();
}

}  // namespace itrace
