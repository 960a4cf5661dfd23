#include "lib/past/open_calls.h"

#include <algorithm>
#include <span>
#include <utility>

#include "lib/pt/landing_pad.h"

namespace itrace::past {

void OpenCalls::call(const Call& call) {
  if (std::exchange(stack_has_changed_, false)) *this = {};
  calls_.push_back(call);
}

void OpenCalls::save_stack(x86::Slot copy) {
  if (!calls_.empty()) calls_.back().stack_copies |= 1U << copy;
}

void OpenCalls::set_stack(std::optional<x86::Slot> copy) {
  const bool is_own =
      calls_.empty() ? copy == x86::kRbp : copy && (calls_.back().stack_copies >> *copy & 1) != 0;
  stack_has_changed_ |= !is_own;
}

OpenCalls::Arrival OpenCalls::arrive(std::uint64_t ip, bool returns, decode::AddressSpace space) {
  constexpr std::size_t kMostSetjmps = 64;
  if (std::exchange(stack_has_changed_, false)) return land(ip, space);
  if (!returns) return {};
  if (calls_.empty() || calls_.back().return_address != ip) {
    *this = {};
    return {};
  }
  const Call ended = calls_.back();
  keep(calls_.size() - 1);
  if (ended.argument && ended.stack_copies != 0 && (ended.stack_copies >> x86::kRbp & 1) == 0) {
    std::erase_if(setjmps_, [&](const Setjmp& each) {
      return each.call.argument == ended.argument && each.call.return_address == ip;
    });
    if (setjmps_.size() < kMostSetjmps) setjmps_.push_back({calls_.size(), ended});
  }
  return {ended};
}

OpenCalls::Arrival OpenCalls::land(std::uint64_t ip, decode::AddressSpace space) {
  constexpr std::size_t kDeepestThrow = 256;
  // A longjmp is given the buffer that its setjmp was.
  for (const Setjmp& setjmp : setjmps_) {
    const auto has_buffer = [&](const Call& each) { return each.argument == setjmp.call.argument; };
    if (setjmp.call.return_address != ip ||
        std::ranges::none_of(std::span{calls_}.subspan(setjmp.depth), has_buffer))
      continue;
    const Call ended = setjmp.call;
    keep(setjmp.depth);
    return {ended, true};
  }
  // An exception lands in the innermost call that has this pad.
  for (std::size_t count = 1; count <= std::min(calls_.size(), kDeepestThrow); ++count) {
    const std::size_t depth = calls_.size() - count;
    if (decode::landing_pad(space, calls_[depth].return_address) != ip) continue;
    keep(depth);
    return {std::nullopt, true};
  }

  *this = {};
  return {std::nullopt, true};
}

void OpenCalls::keep(std::size_t depth) {
  calls_.resize(depth);
  while (!setjmps_.empty() && setjmps_.back().depth > depth) setjmps_.pop_back();
}

}  // namespace itrace::past
