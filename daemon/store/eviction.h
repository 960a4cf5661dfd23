// Which snapshots give way when room is needed. It looks at no file.
//
// A service's surplus is all its snapshots but the first, the latest, and the first of each recent
// bug. Two rules keep a crash loop from harming anybody else:
//  - A service drops its own surplus so as to hold at most kShareFactor times the room that it
//    leaves free. One service thus takes two thirds of the store at most, and room remains.
//  - Only a service that lacks a first or a latest snapshot may evict another's.
// A user can make any number of services, so only the most recent ones of each count apart.
#pragma once

#include <cstdint>
#include <vector>

namespace itrace {

inline constexpr std::uint64_t kShareFactor = 2;
inline constexpr std::size_t kRecentServicesPerUser = 8;
inline constexpr std::size_t kRecentBugsPerService = 16;

struct Tenant {
  std::size_t service = 0;  // A small number.
  std::uint64_t bytes = 0;
  bool removable = true;   // Neither pinned nor being read.
  std::uint32_t user = 0;  // Who made the service up; zero if only root can have.
  bool first_of_bug = false;
  bool waiting = false;  // To be uploaded. Of those that may go, it goes last.
};

// Makes one service of each user's less recent ones. Service 0, which asks for room, stays apart.
void merge_old_services(std::vector<Tenant>& snapshots);
// A program can make up any number of bugs, so only each service's latest keep their mark.
void forget_old_bugs(std::vector<Tenant>& snapshots);

// All take the snapshots oldest first, and return indexes into them, in the order to evict.

// What `service` drops to stay within its share, before it adds `bytes` where `room` is free.
std::vector<std::size_t> over_share(const std::vector<Tenant>& snapshots, std::size_t service,
                                    std::uint64_t bytes, std::uint64_t room);

// Everything that may go when a new snapshot of `service` does not fit. Its own first one goes
// last of all, and only if the new one was asked for by hand.
std::vector<std::size_t> eviction_order(const std::vector<Tenant>& snapshots, std::size_t service,
                                        bool by_hand = false);

// The surplus of all services, taking from the largest at each turn.
std::vector<std::size_t> surplus_order(const std::vector<Tenant>& snapshots);

// The surplus; then the first snapshots of services that have a later one; then the rest.
std::vector<std::size_t> full_order(const std::vector<Tenant>& snapshots);

}  // namespace itrace
