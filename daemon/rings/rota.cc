#include "daemon/rings/rota.h"

#include <algorithm>

namespace itrace {

std::vector<int> Rota::take_turn(const Cpus& cpus, bool thorough, std::uint64_t now_ns) {
  std::vector<std::pair<std::uint64_t, int>> queue;
  for (const int cpu : cpus.online) {
    if (thorough || !cpus.is_isolated(cpu))
      queue.emplace_back(seen_ns_.try_emplace(cpu, now_ns).first->second, cpu);
  }
  std::sort(queue.begin(), queue.end());
  const std::size_t count = thorough ? queue.size() : std::min(queue.size(), kCpusPerTurn);
  all_seen_since_ = count < queue.size() ? queue[count].first : now_ns;
  std::vector<int> turn;
  for (std::size_t i = 0; i < count; ++i) {
    turn.push_back(queue[i].second);
    seen_ns_[queue[i].second] = now_ns;
  }
  std::sort(turn.begin(), turn.end());
  return turn;
}

}  // namespace itrace
