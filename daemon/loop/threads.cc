#include "daemon/loop/threads.h"

#include <pthread.h>

namespace itrace {

bool set_up_thread(std::thread& thread, const char* name, Urgency urgency) {
  ::pthread_setname_np(thread.native_handle(), name);
  const sched_param lowest{.sched_priority = 1};
  return urgency == Urgency::kOrdinary ||
         ::pthread_setschedparam(thread.native_handle(), SCHED_FIFO, &lowest) == 0;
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
