// Any user chooses the programs whose files end up in a snapshot, and parsers have bugs. So root
// reads them as nobody, and leaves its rights with a small process that does only what it was told
// beforehand.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace itrace::ctl {

class Deputy {
 public:
  // The argument comes from the process that is not trusted. The result may hold no descriptor.
  using Task = std::function<Result<UniqueFd>(const std::string& argument)>;

  struct Orders {
    // Besides any program or library, open_regular_file() still opens these, and what lies in this.
    std::set<std::string> files;
    std::string folder;
    std::vector<Task> tasks;
    // Runs last, with the rights, however this process ends.
    std::function<void()> clean_up;
    // Root becomes a user of its own, since nobody's other processes could reach its files and
    // children.
    bool as_stranger = false;
  };

  // Root becomes nobody here. Anybody else stays as they are, and carries out the orders in person.
  static Result<std::unique_ptr<Deputy>> appoint(Orders orders);

  Deputy(const Deputy&) = delete;
  Deputy& operator=(const Deputy&) = delete;
  ~Deputy();

  // `task` counts Orders::tasks. Safe on any thread.
  Result<UniqueFd> run(std::size_t task, const std::string& argument = {});

 private:
  explicit Deputy(Orders orders) : orders_(std::move(orders)) {}
  [[noreturn]] void serve(int socket);

  Orders orders_;
  pid_t pid_ = -1;
  UniqueFd socket_;
  UniqueFd debuginfod_cache_;
  std::mutex mutex_;
};

}  // namespace itrace::ctl
