#include "daemon/api/service/unsaved.h"

namespace itrace::api {
namespace {

constexpr std::size_t kMaxWaiting = 64;

}  // namespace

void Unsaved::add(const std::string& id) {
  const std::lock_guard lock{mutex_};
  waiting_.try_emplace(id);
}

void Unsaved::remove(const std::string& id) {
  std::unique_lock lock{mutex_};
  const auto entry = waiting_.extract(id);
  lock.unlock();
  if (!entry) return;
  for (const Task& task : entry.mapped()) task();
}

void Unsaved::after(const std::string& id, Task task) {
  std::unique_lock lock{mutex_};
  const auto entry = waiting_.find(id);
  if (entry != waiting_.end() && entry->second.size() < kMaxWaiting)
    return entry->second.push_back(std::move(task));
  lock.unlock();
  task();
}

}  // namespace itrace::api
