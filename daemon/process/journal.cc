#include "daemon/process/journal.h"

#include <algorithm>
#include "lib/base/log.h"

namespace itrace {
namespace {

constexpr std::uint64_t kSmallestJournal = 8 * kMiB;

}  // namespace

Journal::Replay Journal::replay() {
  Replay replay;
  if (ledger_.size() == 0) return replay;
  state::Change change;
  const auto read = ledger_.read([&](std::string_view entry) {
    if (!change.ParseFromArray(entry.data(), static_cast<int>(entry.size()))) return;
    table_.apply(change);
    for (const auto& [id, tail] : change.tails()) replay.tails[id] = tail;
  });
  if (!read) log::warn("{}", read.error().describe());
  replay.whole = read.has_value();
  replay.unsaved = table_.finish_replay();
  return replay;
}

void Journal::note_saved(CodeFile& file, CodeHandle code) {
  file.code = std::move(code);
  state::Change change;
  change.mutable_saved()->set_ticket(file.ticket);
  change.mutable_saved()->set_inode(file.inode);
  save_code(*file.code, *change.mutable_saved()->mutable_code());
  record(change);
}

void Journal::commit(state::Change& change) {
  change.set_rules(ProcessTable::kRules);
  record(change);
  table_.apply(change);
}

void Journal::identify(state::Identity identity) {
  state::Change change;
  *change.mutable_identity() = std::move(identity);
  commit(change);
}

void Journal::record(const state::Change& change) {
  if (broken_) return;
  change.SerializeToString(&entry_);
  if (const auto written = ledger_.append(entry_); !written) {
    // Half a journal would mislead the next daemon. With none, it scans /proc.
    log::warn("the process table will not survive a restart: {}", written.error().describe());
    broken_ = true;
    (void)ledger_.rewrite([](const Ledger::Add&) {});
  }
}

void Journal::compact() {
  if (!broken_ && ledger_.size() <= std::max(kSmallestJournal, 3 * checkpoint_bytes_)) return;
  const auto written = ledger_.rewrite([this](const Ledger::Add& add) {
    table_.checkpoint([&](const state::Change& change) {
      change.SerializeToString(&entry_);
      add(entry_);
    });
  });
  broken_ = !written;
  checkpoint_bytes_ = ledger_.size();
}

bool Journal::overgrown() const {
  return ledger_.size() > std::max(2 * kSmallestJournal, 4 * checkpoint_bytes_);
}

}  // namespace itrace
