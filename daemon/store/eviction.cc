#include "daemon/store/eviction.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace itrace {
namespace {

using Indexes = std::vector<std::size_t>;

std::vector<Indexes> by_service(const std::vector<Tenant>& snapshots) {
  std::vector<Indexes> services;
  for (std::size_t index = 0; index < snapshots.size(); ++index) {
    services.resize(std::max(services.size(), snapshots[index].service + 1));
    services[snapshots[index].service].push_back(index);
  }
  return services;
}

Indexes owned_by(const std::vector<Tenant>& snapshots, std::size_t service) {
  Indexes own;
  for (std::size_t index = 0; index < snapshots.size(); ++index) {
    if (snapshots[index].service == service) own.push_back(index);
  }
  return own;
}

// With `first_of_bug`, the other ones between its first and its latest.
Indexes surplus_of(const std::vector<Tenant>& snapshots, const Indexes& own,
                   bool first_of_bug = false) {
  Indexes surplus;
  for (std::size_t place = 1; place + 1 < own.size(); ++place) {
    if (snapshots[own[place]].removable && snapshots[own[place]].first_of_bug == first_of_bug)
      surplus.push_back(own[place]);
  }
  return surplus;
}

Indexes waiting_last(const std::vector<Tenant>& snapshots, Indexes order) {
  std::ranges::stable_partition(order,
                                [&](std::size_t index) { return !snapshots[index].waiting; });
  return order;
}

std::uint64_t removable_bytes(const std::vector<Tenant>& snapshots, const Indexes& indexes) {
  std::uint64_t bytes = 0;
  for (const std::size_t index : indexes) {
    bytes += snapshots[index].removable ? snapshots[index].bytes : 0;
  }
  return bytes;
}

}  // namespace

void merge_old_services(std::vector<Tenant>& snapshots) {
  struct Services {
    std::set<std::size_t> recent;
    std::size_t old = 0;  // The number that stands for all the others.
  };
  std::map<std::uint32_t, Services> by_user;
  for (auto tenant = snapshots.rbegin(); tenant != snapshots.rend(); ++tenant) {
    if (tenant->user == 0 || tenant->service == 0) continue;
    auto& [recent, old] = by_user[tenant->user];
    if (recent.size() < kRecentServicesPerUser) recent.insert(tenant->service);
    if (recent.contains(tenant->service)) continue;
    if (old == 0) old = tenant->service;
    tenant->service = old;
  }
}

void forget_old_bugs(std::vector<Tenant>& snapshots) {
  std::map<std::size_t, std::size_t> counts;
  for (auto tenant = snapshots.rbegin(); tenant != snapshots.rend(); ++tenant)
    tenant->first_of_bug =
        tenant->first_of_bug && ++counts[tenant->service] <= kRecentBugsPerService;
}

Indexes over_share(const std::vector<Tenant>& snapshots, std::size_t service, std::uint64_t bytes,
                   std::uint64_t room) {
  const Indexes own = owned_by(snapshots, service);
  std::uint64_t held = removable_bytes(snapshots, own) + bytes;
  Indexes victims;
  for (const std::size_t index : waiting_last(snapshots, surplus_of(snapshots, own))) {
    if (room >= bytes && held / kShareFactor <= room - bytes) break;
    victims.push_back(index);
    held -= snapshots[index].bytes;
    room += snapshots[index].bytes;
  }
  return victims;
}

Indexes surplus_order(const std::vector<Tenant>& snapshots) {
  // Each snapshot ranks by the surplus that its service will hold when its turn comes.
  std::vector<std::pair<std::uint64_t, std::size_t>> ranked;
  for (const Indexes& own : by_service(snapshots)) {
    const Indexes surplus = surplus_of(snapshots, own);
    std::uint64_t held = removable_bytes(snapshots, surplus);
    for (const std::size_t index : surplus) {
      ranked.emplace_back(UINT64_MAX - held, index);
      held -= snapshots[index].bytes;
    }
  }
  std::sort(ranked.begin(), ranked.end());
  Indexes order;
  order.reserve(ranked.size());
  for (const auto& [rank, index] : ranked) order.push_back(index);
  return waiting_last(snapshots, order);
}

Indexes full_order(const std::vector<Tenant>& snapshots) {
  Indexes firsts;
  Indexes latests;
  for (const Indexes& own : by_service(snapshots)) {
    for (const std::size_t index : surplus_of(snapshots, own, true)) firsts.push_back(index);
    if (own.size() > 1) firsts.push_back(own.front());
    if (!own.empty()) latests.push_back(own.back());
  }
  Indexes order = surplus_order(snapshots);
  for (Indexes* group : {&firsts, &latests}) {
    std::sort(group->begin(), group->end());
    std::copy_if(group->begin(), group->end(), std::back_inserter(order),
                 [&](std::size_t index) { return snapshots[index].removable; });
  }
  return waiting_last(snapshots, order);
}

Indexes eviction_order(const std::vector<Tenant>& snapshots, std::size_t service, bool by_hand) {
  const Indexes own = owned_by(snapshots, service);
  if (own.empty()) return full_order(snapshots);
  if (own.size() == 1) {
    Indexes order = surplus_order(snapshots);
    if (snapshots[own.back()].removable) order.push_back(own.back());  // The new one succeeds it.
    return waiting_last(snapshots, order);
  }
  Indexes order = surplus_of(snapshots, own);
  // The new one succeeds the latest, unless that is all there is of a bug.
  const Tenant& latest = snapshots[own.back()];
  if (latest.removable && !latest.first_of_bug) order.push_back(own.back());
  for (const std::size_t index : surplus_of(snapshots, own, true)) order.push_back(index);
  if (latest.removable && latest.first_of_bug) order.push_back(own.back());
  if (by_hand && snapshots[own.front()].removable) order.push_back(own.front());
  return waiting_last(snapshots, order);
}

}  // namespace itrace
