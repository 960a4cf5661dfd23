#include "daemon/process/regions.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kWorthMerging = 96;
constexpr std::size_t kGapsKept = 32;
// A memory file with more mappings than this is no program.
constexpr std::size_t kMostOfAProgram = 16;

// The addresses that programs and libraries have had.
class Occupied {
 public:
  explicit Occupied(const std::vector<const Region*>& regions) {
    for (const Region* region : regions) spans_.emplace_back(region->start, region->end);
    std::sort(spans_.begin(), spans_.end());
    for (std::size_t i = 1; i < spans_.size(); ++i) {
      spans_[i].second = std::max(spans_[i].second, spans_[i - 1].second);
    }
  }

  bool overlaps(std::uint64_t start, std::uint64_t end) const {
    const auto after = std::partition_point(spans_.begin(), spans_.end(),
                                            [&](const auto& span) { return span.first < end; });
    return after != spans_.begin() && std::prev(after)->second > start;
  }

 private:
  // By start, each with the highest end so far.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> spans_;
};

// Null if the two cannot be joined.
std::optional<std::uint64_t> gap_between(const Region& low, const Region& high,
                                         const Occupied& occupied) {
  if (low.file->inode != high.file->inode || low.file->path != high.file->path ||
      occupied.overlaps(low.start, high.end)) {
    return std::nullopt;
  }
  return high.start - std::min(high.start, low.end);
}

std::vector<Region> join_neighbours(std::vector<const Region*> regions, const Occupied& occupied) {
  std::sort(regions.begin(), regions.end(),
            [](const Region* a, const Region* b) { return a->start < b->start; });
  std::vector<std::uint64_t> gaps;
  for (std::size_t i = 1; i < regions.size(); ++i) {
    if (const auto gap = gap_between(*regions[i - 1], *regions[i], occupied)) gaps.push_back(*gap);
  }
  std::sort(gaps.rbegin(), gaps.rend());
  const std::uint64_t widest = gaps.size() > kGapsKept ? gaps[kGapsKept] : 0;

  std::vector<Region> joined;
  for (const Region* region : regions) {
    if (joined.empty() ||
        gap_between(joined.back(), *region, occupied).value_or(UINT64_MAX) > widest) {
      joined.push_back(*region);
    } else {
      joined.back().end = std::max(joined.back().end, region->end);
      joined.back().time_ns = std::min(joined.back().time_ns, region->time_ns);
    }
  }
  return joined;
}

}  // namespace

void rebuild_regions(Process& process, const std::vector<const Region*>& kept) {
  const auto old_chain = std::exchange(process.newest_region, nullptr);
  for (const Region* region : kept) process.add_region(*region);
}

std::vector<const Region*> visible_regions(const Process& process, std::uint64_t since_ns) {
  std::vector<const Region*> kept;
  std::map<std::uint64_t, std::uint64_t> covers;  // Start to end.
  for (const Region* region = process.newest_region.get(); region != nullptr;
       region = region->previous.get()) {
    const auto after = covers.upper_bound(region->start);
    if (after != covers.begin() && std::prev(after)->second >= region->end) continue;
    kept.push_back(region);
    if (region->time_ns < since_ns) covers[region->start] = region->end;
  }
  std::reverse(kept.begin(), kept.end());
  return kept;
}

bool may_be_compiled(std::uint64_t inode, std::string_view path) {
  return inode == 0 ? path != "[vdso]" && path != "[uprobes]" : path.starts_with("/memfd:");
}

bool is_jit_dump(std::string_view path) {
  return path.ends_with(".dump") && base_name(path).starts_with("jit-");
}

std::string jit_dump_of(const Process& process) {
  for (const Region* region = process.newest_region.get();
       region != nullptr && (region->time_ns == 0 || region->time_ns >= process.born_ns);
       region = region->previous.get()) {
    if (is_jit_dump(region->file->path)) return region->file->path;
  }
  return {};
}

bool is_anonymous(std::uint64_t inode, std::string_view path) {
  return inode == 0 ? path == "//anon" : path.starts_with("/anon_hugepage");
}

bool is_moved_code(const Process& process, const Region& region) {
  constexpr std::uint64_t kHugePage = 2 << 20;
  const Region* old = process.newest_region.get();
  while (old != nullptr && (old->end <= region.start || old->start >= region.end))
    old = old->previous.get();
  if (old == nullptr || old->file->inode == 0 || may_be_compiled(old->file->inode, old->file->path))
    return false;
  const auto fits = [](std::uint64_t outer, std::uint64_t inner, std::uint64_t slack) {
    return outer == inner || (inner % kHugePage == 0 && slack < kHugePage);
  };
  return fits(old->start, region.start, region.start - old->start) &&
         fits(old->end, region.end, old->end - region.end);
}

void merge_compiled_regions(Process& process) {
  const std::vector<const Region*> all = process.regions();
  std::map<std::uint64_t, std::size_t> by_inode;
  for (const Region* region : all) ++by_inode[region->file->inode];
  const auto is_compiled = [&](const Region* region) {
    const CodeFile& file = *region->file;
    return may_be_compiled(file.inode, file.path) && by_inode[file.inode] > kMostOfAProgram;
  };
  std::vector<const Region*> programs = all;
  std::erase_if(programs, is_compiled);
  const Occupied occupied{programs};

  // What comes before the first of them stays shared with forks.
  std::vector<const Region*> compiled;
  std::vector<Region> rest;
  for (const Region* region : all) {
    if (is_compiled(region) && !occupied.overlaps(region->start, region->end)) {
      compiled.push_back(region);
    } else if (!compiled.empty()) {
      rest.push_back(*region);
    }
  }
  if (compiled.size() < kWorthMerging) return;

  const auto old_chain = std::exchange(process.newest_region, compiled.front()->previous);
  for (Region& region : join_neighbours(compiled, occupied)) process.add_region(std::move(region));
  for (Region& region : rest) process.add_region(std::move(region));
}

}  // namespace itrace
