// One copy of the rings, from which any number of snapshots are written.
#pragma once

#include <memory>
#include "daemon/rings/mentions.h"
#include "itrace/state/state.pb.h"

namespace itrace {

// Immutable, and safe on any thread.
class Capture {
 public:
  // From the parts that `index` describes. `fd` is the memory file that has them, if there is one.
  Capture(state::Capture index, Mapping buffer, UniqueFd fd = {})
      : index_(std::move(index)), fd_(std::move(fd)), buffer_(std::move(buffer)) {}
  // Completes a memory file of `size` bytes, so that adopt() can read it. An index that is not
  // `unfinished` replaces one that is, in one step.
  static Result<> seal(const state::Capture& index, int fd, std::uint64_t size);
  static Result<std::shared_ptr<Capture>> adopt(UniqueFd fd);

  const state::Capture& index() const { return index_; }
  Bytes bytes(const state::Capture::Extent& extent) const;
  // Negative unless it is in a memory file.
  int fd() const { return fd_.get(); }
  // The memory that it occupies.
  std::uint64_t size() const;
  void add_mentions(Mentions& mentions) const;

 private:
  state::Capture index_;
  UniqueFd fd_;
  Mapping buffer_;
};

}  // namespace itrace
