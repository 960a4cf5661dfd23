// The daemon's side of one itraced-analyst or itraced-courier: starting it, serving it files, and
// giving up on it.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace google::protobuf {
class MessageLite;
}

namespace itrace {

// For one long-lived thread, since the kernel kills the child when that thread ends.
class Helper {
 public:
  using Files = std::function<Result<UniqueFd>(const std::string& name)>;
  using Question = google::protobuf::MessageLite;

  struct Terms {
    const char* program;
    // For one question. A wait for a CPU does not count, so a busy machine blames no file.
    Duration longest_standstill;
    Duration most_cpu_time;
  };
  static constexpr Terms kAnalyst{"itraced-analyst", std::chrono::seconds{5},
                                  std::chrono::seconds{30}};
  static constexpr Terms kCourier{"itraced-courier", std::chrono::minutes{1},
                                  std::chrono::minutes{30}};

  explicit Helper(const Terms& terms) : terms_(terms) {}
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { dismiss(); }

  // Starts a child if there is none. EBADMSG if it can never do what is asked. It is gone after any
  // other failure: EAGAIN if it cannot now, EPIPE if it died or hung, and ECANCELED after cancel().
  Result<std::string> ask(const Question& question, const Files& files);
  // The same, with the answer left unread in a memory file.
  Result<UniqueFd> ask_for_file(const Question& question, const Files& files);
  // What it had turned to last. Empty if nothing.
  const std::string& subject() const { return subject_; }
  // Ends the child, with all that it holds and has started.
  void dismiss();
  // Any thread.
  void cancel() { cancelled_ = true; }

 private:
  Result<> start();
  Result<> converse(int question, const Files& files);

  const Terms terms_;
  int pid_ = 0;
  UniqueFd socket_;
  std::string subject_;
  std::atomic<bool> cancelled_ = false;
};

// The files below a folder that stays open.
Helper::Files files_in(int folder);

}  // namespace itrace
