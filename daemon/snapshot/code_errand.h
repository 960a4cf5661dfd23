// Gets the code that one snapshot needs, and keeps it in the store for as long as its input lives.
// Loop thread only.
#pragma once

#include <deque>

#include "daemon/code/fetcher/fetcher.h"
#include "daemon/snapshot/input.h"

namespace itrace {

// The process that fired the trigger is served first, since the room may not do for everybody.
class CodeErrand : public std::enable_shared_from_this<CodeErrand> {
 public:
  // `input` must outlive the errand. It reads whose history that is, and sets its code.
  CodeErrand(Loop& loop, CodeFetcher& fetcher, SnapshotInput& input, Task progressed);

  void start(const Mentions& mentions);
  // Takes the steps that saved code allows, and tells whether all is done.
  bool advance();
  // Gives every other file whatever the table has for it.
  void conclude();

 private:
  using Files = std::vector<ProcessTable::Unsaved>;

  void ask_for_jit_map(const Process& process);
  void secure(const Files& files);
  void secure_from_layer(const ProcessTable::Unsaved& unsaved);
  // Runs `use` on the loop, unless the errand has gone.
  CodeCache::Done expect(std::function<void(const CodeHandle&)> use);

  Loop& loop_;

  CodeFetcher& fetcher_;
  CodeCache& code_;
  SnapshotInput& input_;
  Task progressed_;
  std::deque<Files> rounds_;
  Files being_saved_;  // Of the round in progress.
  int awaited_ = 0;
};

}  // namespace itrace
