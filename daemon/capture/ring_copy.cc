#include "daemon/capture/ring_copy.h"

#include <sys/mman.h>
#include <algorithm>
#include <atomic>

namespace itrace {
namespace {

// To search fewer rings than this takes no longer than to hand a copy to the keeper.
constexpr std::size_t kFewRings = 16;

// It is sparse: each ring has its own place, and most of a large machine's are never touched.
Result<Mapping> map_buffer(const UniqueFd& fd, std::size_t size) {
  ITRACE_TRY(buffer,
             Mapping::create(fd.get(), size, PROT_READ | PROT_WRITE,
                             MAP_NORESERVE | (fd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS)));
  // To find a huge page the kernel may stop to compact memory, and move other programs' pages.
  ::madvise(buffer.bytes().data(), size, MADV_NOHUGEPAGE);
  ::madvise(buffer.bytes().data(), size, MADV_DONTDUMP);  // Other people's memory.
  ::madvise(buffer.bytes().data(), size, MADV_DONTFORK);
  return std::move(buffer);
}

}  // namespace

RingCopy::RingCopy(const Means& means, Wish wish)
    : abilities_(means.abilities), wish_(std::move(wish)) {
  means.clock.anchor(*index_.mutable_clock());
  for (const std::string& id : wish_.job_ids) index_.add_job_ids(id);
  std::map<int, std::size_t> urgency;  // By CPU. Less is more.
  for (const int cpu : wish_.certain_cpus) urgency.emplace(cpu, 0);
  std::map<const Gate*, Holds> holds;
  for (Hold& hold : std::exchange(wish_.holds, {})) {
    urgency.emplace(hold->cpu(), urgency.size());
    holds[hold.get()].push_back(std::move(hold));
  }
  const auto rank = [&](const Step& step) {
    const auto found = urgency.find(step.part->group.cpu());
    return found != urgency.end() ? found->second : SIZE_MAX;
  };
  for (const RingCopier* copier : means.copiers) {
    const auto first = static_cast<std::ptrdiff_t>(steps_.size());
    for (const Group* group : wish_.groups) {
      if (!copier->takes(*group, means.abilities)) continue;
      if (std::ssize(steps_) == first) copier->describe(*group, means.abilities, index_);
      auto part = std::make_unique<RingPart>(*group, *index_.add_rings(), index_.clock().perf_ns());
      part->holds = std::move(holds[group->gate().get()]);
      steps_.push_back({copier, std::move(part), {}});
    }
    std::stable_sort(steps_.begin() + first, steps_.end(),
                     [&](const Step& a, const Step& b) { return rank(a) < rank(b); });
  }
}

void RingCopy::survey(Step& step) const {
  if (step.needed) return;
  RingPart& part = *step.part;
  step.copier->settle(part.group, abilities_);
  step.needed = !subjects_ || wish_.certain_cpus.contains(part.group.cpu()) ||
                step.copier->may_concern(part, *subjects_);
  if (!*step.needed) part.holds.clear();
}

Result<RingCopy::Outcome> RingCopy::run(Crew& crew) {
  if (PidSet pids; wish_.find_subjects && wish_.find_subjects(pids)) subjects_ = std::move(pids);
  // Traces that were stopped for nothing run again before anything is copied.
  const bool is_short = wish_.room != UINT64_MAX;
  std::vector<Step*> first;
  for (Step& step : steps_) {
    if (is_short || !step.part->holds.empty()) first.push_back(&step);
  }
  crew.share(first.size(), [&](std::size_t index) { survey(*first[index]); });

  Outcome postponed;
  for (const Step* step : first) {
    if (step->needed == true) postponed.needs += step->part->group.copy_bytes();
  }
  Result<Outcome> outcome = postponed.needs <= wish_.room ? copy(crew) : postponed;
  for (const Step& step : std::exchange(steps_, {})) {
    if (outcome)
      outcome->holds.insert(outcome->holds.end(), step.part->holds.begin(), step.part->holds.end());
  }
  return outcome;
}

// Returns how many steps concern CPUs that are known to be needed.
std::size_t RingCopy::put_urgent_first() {
  std::set<int> urgent = wish_.certain_cpus;
  for (const Step& step : steps_) {
    if (step.needed == true) urgent.insert(step.part->group.cpu());
  }
  const auto others = std::stable_partition(steps_.begin(), steps_.end(), [&](const Step& step) {
    return urgent.contains(step.part->group.cpu());
  });
  return static_cast<std::size_t>(others - steps_.begin());
}

// So that a frozen CPU need not wait until a large machine has been searched.
void RingCopy::secure(std::span<const Step> copied, int fd, std::uint64_t size) const {
  state::Capture index;
  index.set_unfinished(true);
  *index.mutable_clock() = index_.clock();
  *index.mutable_pt_info() = index_.pt_info();
  *index.mutable_job_ids() = index_.job_ids();
  for (const Step& step : copied) *index.add_rings() = step.part->ring;
  UniqueFd own{::fcntl(fd, F_DUPFD_CLOEXEC, 0)};
  if (own && Capture::seal(index, fd, size))
    wish_.secured(std::make_shared<Capture>(std::move(index), Mapping{}, std::move(own)));
}

Result<RingCopy::Outcome> RingCopy::copy(Crew& crew) {
  std::size_t size = kPageSize;
  for (const Step& step : steps_) size += step.part->group.copy_bytes();
  UniqueFd fd{wish_.job_ids.empty() ? -1 : ::memfd_create("itraced-capture", MFD_CLOEXEC)};
  if (fd && ::ftruncate(fd.get(), static_cast<off_t>(size)) != 0) fd.reset();
  ITRACE_TRY(buffer, map_buffer(fd, size));
  std::size_t offset = 0;
  for (const Step& step : steps_) {
    step.part->give_room(buffer.bytes(), offset, static_cast<bool>(fd));
    offset += step.part->group.copy_bytes();
  }
  const std::size_t urgent = subjects_ ? put_urgent_first() : steps_.size();
  std::atomic<std::size_t> urgent_left = urgent;
  crew.share(steps_.size(), [&](std::size_t index) {
    Step& step = steps_[index];
    survey(step);
    if (step.needed == true) step.copier->copy(*step.part);
    step.part->holds.clear();
    if (index < urgent && --urgent_left == 0 && fd && steps_.size() - urgent > kFewRings)
      secure(std::span{steps_}.first(urgent), fd.get(), buffer.size());
  });
  if (fd && !Capture::seal(index_, fd.get(), buffer.size())) fd.reset();
  return Outcome{
      std::make_shared<Capture>(std::move(index_), std::move(buffer), std::move(fd)), 0, {}};
}

}  // namespace itrace
