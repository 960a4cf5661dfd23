// The process table, and the journal from which a later daemon rebuilds it. Loop thread only.
#pragma once

#include "daemon/process/table.h"
#include "daemon/state/state_file.h"

namespace itrace {

class Journal {
 public:
  struct Replay {
    bool whole = false;  // There was a journal, and all of it could be read.
    std::map<std::uint64_t, std::uint64_t> tails;  // Of the sideband, by event id.
    std::vector<ProcessTable::Unsaved> unsaved;
  };

  // `restore` turns journalled code back into a handle.
  Journal(Ledger ledger, std::function<CodeHandle(SavedCode)> restore)
      : ledger_(ledger), table_(std::move(restore)) {}

  ProcessTable& table() { return table_; }
  ProcessSet& processes() { return table_.processes(); }

  Replay replay();
  // Writes the change down, and then applies it.
  void commit(state::Change& change);
  // Notes what has been read about a process.
  void identify(state::Identity identity);
  void note_saved(CodeFile& file, CodeHandle code);

  // After a sweep: starts afresh from a checkpoint, if that is worth it.
  void compact();
  // Renames and facts fill the journal without leaving garbage in the table.
  bool overgrown() const;
  void release_memory() { std::string{}.swap(entry_); }

 private:
  void record(const state::Change& change);

  Ledger ledger_;
  ProcessTable table_;
  std::uint64_t checkpoint_bytes_ = 0;
  bool broken_ = false;
  std::string entry_;
};

}  // namespace itrace
