// Snapshots whose ids a client has been told before they were in the store. Any thread.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/loop/loop.h"

namespace itrace::api {

class Unsaved {
 public:
  void add(const std::string& id);
  // It has been saved, or has failed.
  void remove(const std::string& id);
  // Runs `task` after that. It does so at once for any other id, or if 64 tasks wait for this one.
  void after(const std::string& id, Task task);

 private:
  std::mutex mutex_;
  std::map<std::string, std::vector<Task>> waiting_;
};

}  // namespace itrace::api
