#include "daemon/api/service/watchers.h"

#include <fmt/core.h>

#include <deque>

#include "itrace/v1/recorder.pb.h"

namespace itrace::api {

class Watchers::Watcher final : public Stream<v1::Event> {
 public:
  explicit Watcher(Quota::Slot slot) : slot_(std::move(slot)) {}

  void next(Reply<std::optional<v1::Event>> reply) override {
    std::unique_lock lock{mutex_};
    if (queue_.empty()) {
      waiting_ = std::move(reply);
      return;
    }
    v1::Event event;
    if (dropped_ > 0) {
      *event.mutable_time() = queue_.front()->time();
      event.set_kind("events_dropped");
      event.set_message(fmt::format("{} events were dropped, since this watcher fell behind",
                                    std::exchange(dropped_, 0)));
    } else {
      event = *queue_.front();
      queue_.pop_front();
    }
    lock.unlock();
    reply(std::move(event));
  }

  void push(const std::shared_ptr<const v1::Event>& event) {
    std::unique_lock lock{mutex_};
    if (const auto reply = std::exchange(waiting_, nullptr)) {
      lock.unlock();
      reply(*event);
      return;
    }
    queue_.push_back(event);
    if (queue_.size() > kMaxQueuedEvents) {
      queue_.pop_front();
      ++dropped_;
    }
  }

 private:
  Quota::Slot slot_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<const v1::Event>> queue_;
  std::uint64_t dropped_ = 0;
  Reply<std::optional<v1::Event>> waiting_;
};

StreamResult<v1::Event> Watchers::add(const std::string& identity) {
  ITRACE_TRY(slot, quota_.take(identity));
  auto watcher = std::make_shared<Watcher>(std::move(slot));
  const std::lock_guard lock{mutex_};
  std::erase_if(watchers_, [](const auto& weak) { return weak.expired(); });
  watchers_.push_back(watcher);
  return watcher;
}

void Watchers::publish(const v1::Event& event) {
  std::unique_lock lock{mutex_};
  const auto watchers = watchers_;
  lock.unlock();
  std::shared_ptr<const v1::Event> shared;
  for (const auto& weak : watchers) {
    const auto watcher = weak.lock();
    if (!watcher) continue;
    if (!shared) shared = std::make_shared<const v1::Event>(event);
    watcher->push(shared);
  }
}

}  // namespace itrace::api
