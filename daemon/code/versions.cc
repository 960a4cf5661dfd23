#include "daemon/code/versions.h"

#include <sys/sysmacros.h>

#include <algorithm>

#include "daemon/store/code_shelf.h"

namespace itrace::code {

namespace {

CodeHandle handle_with(CodeShelf::Hold hold, SavedCode code) {
  struct Held {
    SavedCode code;
    CodeShelf::Hold hold;
  };
  if (!hold) return nullptr;
  const auto held = std::make_shared<Held>(Held{std::move(code), std::move(hold)});
  return {held, &held->code};
}

}  // namespace

std::uint64_t device_of(const MappedFile& file) { return makedev(file.major, file.minor); }

CodeHandle shelf_handle(CodeShelf& shelf, SavedCode code) {
  auto hold = shelf.hold(code.digest, code.owner);
  return handle_with(std::move(hold), std::move(code));
}

CodeHandle secured_handle(CodeShelf& shelf, SavedCode code) {
  auto hold = shelf.need(code.digest, code.owner);
  return handle_with(std::move(hold), std::move(code));
}

bool Version::settled(const CodeShelf& shelf, const Job& job) const {
  if (in_transfer) return true;
  if (code.lacked_room && job.urgency == Urgency::kNeeded) return false;
  return code.problem.empty() ? shelf.size_of(code.digest).has_value() : Clock::now() < retry_at;
}

CodeHandle Version::make_handle(CodeShelf& shelf) {
  CodeHandle made = handle.lock();
  if (made && made->problem == code.problem && made->digest == code.digest) {
    // The shelf is told each time, since a program that had exited may be running again.
    return !code.problem.empty() || shelf.hold(code.digest, code.owner) ? made : nullptr;
  }
  made = code.problem.empty() ? shelf_handle(shelf, code) : std::make_shared<SavedCode>(code);
  handle = made;
  return made;
}

Versions::Key Versions::key_of(const Job& job) {
  const MappedFile& file = job.file;
  if (job.kind == Kind::kJitMap) return {job.kind, file.uid, file.pid, 0, file.path};
  return {job.kind, device_of(file), file.inode, file.generation, file.path};
}

Sighting* Versions::find(const Job& job) {
  const auto found = sightings_.find(key_of(job));
  return found == sightings_.end() ? nullptr : &found->second;
}

void Versions::record(const Job& job, Sighting sighting) {
  if (sightings_.size() >= kMaxSightings) {
    std::vector<Clock::time_point> times;
    times.reserve(sightings_.size());
    for (const auto& [key, each] : sightings_) times.push_back(each.verified);
    const auto cut = times.begin() + kMaxSightings / 4;
    std::nth_element(times.begin(), cut, times.end());
    std::erase_if(sightings_, [&](const auto& each) { return each.second.verified <= *cut; });
  }
  sightings_[key_of(job)] = std::move(sighting);
}

std::shared_ptr<Version> Versions::version(const VersionKey& key) {
  if (versions_.size() >= 2 * kMaxSightings) {
    std::erase_if(versions_, [](const auto& each) { return each.second.expired(); });
  }
  auto version = versions_[key].lock();
  if (!version) versions_[key] = version = std::make_shared<Version>();
  return version;
}

void Versions::forget_refusals() {
  for (const auto& [key, each] : versions_) {
    if (const auto version = each.lock()) version->retry_at = {};
  }
}

}  // namespace itrace::code
