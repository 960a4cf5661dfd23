// Spreads numbered jobs over threads, and hands back their results in order.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace itrace::decode {

// Workers run at most a few jobs each ahead of the reader. The reader is worker 0, and works
// whenever it would otherwise wait, so `workers` cores are kept busy and no more.
template <typename Value>
class InOrder {
 public:
  using Work = std::function<Value(unsigned worker, std::size_t job)>;

  InOrder(std::size_t jobs, unsigned workers, Work work)
      : work_(std::move(work)), jobs_(jobs), results_(std::size_t{workers} * kLead) {
    for (unsigned worker = 1; worker < workers; ++worker) {
      threads_.emplace_back([this, worker] {
        std::unique_lock lock{mutex_};
        while (started_ < jobs_) {
          if (!run_one(worker, lock)) has_room_.wait(lock);
        }
      });
    }
  }
  InOrder(const InOrder&) = delete;
  InOrder& operator=(const InOrder&) = delete;

  ~InOrder() {
    {
      const std::lock_guard lock{mutex_};
      jobs_ = 0;
    }
    has_room_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  // Call it once for each job at most.
  Value next() {
    std::unique_lock lock{mutex_};
    std::optional<Value>& slot = results_[read_ % results_.size()];
    while (!slot) {
      if (!run_one(0, lock)) has_result_.wait(lock);
    }
    ++read_;
    has_room_.notify_one();
    return *std::exchange(slot, std::nullopt);
  }

 private:
  static constexpr std::size_t kLead = 6;

  bool run_one(unsigned worker, std::unique_lock<std::mutex>& lock) {
    if (started_ >= jobs_ || started_ - read_ == results_.size()) return false;
    const std::size_t job = started_++;
    lock.unlock();
    Value value = work_(worker, job);
    lock.lock();
    results_[job % results_.size()] = std::move(value);
    has_result_.notify_one();
    return true;
  }

  Work work_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_result_;
  std::size_t jobs_;
  std::size_t started_ = 0;
  std::size_t read_ = 0;
  std::vector<std::optional<Value>> results_;
  std::vector<std::thread> threads_;
};

}  // namespace itrace::decode
