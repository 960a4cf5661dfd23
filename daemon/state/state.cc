#include "daemon/state/state.h"

#include "lib/base/log.h"

namespace itrace {

State::State(Loop& loop, const std::string& runtime_dir, bool supervised)
    : keeper_(loop, runtime_dir, supervised, [this] { return keepsakes(); }) {}

State::Inherited State::inherit() {
  Inherited left{{}, keeper_.inherit()};
  auto item = left.held.extract(kStateFileKey);
  if (!item) return left;
  auto file = StateFile::adopt(std::move(item.mapped()));
  const auto read = file.and_then([&](const StateFile& opened) {
    return opened.recorder().read(
        [&](std::string_view entry) { left.saved.ParseFromString(std::string{entry}); });
  });
  if (read) {
    file_ = std::move(file);
  } else {
    log::warn("cannot adopt the rings: {}", read.error().describe());
    keeper_.sync();  // Nothing is wanted yet, so this drops it all.
  }
  return left;
}

Result<> State::open() {
  if (!file_) file_ = StateFile::create();
  return file_ ? Result<>{} : fail(file_.error());
}

Ledger State::journal() const { return file_->journal(); }

// The state is written before the keeper is told, so it describes at least what the keeper holds.
State::Persisted State::persist() {
  if (!begun_) return {};
  state::Recorder saved;
  saving(saved);
  const auto written =
      file_->recorder().rewrite([&](const Ledger::Add& add) { add(saved.SerializeAsString()); });
  if (!written && problem_.empty())
    log::warn("history will not survive a restart: {}", written.error().describe());
  problem_ = written ? "" : "history would not survive a restart: " + written.error().describe();
  keeper_.sync();
  return {};
}

void State::keep(const std::map<std::uint64_t, UniqueFd>& descriptors) {
  keeping.listen([&descriptors](std::vector<Keepsake>& items) {
    for (const auto& [key, fd] : descriptors) items.push_back({.key = key, .fd = fd.get()});
  });
}

std::vector<Keepsake> State::keepsakes() const {
  if (!begun_) return {};
  std::vector<Keepsake> items{{.key = kStateFileKey, .fd = file_->fd()}};
  keeping(items);
  return items;
}

}  // namespace itrace
