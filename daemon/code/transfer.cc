// The copier's other half: quotas, and copying new versions a step at a time.
#include <fmt/core.h>

#include <algorithm>
#include <bitset>

#include "daemon/code/copier.h"
#include "daemon/store/code_shelf.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace::code {
namespace {

using std::chrono::seconds;

// Large files get a burst of 256 MiB, and then 64 MiB a second, unless a snapshot waits for them.
constexpr Duration kStepCost = Duration{seconds{1}} / 64;
constexpr Duration kBurst = 256 * kStepCost;
constexpr std::size_t kMaxLargeTransfers = kMaxSlots * 3 / 4;
// A step also waits for our own disk.
constexpr Duration kPatience = seconds{10};
constexpr Duration kPatienceWithDisk = seconds{60};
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
    give_up(added, fits.error().describe());
  } else if (size > kSmallFile && static_cast<std::size_t>(large) >= kMaxLargeTransfers) {
    give_up(added, "too many large files were being saved at once");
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
                      size - std::min(size, transfer.done)};
  };
  return std::min_element(transfers_.begin(), transfers_.end(),
                          [&](const Transfer& a, const Transfer& b) { return rank(a) < rank(b); });
}

std::optional<Clock::time_point> Copier::next_step_time() {
  if (transfers_.empty() || shelving_.size() >= kMaxShelving) return std::nullopt;
  const Transfer& next = *next_transfer();
  if (next.needed || next.version->code.size <= kSmallFile) return Clock::time_point{};
  return paced_until_ - kBurst;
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
  CodeShelf::Usage usage = shelf_.usage(code.owner);
  for (const Transfers* list : {&transfers_, &shelving_}) {
    for (const Transfer& other : *list) {
      if (!other.room) continue;
      usage.held += other.version->code.size;
      if (other.version->code.owner == code.owner) usage.held_by_owner += other.version->code.size;
    }
  }
  const CodeConfig quotas = config();
  const std::uint64_t total = quotas.max_total.of(store_.max_size());
  const std::uint64_t per_user = quotas.max_per_user.of(total);
  if (usage.held + code.size > total) {
    return fail(EDQUOT, fmt::format("saved code has reached max_total, {}", format_size(total)),
                "raise that under [code], or max_size under [store]");
  }
  if (code.owner != 0 && usage.held_by_owner + code.size > per_user) {
    return fail(EDQUOT,
                fmt::format("the code of uid {} has reached max_per_user, {}", code.owner,
                            format_size(per_user)),
                "raise that under [code]");
  }
  if (code.owner != 0 && usage.files_of_owner >= CodeShelf::kMaxCopiesPerUser) {
    return fail(
        EDQUOT,
        fmt::format("{} files of uid {} are saved already", usage.files_of_owner, code.owner),
        "delete snapshots of that user's programs");
  }
  if (const std::uint64_t wanted = usage.held + usage.idle + code.size; wanted > total) {
    shelf_.collect(wanted - total);
  }
  auto room = store_.reserve_code(round_up(code.size, 4 * kKiB));
  if (!room) {
    return fail(ENOSPC, "the store had no room for it",
                "free some space, or see max_size and keep_free under [store]");
  }
  transfer.room = std::move(*room);
  transfer.target = fmt::format("code-{}-{}", ::getpid(), ++targets_);
  return {};
}

void Copier::step() {
  const auto transfer = next_transfer();
  Order order;
  order.verb = transfer->verb;
  order.slot = transfer->slot;
  order.device = transfer->device;
  if (order.verb == Verb::kCopy) {
    if (const auto admitted = transfer->room ? Result<>{} : admit(*transfer); !admitted) {
      give_up(transfer, admitted.error().describe());
      return;
    }
    set_text(order.text, shelf_.incoming_dir() + "/" + transfer->target);
  }
  if (transfer->version->code.size > kSmallFile && !transfer->needed) {
    paced_until_ = std::max(paced_until_, Clock::now()) + kStepCost;
  }
  Answer answer;
  const auto called = saver_.call(order, transfer->local ? kPatienceWithDisk : kPatience, answer);
  if (!called) {
    if (called.error().code == ETIMEDOUT) {
      avoid(transfer->device, transfer->uid);
      conclude(*withdraw(transfer).version, called.error().describe());
    }
    restart_transfers(called.error().describe());
  } else if (answer.outcome == Outcome::kMore) {
    if (order.verb != Verb::kLoad) transfer->done += kStepBytes;
  } else if (answer.outcome != Outcome::kDone) {
    conclude(*withdraw(transfer).version, text_in(answer.problem));
  } else if (order.verb == Verb::kLoad) {
    transfer->version->code.size = answer.size;
    transfer->verb = Verb::kCopy;
  } else if (order.verb == Verb::kHash) {
    hashed(transfer, answer.digest);
  } else {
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
    conclude(*version, hold ? "" : hold.error().describe());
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

void Copier::give_up(Transfers::iterator transfer, const std::string& problem) {
  const Transfer dropped = withdraw(transfer);
  close_slot(dropped.slot);
  if (warned_ == Clock::time_point{} || Clock::now() - warned_ >= kWarningInterval) {
    warned_ = Clock::now();
    const auto& waiters = dropped.version->waiters;
    log::warn("not saving {}: {}", waiters.empty() ? "a file" : waiters[0].file.path, problem);
  }
  conclude(*dropped.version, problem);
}

void Copier::close_slot(std::uint32_t slot) {
  Order order;
  order.verb = Verb::kClose;
  order.slot = slot;
  Answer answer;
  (void)call(order, kPatience, answer);  // A saver that fails has let go of everything.
}

void Copier::conclude(Version& version, const std::string& problem) {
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
