#include "daemon/rings/losses.h"

#include <algorithm>

#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kKept = 256;
constexpr std::uint64_t kSecond = 1'000'000'000;

bool is_brief(const v1::Loss& loss) {
  return is_blink(loss.reason()) && loss.end_ns() - loss.start_ns() < kSecond;
}

bool concerns(const v1::Loss& loss, std::string_view source, std::optional<int> cpu,
              LossReason reason) {
  return loss.source() == source && loss.reason() == reason &&
         (loss.has_cpu() ? std::optional{static_cast<int>(loss.cpu())} : std::nullopt) == cpu;
}

}  // namespace

v1::Loss make_loss(const Gap& gap, std::uint64_t start_ns, std::uint64_t end_ns,
                   std::uint64_t count) {
  v1::Loss loss;
  loss.set_source(std::string{gap.source});
  if (gap.cpu) loss.set_cpu(static_cast<std::uint32_t>(*gap.cpu));
  loss.set_reason(std::string{name_of(gap.reason)});
  loss.set_detail(valid_utf8(gap.detail));
  loss.set_start_ns(start_ns);
  loss.set_end_ns(end_ns);
  loss.set_count(count);
  return loss;
}

LossLog::LossLog(State& state) {
  state.saving.listen([this](state::Recorder& saved) {
    for (v1::Loss& loss : all()) *saved.add_losses() = std::move(loss);
  });
}

void LossLog::restore(const state::Recorder& saved, std::uint64_t now) {
  for (v1::Loss loss : saved.losses()) {
    // A loan or a sleep does not outlive the daemon that knew of it.
    if (loss.end_ns() == 0 &&
        (loss.reason() == LossReason::kLent || loss.reason() == LossReason::kSuspend))
      loss.set_end_ns(now);
    keep(std::move(loss));
  }
}

void LossLog::keep(v1::Loss loss) {
  std::deque<v1::Loss>& list = is_brief(loss) ? brief_ : notable_;
  if (list.size() >= kKept) {
    const auto over = std::find_if(list.begin(), list.end(),
                                   [](const v1::Loss& old) { return old.end_ns() != 0; });
    if (over != list.end()) list.erase(over);
  }
  list.push_back(std::move(loss));
}

void LossLog::add(v1::Loss loss) {
  if (is_brief(loss)) return keep(std::move(loss));
  // A run of overflows is one gap.
  for (v1::Loss& old : notable_) {
    if (loss.count() != 0 && old.source() == loss.source() && old.reason() == loss.reason() &&
        old.cpu() == loss.cpu() && old.end_ns() + kSecond > loss.start_ns()) {
      old.set_end_ns(std::max(old.end_ns(), loss.end_ns()));
      old.set_count(old.count() + loss.count());
      return;
    }
  }
  ++total_;
  began(loss);
  keep(std::move(loss));
}

void LossLog::begin(const Gap& gap, std::uint64_t now) {
  const bool open = std::any_of(notable_.begin(), notable_.end(), [&](const v1::Loss& loss) {
    return loss.end_ns() == 0 && concerns(loss, gap.source, gap.cpu, gap.reason);
  });
  if (!open) add(make_loss(gap, now, 0));
}

void LossLog::end(std::string_view source, std::optional<int> cpu, LossReason reason,
                  std::uint64_t now) {
  for (v1::Loss& loss : notable_) {
    if (loss.end_ns() == 0 && concerns(loss, source, cpu, reason)) loss.set_end_ns(now);
  }
}

std::vector<v1::Loss> LossLog::all() const {
  std::vector<v1::Loss> losses{notable_.begin(), notable_.end()};
  losses.insert(losses.end(), brief_.begin(), brief_.end());
  return losses;
}

}  // namespace itrace
