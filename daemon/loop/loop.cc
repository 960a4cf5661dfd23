#include "daemon/loop/loop.h"

// clang-format off
#include <utility>  // Boost 1.74 uses std::exchange without including this.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
// clang-format on

namespace itrace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

struct Loop::Impl {
  asio::io_context context{1};
};

Loop::Loop() : impl_(std::make_unique<Impl>()) {}

Loop::~Loop() = default;

void Loop::run() {
  const auto work = asio::make_work_guard(impl_->context);
  impl_->context.restart();
  impl_->context.run();
}

void Loop::stop() { impl_->context.stop(); }

void Loop::post(Task task) { asio::post(impl_->context, std::move(task)); }

struct Timer::Impl {
  explicit Impl(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  Task task;
  std::uint64_t generation = 0;  // Asio cannot cancel a handler that is already queued.
};

Timer::Timer(Loop& loop) : impl_(std::make_shared<Impl>(loop.impl_->context)) {}

Timer::~Timer() = default;

void Timer::start(Duration delay, Task task) {
  impl_->task = std::move(task);
  impl_->timer.expires_after(delay);
  impl_->timer.async_wait(
      [weak = std::weak_ptr{impl_}, generation = ++impl_->generation](const ErrorCode&) {
        const auto impl = weak.lock();
        if (impl && impl->generation == generation) std::exchange(impl->task, nullptr)();
      });
}

void Timer::cancel() {
  ++impl_->generation;
  impl_->task = nullptr;
  impl_->timer.cancel();
}

bool Timer::pending() const { return impl_->task != nullptr; }

struct FdWatch::Impl : std::enable_shared_from_this<Impl> {
  Impl(asio::io_context& context, int fd) : descriptor(context, fd) {}

  void wait_readable() {
    descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                          [weak = weak_from_this()](const ErrorCode& error) {
                            const auto impl = weak.lock();
                            if (!impl || error) return;
                            impl->readable();
                            if (impl->descriptor.is_open()) impl->wait_readable();
                          });
  }

  asio::posix::stream_descriptor descriptor;
  Task readable;
};

FdWatch::FdWatch(Loop& loop, int fd) : impl_(std::make_shared<Impl>(loop.impl_->context, fd)) {}

FdWatch::~FdWatch() { impl_->descriptor.release(); }

void FdWatch::on_readable(Task task) {
  impl_->readable = std::move(task);
  impl_->wait_readable();
}

void FdWatch::once_writable(Task task) {
  impl_->descriptor.async_wait(
      asio::posix::descriptor_base::wait_write,
      [weak = std::weak_ptr{impl_}, task = std::move(task)](const ErrorCode& error) {
        if (!error && !weak.expired()) task();
      });
}

}  // namespace itrace
