#include "lib/debugger/machine.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/units.h"

namespace itrace::debugger {

using past::Time;
using past::Trail;
using Reason = Machine::Stop::Reason;

Machine::Machine(const past::Image& image, const decode::SymbolIndex& symbols,
                 const decode::Memory& core)
    : code_(image, symbols), decoder_(image.recording(), symbols), core_(core) {
  for (const past::Image::Thread& thread : image.threads())
    threads_.emplace_back(code_, decoder_, thread);
}

std::optional<past::Distance> Machine::distance_of(std::size_t thread) {
  if (thread == leader_ || distance_ == 0) return distance_;
  const Time now = threads_[leader_].trail().time(distance_);
  Trail& trail = threads_[thread].trail();
  const Distance distance = trail.after(now);
  if (distance != trail.length() && trail.gap_before(distance) == nullptr) return distance;
  // Nothing is missing if it has not run between.
  const decode::Recording& recording = image().recording();
  const past::Image::Thread& own = threads_[thread].thread();
  Time until = distance != 0    ? trail.time(distance)
               : own.is_current ? own.sample->time
                                : recording.end;
  if (recording.trigger_sample) until = std::min(until, recording.trigger_sample->time);
  const bool ran =
      own.thread->start > now || std::ranges::any_of(recording.runs, [&](const decode::Run& run) {
        return run.thread == own.thread && run.end > now && run.start < until;
      });
  return ran ? std::nullopt : std::optional{distance};
}

past::Registers Machine::registers(std::size_t thread) {
  const auto distance = distance_of(thread);
  if (distance.value_or(0) != 0) return threads_[thread].registers(*distance);
  const decode::Sample* sample = threads_[thread].thread().sample;
  return distance && sample != nullptr ? past::Registers::of(*sample) : past::Registers{};
}

std::string Machine::read(std::size_t thread, std::uint64_t address, std::size_t size) {
  const auto distance = distance_of(thread);
  // Its own stack goes with its registers, whenever those were saved.
  const decode::Sample* sample = threads_[thread].thread().sample;
  const std::uint64_t top =
      sample != nullptr ? past::Registers::of(*sample).general[x86::kRsp].value_or(0) : 0;
  std::string found;
  while (found.size() < size) {
    const std::uint64_t at = address + found.size();
    const std::size_t wanted = size - found.size();
    Bytes known = image().constants(at);
    if (distance == 0 && sample != nullptr && at - top < sample->user_stack.size()) {
      known = sample->user_stack.subspan(at - top);
    } else if (distance_ == 0) {
      if (const Bytes saved = image().saved(at); !saved.empty()) known = saved;
      if (known.empty()) known = core_.from(at);
    }
    const std::string more = !known.empty() ? std::string{text_of(known).substr(0, wanted)}
                             : distance.value_or(0) != 0
                                 ? threads_[thread].read(at, wanted, *distance)
                                 : "";
    if (more.empty()) break;
    found += more;
  }
  return found;
}

std::string Machine::caveat(std::size_t thread) {
  const past::Image::Thread& own = threads_[thread].thread();
  const auto distance = distance_of(thread);
  if (!distance) return "not traced at this moment";
  if (*distance != 0 || own.is_current) return "";
  if (own.sample == nullptr) return "its registers were not recorded";
  const Time end = std::max(image().recording().end, own.sample->time);
  return fmt::format("as last sampled, {} before the end", format_ns(end - own.sample->time));
}

Machine::Stop Machine::run(const Motion& motion, const std::function<bool()>& interrupted) {
  const auto refuse = [&](std::string why) {
    return Stop{Reason::kNoMoreHistory, motion.thread, 0, std::move(why)};
  };
  const auto start = distance_of(motion.thread);
  if (!motion.backwards && start == 0 && (distance_ == 0 || motion.alone || motion.single_step))
    return refuse("The recording ends here, and its program cannot run on.");
  if (!image().is_64_bit()) return refuse("Only 64-bit programs can be run backwards.");
  if (!start || !threads_[motion.thread].trail().reaches(1))
    return refuse("The snapshot has no Intel PT trace of this thread at this moment.");

  const std::string watched_before = watched_bytes(motion.thread);
  Halt first = *search(motion.thread, motion, std::nullopt, interrupted);
  for (std::size_t thread = 0; thread < threads_.size() && !motion.alone && !motion.single_step;
       ++thread) {
    if (thread == motion.thread || first.stop.reason == Reason::kInterrupted ||
        !distance_of(thread))
      continue;
    const Time limit = threads_[first.stop.thread].trail().time(first.distance);
    if (auto halt = search(thread, motion, limit, interrupted)) first = std::move(*halt);
  }
  if (first.distance == 0 && first.stop.reason == Reason::kNoMoreHistory && !motion.backwards &&
      !motion.alone)
    first.stop.thread = 0;
  leader_ = first.stop.thread;
  distance_ = first.distance;
  told_of_gap_ = first.stop.reason == Reason::kNoMoreHistory;
  // gdb would run on without a word.
  if (first.stop.reason == Reason::kWatchpoint && watched_bytes(leader_) == watched_before) {
    first.stop.reason = Reason::kSilentStore;
    first.stop.message =
        fmt::format("This is a store to {:#x}, whose value is the same or not known. {}",
                    first.stop.watched, first.stop.message);
  }
  return first.stop;
}

std::string Machine::watched_bytes(std::size_t thread) {
  std::string all;
  for (const auto& [address, size] : watchpoints) {
    const std::string known = read(thread, address, size);
    all += known.size() == size ? "=" + known : "?";
  }
  return all;
}

std::map<past::Distance, std::uint64_t> Machine::watched_stores(std::size_t thread,
                                                                Distance distance) {
  std::map<Distance, std::uint64_t> found;
  for (const auto& [address, size] : watchpoints) {
    for (const auto& store : threads_[thread].stretch_at(distance).stores_to(address, size))
      found[store.distance] = address;
  }
  return found;
}

std::optional<Machine::Halt> Machine::search(std::size_t thread, const Motion& motion,
                                             std::optional<Time> limit,
                                             const std::function<bool()>& interrupted) {
  constexpr Distance kBetweenLooks = 1 << 14;
  Trail& trail = threads_[thread].trail();
  const Distance start = *distance_of(thread);
  Distance at = start;
  bool may_have_missed = false;
  const auto halt = [&](Reason reason, std::string message = {}, std::uint64_t watched = 0) {
    if (may_have_missed && !motion.single_step)
      message += std::string{message.empty() ? "" : " "} +
                 "Some writes on the way went to addresses that are not known.";
    return Halt{{reason, thread, watched, std::move(message)}, at};
  };
  // Only the thread that was told to move stops for what its trace lacks.
  const auto lack = [&](std::string message) {
    return limit ? std::nullopt : std::optional{halt(Reason::kNoMoreHistory, std::move(message))};
  };
  std::map<Distance, std::uint64_t> stores;
  std::pair<Distance, Distance> stores_range{0, 0};

  for (;;) {
    if (!motion.backwards && at == 0) return lack("");
    if (motion.backwards && !trail.reaches(at + 1))
      return lack("The trace of this thread begins here.");
    // The instruction that runs, or is undone.
    const Distance instruction = motion.backwards ? at + 1 : at;
    if (const Trail::Break* gap = trail.gap_before(instruction - 1);
        gap != nullptr && !limit && !(at == start && thread == leader_ && told_of_gap_))
      return lack(
          fmt::format("The trace has a gap here ({}). Repeat the command to cross it.", gap->gap));
    if (!watchpoints.empty() &&
        (instruction > stores_range.first || instruction < stores_range.second)) {
      stores_range = past::ThreadPast::range_around(instruction);
      stores = watched_stores(thread, instruction);
    }
    at = motion.backwards ? at + 1 : at - 1;
    if (limit && (motion.backwards ? trail.time(at) <= *limit : trail.time(at) >= *limit))
      return std::nullopt;

    if (stores.contains(instruction)) return halt(Reason::kWatchpoint, "", stores[instruction]);
    if (!watchpoints.empty() && !may_have_missed)
      may_have_missed =
          threads_[thread].stretch_at(instruction).has_unknown_stores(instruction, instruction - 1);
    if (motion.single_step) return halt(Reason::kStep);
    const auto ip = at != 0 ? trail.ip(at) : trail.breaks(0, 0).front().expected_ip;
    if (breakpoints.contains(ip) && (at != 0 || !limit)) return halt(Reason::kBreakpoint);
    if (at % kBetweenLooks == 0 && interrupted()) return halt(Reason::kInterrupted);
  }
}

}  // namespace itrace::debugger
