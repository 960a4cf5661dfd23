// The memory file in which one daemon leaves its successor what the rings cannot say.
//
// Version 1: a header page, then two ledgers. A ledger has two areas, of which one is current, and
// each holds entries of a 32-bit length and that many bytes. One word in the header gives the
// current area and its length. It is stored last, so a daemon may die at any instruction.
#pragma once

#include <functional>
#include <string>

#include "lib/base/fd.h"
#include "lib/base/mapping.h"

namespace itrace {

class Ledger {
 public:
  using Add = std::function<void(std::string_view entry)>;

  Ledger(int fd, std::uint64_t* commit, std::uint64_t offset, std::uint64_t capacity)
      : fd_(fd), commit_(commit), offset_(offset), capacity_(capacity) {}

  Result<> read(const std::function<void(std::string_view entry)>& visit) const;
  Result<> append(std::string_view entry);
  // Replaces all entries at once with those that `fill` adds. If that fails, the ledger is empty.
  Result<> rewrite(const std::function<void(const Add&)>& fill);

  std::uint64_t size() const { return *commit_ >> 1; }

 private:
  std::uint64_t area() const { return *commit_ & 1; }
  Result<> write(std::uint64_t area, std::uint64_t at, std::string_view bytes) const;
  void commit(std::uint64_t area, std::uint64_t size);

  int fd_;
  std::uint64_t* commit_;
  std::uint64_t offset_;
  std::uint64_t capacity_;
};

class StateFile {
 public:
  static Result<StateFile> create();
  // EPROTO if a later release wrote it in a layout that this one does not know.
  static Result<StateFile> adopt(UniqueFd fd);

  int fd() const { return fd_.get(); }
  // One state.Recorder, of at most 32 MiB. Ledgers are valid while the file lives.
  Ledger recorder() const;
  // The process table as state.Change entries, at most 256 MiB.
  Ledger journal() const;

 private:
  struct Header;
  static Result<StateFile> map(UniqueFd fd);
  Header& header() const;

  UniqueFd fd_;
  Mapping header_;
};

}  // namespace itrace
