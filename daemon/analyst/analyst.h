// The daemon's side of one itraced-analyst: starting it, serving it files, and giving up on it.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "lib/base/fd.h"

namespace itrace {

namespace state {
class Question;
}

// For one long-lived thread, since the kernel kills the child when that thread ends.
class Analyst {
 public:
  using Files = std::function<Result<UniqueFd>(const std::string& name)>;

  Analyst() = default;
  Analyst(const Analyst&) = delete;
  Analyst& operator=(const Analyst&) = delete;
  ~Analyst() { dismiss(); }

  // Starts a child if there is none. EBADMSG if it cannot read the snapshot. It is gone after any
  // other failure: EPIPE if it died or hung, and ECANCELED after cancel().
  Result<std::string> ask(const state::Question& question, const Files& files);
  // The program that it had turned to last. Empty if none.
  const std::string& subject() const { return subject_; }
  // Ends the child, with all that it holds.
  void dismiss();
  // Any thread.
  void cancel() { cancelled_ = true; }

 private:
  Result<> start();
  Result<> converse(int question, const Files& files);

  int pid_ = 0;
  UniqueFd socket_;
  std::string subject_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace itrace
