// The copier's other half: copying new versions a step at a time.
#include <fmt/core.h>

#include <algorithm>
#include <bitset>

#include "daemon/code/copier.h"
#include "daemon/code/quota.h"
#include "daemon/store/code_shelf.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace::code {
namespace {

using std::chrono::seconds;

// Large files get a burst of 256 MiB, and then 64 MiB a second, for as long as they are paced.
constexpr Duration kStepCost = Duration{seconds{1}} / 64;
constexpr Duration kBurst = 256 * kStepCost;
constexpr Duration kOrphanInterval = std::chrono::milliseconds{10};
constexpr std::size_t kMaxLargeTransfers = kMaxSlots * 3 / 4;
// A step also waits for our own disk.
constexpr Duration kStepPatience = seconds{10};
constexpr Duration kStepPatienceWithDisk = seconds{60};
constexpr Duration kRetryDelay = seconds{10};
// The kernel's symbols must be read whole before a quota can refuse them.
constexpr Duration kKernelRetryDelay = seconds{600};
constexpr Duration kWarningInterval = seconds{600};

}  // namespace

void Copier::begin_transfer(Transfer transfer, Kind kind) {
  const std::uint64_t size = transfer.version->code.size;
  // Hashing first spares the disk where this is probably a second name for saved content.
  transfer.verb = shelf_.has_copy_of_size(size) ? Verb::kHash : Verb::kCopy;
  if (kind == Kind::kKernelSymbols) transfer.verb = Verb::kLoad;
  const auto large = std::count_if(transfers_.begin(), transfers_.end(), [](const Transfer& each) {
    return each.version->code.size > kSmallFile;
  });
  const auto added = transfers_.insert(transfers_.end(), std::move(transfer));
  if (const auto fits = check_size(size); !fits) {
    give_up(added, fits.error());
  } else if (size > kSmallFile && static_cast<std::size_t>(large) >= kMaxLargeTransfers) {
    give_up(added, {EDQUOT, "too many large files were being saved at once", {}});
  }
}

std::uint32_t Copier::free_slot() const {
  std::bitset<kMaxSlots> used;
  for (const Transfer& transfer : transfers_) used.set(transfer.slot);
  std::uint32_t slot = 0;
  while (used.test(slot)) ++slot;
  return slot;
}

Copier::Transfers::iterator Copier::next_transfer() {
  const auto rank = [](const Transfer& transfer) {
    const std::uint64_t size = transfer.version->code.size;
    return std::tuple{size > kSmallFile || transfer.verb == Verb::kLoad, !transfer.needed,
                      transfer.paced(), size - std::min(size, transfer.done)};
  };
  return std::min_element(transfers_.begin(), transfers_.end(),
                          [&](const Transfer& a, const Transfer& b) { return rank(a) < rank(b); });
}

std::optional<Clock::time_point> Copier::next_step_time() {
  if (transfers_.empty() || shelving_.size() >= kMaxShelving) return std::nullopt;
  return next_transfer()->paced() ? paced_until_ - kBurst : Clock::time_point{};
}

// One order asks after the latest mapping of each file. The saver asks, since /proc may wait for a
// process that is stuck on a hung mount.
void Copier::find_orphans() {
  if (Clock::now() < orphans_sought_ + kOrphanInterval) return;
  orphans_sought_ = Clock::now();
  Order order;
  std::vector<Transfer*> asked;
  std::size_t used = 0;
  for (Transfer& transfer : transfers_) {
    const std::vector<Job>& waiters = transfer.version->waiters;
    if (!transfer.paced() || waiters.empty() || asked.size() == kMaxStats) continue;
    const MappedFile& file = waiters.back().file;
    const std::string path =
        fmt::format("/proc/{}/map_files/{:x}-{:x}", file.pid, file.start, file.end);
    used += path.copy(order.text.data() + used, path.size()) + 1;
    asked.push_back(&transfer);
  }
  Answer answer;
  if (asked.empty() || !call(order, kStepPatience, answer)) return;
  for (std::size_t index = 0; index < asked.size(); ++index) {
    asked[index]->orphaned = answer.stamps.at(index) == Stamp{};
  }
}

Result<> Copier::check_size(std::uint64_t size) const {
  const std::uint64_t most = config().max_file_size;
  if (size <= most) return {};
  return fail(EFBIG, fmt::format("it is larger than max_file_size, {}", format_size(most)),
              "raise that under [code]");
}

Result<> Copier::admit(Transfer& transfer) {
  const SavedCode& code = transfer.version->code;
  ITRACE_CHECK(check_size(code.size));
  std::vector<Claim> under_way;
  for (const Transfers* list : {&transfers_, &shelving_}) {
    for (const Transfer& other : *list) {
      if (other.room)
        under_way.push_back({other.version->code.size, other.version->code.owner, other.needed});
    }
  }
  ITRACE_CHECK(fit_quotas(shelf_, config(), store_.max_size(),
                          {code.size, code.owner, transfer.needed}, under_way));
  auto room = store_.reserve_code(round_up(code.size, 4 * kKiB), transfer.needed);
  if (!room) {
    return fail(ENOSPC, "the store had no room for it",
                "free some space, or see max_size and keep_free under [store]");
  }
  transfer.room = std::move(*room);
  transfer.target = fmt::format("code-{}-{}", ::getpid(), ++targets_);
  return {};
}

void Copier::step() {
  find_orphans();
  if (transfers_.empty()) return;
  const auto transfer = next_transfer();
  Order order;
  order.verb = transfer->verb;
  order.slot = transfer->slot;
  order.device = transfer->device;
  if (order.verb == Verb::kCopy) {
    if (const auto admitted = transfer->room ? Result<>{} : admit(*transfer); !admitted) {
      give_up(transfer, admitted.error());
      return;
    }
    set_text(order.text, shelf_.incoming_dir() + "/" + transfer->target);
  }
  if (transfer->paced()) paced_until_ = std::max(paced_until_, Clock::now()) + kStepCost;
  saver_.set_bulk(transfer->version->code.size > kSmallFile && !transfer->needed);
  Answer answer;
  const auto called =
      saver_.call(order, transfer->local ? kStepPatienceWithDisk : kStepPatience, answer);
  if (!called) {
    if (called.error().code == ETIMEDOUT) {
      avoid(transfer->device, transfer->uid);
      conclude(*withdraw(transfer).version, called.error().describe());
    }
    restart_transfers(called.error().describe());
  } else if (answer.outcome == Outcome::kMore) {
    if (order.verb != Verb::kLoad) transfer->done += kStepBytes;
    if (transfer->room) transfer->room->wrote(transfer->done);
  } else if (answer.outcome != Outcome::kDone) {
    conclude(*withdraw(transfer).version, text_in(answer.problem));
  } else if (order.verb == Verb::kLoad) {
    transfer->version->code.size = answer.size;
    transfer->verb = Verb::kCopy;
  } else if (order.verb == Verb::kHash) {
    hashed(transfer, answer.digest);
  } else {
    transfer->room->wrote(transfer->version->code.size);
    shelving_.splice(shelving_.end(), transfers_, transfer);
    copied(transfer, answer.digest);
  }
}

void Copier::hashed(Transfers::iterator transfer, const Digest& digest) {
  const auto hold = shelf_.hold(to_hex(digest), transfer->version->code.owner);
  if (!hold) {
    transfer->verb = Verb::kCopy;
    transfer->done = 0;
    return;
  }
  const Transfer finished = withdraw(transfer);
  ledger_.add(finished.key, digest);
  finished.version->code.digest = to_hex(digest);
  conclude(*finished.version, "");
  close_slot(finished.slot);
}

// Syncing may take long, so another thread does it while we open the next files.
void Copier::copied(Transfers::iterator transfer, const Digest& digest) {
  const auto finish = [this, transfer, digest](const Result<CodeShelf::Hold>& hold) {
    const auto version = transfer->version;
    if (hold) {
      ledger_.add(transfer->key, digest);
      version->code.digest = to_hex(digest);
    }
    shelving_.erase(transfer);
    conclude(*version, hold ? "" : hold.error().describe(), !hold);
  };
  const bool posted = shelver_->try_post(
      [this, finish, digest, target = transfer->target, owner = transfer->version->code.owner] {
        queue_.post([finish, hold = shelf_.add(target, to_hex(digest), owner)] { finish(hold); });
      });
  if (!posted) finish(shelf_.add(transfer->target, to_hex(digest), transfer->version->code.owner));
}

Copier::Transfer Copier::withdraw(Transfers::iterator transfer) {
  Transfer taken = std::move(*transfer);
  transfers_.erase(transfer);
  if (taken.room) ::unlink((shelf_.incoming_dir() + "/" + taken.target).c_str());
  return taken;
}

void Copier::give_up(Transfers::iterator transfer, const Error& error) {
  const std::string problem = error.describe();
  const Transfer dropped = withdraw(transfer);
  close_slot(dropped.slot);
  if (warned_ == Clock::time_point{} || Clock::now() - warned_ >= kWarningInterval) {
    warned_ = Clock::now();
    const auto& waiters = dropped.version->waiters;
    log::warn("not saving {}: {}", waiters.empty() ? "a file" : waiters[0].file.path, problem);
  }
  conclude(*dropped.version, problem, error.code == EDQUOT || error.code == ENOSPC);
}

void Copier::close_slot(std::uint32_t slot) {
  Order order;
  order.verb = Verb::kClose;
  order.slot = slot;
  Answer answer;
  (void)call(order, kStepPatience, answer);  // A saver that fails has let go of everything.
}

void Copier::conclude(Version& version, const std::string& problem, bool lacked_room) {
  version.code.lacked_room = lacked_room;
  version.in_transfer = false;
  version.code.problem = problem;
  version.retry_at =
      Clock::now() + (version.code.text_address != 0 ? kKernelRetryDelay : kRetryDelay);
  waiters_ -= version.waiters.size();
  for (Job& job : std::exchange(version.waiters, {})) deliver(version, std::move(job));
}

void Copier::restart_transfers(const std::string& problem) {
  while (!transfers_.empty()) {
    const auto version = withdraw(transfers_.begin()).version;
    version->in_transfer = false;
    waiters_ -= version->waiters.size();
    for (Job& job : std::exchange(version->waiters, {})) retry(std::move(job), problem);
  }
}

}  // namespace itrace::code
