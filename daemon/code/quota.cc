#include "daemon/code/quota.h"

#include <fmt/core.h>

namespace itrace::code {
namespace {

struct Fit {
  bool possible = false;
  CodeShelf::Amount excess;  // What has to go first.
};

// Against the quota of `owner`, or of everybody.
Fit measure(const CodeShelf& shelf, std::optional<std::uint32_t> owner, std::uint64_t quota,
            const Claim& claim, const std::vector<Claim>& under_way) {
  const CodeShelf::Usage usage = shelf.usage(owner);
  // What snapshots link counts against them, and does not hold up what the next one needs.
  std::uint64_t staying =
      claim.bytes + (claim.needed ? usage.needed : usage.held - usage.exited.bytes);
  std::uint64_t all = claim.bytes + usage.held + usage.idle.bytes;
  for (const Claim& other : under_way) {
    if (owner && other.owner != *owner) continue;
    all += other.bytes;
    if (other.needed || !claim.needed) staying += other.bytes;
  }
  const std::size_t most = owner ? CodeShelf::kMaxCopiesPerUser : CodeShelf::kMaxCopies;
  return {staying <= quota,
          {all - std::min(all, quota), usage.files + 1 - std::min(usage.files + 1, most)}};
}

}  // namespace

Result<> fit_quotas(CodeShelf& shelf, const CodeConfig& config, std::uint64_t store_size,
                    const Claim& claim, const std::vector<Claim>& under_way) {
  const auto reach = claim.needed ? CodeShelf::Rank::kRunning : CodeShelf::Rank::kExited;
  const std::uint64_t total = config.max_total.of(store_size);
  const Fit overall = measure(shelf, std::nullopt, total, claim, under_way);
  if (!overall.possible) {
    return fail(EDQUOT, fmt::format("saved code has reached max_total, {}", format_size(total)),
                "raise that under [code], or max_size under [store]");
  }
  CodeShelf::Amount excess = overall.excess;
  if (claim.owner != 0) {
    const std::uint64_t per_user = config.max_per_user.of(total);
    const Fit own = measure(shelf, claim.owner, per_user, claim, under_way);
    if (!own.possible) {
      return fail(EDQUOT,
                  fmt::format("the code of uid {} has reached max_per_user, {}", claim.owner,
                              format_size(per_user)),
                  "raise that under [code]");
    }
    if (own.excess.files > shelf.usage(claim.owner).up_to(reach).files) {
      return fail(EDQUOT,
                  fmt::format("{} files of uid {} are saved already", CodeShelf::kMaxCopiesPerUser,
                              claim.owner),
                  "delete snapshots of that user's programs");
    }
    shelf.collect(own.excess, reach, claim.owner);
    excess = measure(shelf, std::nullopt, total, claim, under_way).excess;
  }
  shelf.collect(excess, reach);
  return {};
}

}  // namespace itrace::code
