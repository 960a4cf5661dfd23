#include "lib/past/thread_past.h"

#include <algorithm>

#include "lib/unwind/unwinder.h"

namespace itrace::past {
namespace {

// The first stretches all reach to the end, and grow, so that the first steps back are quick. Those
// that follow each end where the one before stops answering. Every one begins a third further back.
constexpr std::array<Distance, 3> kFirstReaches{12 << 10, 120 << 10, 384 << 10};
constexpr Distance kReach = kFirstReaches.back();

std::size_t number_for(Distance distance) {
  const auto* first = std::ranges::lower_bound(kFirstReaches, distance);
  if (first != kFirstReaches.end()) return static_cast<std::size_t>(first - kFirstReaches.begin());
  return kFirstReaches.size() - 1 + (distance - 1) / kReach;
}

Distance reach_of(std::size_t number) {
  return number < kFirstReaches.size() ? kFirstReaches[number]
                                       : (number + 2 - kFirstReaches.size()) * kReach;
}

}  // namespace

std::pair<Distance, Distance> ThreadPast::range_around(Distance distance) {
  const std::size_t number = number_for(distance);
  return {reach_of(number), number == 0 ? 1 : reach_of(number - 1) + 1};
}

const Stretch& ThreadPast::stretch_at(Distance distance) {
  const std::size_t wanted = number_for(distance);
  for (std::size_t number = kFirstReaches.size(); number <= wanted; ++number) {
    if (!endings_.contains(number))
      endings_[number] = stretch(number - 1).ending_at(reach_of(number - 1));
  }
  return stretch(wanted);
}

const Stretch& ThreadPast::stretch(std::size_t number) {
  for (const auto& [each, solved] : solved_) {
    if (each == number) return solved;
  }
  const bool is_first = number < kFirstReaches.size();
  const Distance newest = is_first ? 0 : reach_of(number - 1);
  const Distance oldest = reach_of(number) + (reach_of(number) - newest) / 3;
  trail_.reaches(oldest);
  if (solved_.size() == 2) solved_.pop_front();
  return solved_
      .emplace_back(
          std::piecewise_construct, std::tuple{number},
          std::forward_as_tuple(code_, trail_, *thread_.thread, std::min(oldest, trail_.length()),
                                newest, is_first ? last_ending() : endings_.at(number)))
      .second;
}

Ending ThreadPast::last_ending() {
  constexpr std::uint64_t kWord = 8;
  if (!thread_.is_current) return {};
  const Image& image = code_.image();
  Ending ending{Registers::of(*thread_.sample), &image.memory(), {}, {}};
  const auto keep = [&](std::uint64_t address) {
    if (const Bytes saved = image.saved(address); saved.size() >= kWord)
      ending.links[address] = load<std::uint64_t>(saved, 0);
  };
  decode::Unwinder unwinder{code_.symbols()};
  const decode::StackFrame* callee = nullptr;
  for (const decode::StackFrame& frame : unwinder.unwind_user(*thread_.sample).frames) {
    if (frame.interpreted || frame.sp == 0) continue;
    if (callee != nullptr && !callee->signal_frame) {
      keep(frame.sp - kWord);
      ending.return_addresses.push_back(frame.sp - kWord);
      if (code_.frame_pointer(callee->address).is_kept) keep(frame.sp - 2 * kWord);
    }
    callee = &frame;
  }
  return ending;
}

Registers ThreadPast::registers(Distance distance) {
  Registers found;
  const Stretch& solved = stretch_at(distance);
  for (x86::Slot slot = 0; slot < x86::kGeneralRegisters; ++slot)
    found.general[slot] = solved.value(solved.node_of(slot, distance)).exact();
  found.ip = trail_.ip(distance);
  return found;
}

std::string ThreadPast::read(std::uint64_t address, std::size_t size, Distance distance) {
  const Stretch& solved = stretch_at(distance);
  std::string found;
  for (Bits word; found.size() < size; ++address) {
    if (found.empty() || address % 8 == 0) word = solved.word(address / 8 * 8, distance);
    const std::uint64_t shift = address % 8 * 8;
    if ((word.known >> shift & 0xff) != 0xff) break;
    found += static_cast<char>(word.value >> shift);
  }
  return found;
}

}  // namespace itrace::past
