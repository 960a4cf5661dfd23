#include "daemon/courier/outbox.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

// Only crashes have signatures. Anything else is news once for each kind and service.
std::string topic_of(const state::Parcel& parcel) {
  const v1::Alert& alert = parcel.alert();
  return alert.signature().empty() ? alert.kind() + " " + parcel.service() : alert.signature();
}

}  // namespace

void Outbox::restore(const state::Outbox& saved) {
  sorted_ = {saved.sorted().begin(), saved.sorted().end()};
  for (const state::Outbox::Told& told : saved.told())
    destinations_[told.destination()].told = {told.signatures().begin(), told.signatures().end()};
  for (const Parcel& parcel : saved.parcels())
    destinations_[parcel.destination()].parcels.push_back(parcel);
}

state::Outbox Outbox::save() const {
  state::Outbox saved;
  saved.mutable_sorted()->Add(sorted_.begin(), sorted_.end());
  for (const auto& [name, destination] : destinations_) {
    state::Outbox::Told& told = *saved.add_told();
    told.set_destination(name);
    told.mutable_signatures()->Add(destination.told.begin(), destination.told.end());
    saved.mutable_parcels()->Add(destination.parcels.begin(), destination.parcels.end());
  }
  return saved;
}

void Outbox::set_destinations(const std::set<std::string>& names,
                              const std::vector<std::string>& known) {
  std::erase_if(destinations_, [&](const auto& each) { return !names.contains(each.first); });
  for (const std::string& name : names) {
    const auto [destination, added] = destinations_.try_emplace(name);
    if (added && name != kUpload) destination->second.told = {known.begin(), known.end()};
    destination->second.failures_in_a_row = 0;
  }
}

void Outbox::drop(Destination& destination, std::list<Parcel>::iterator parcel,
                  const std::string& why) {
  log::warn("{}: snapshot {} is given up: {}", parcel->destination(), parcel->id(), why);
  destination.counts.set_dropped(destination.counts.dropped() + 1);
  std::erase(destination.told, topic_of(*parcel));  // So that the next one like it is news.
  destination.parcels.erase(parcel);
}

std::vector<std::string> Outbox::reconcile(const std::vector<std::string>& ids) {
  const std::set<std::string> present{ids.begin(), ids.end()};
  std::erase_if(sorted_, [&](const std::string& id) { return !present.contains(id); });
  // One that is under way may yet arrive.
  if (const auto uploads = destinations_.find(kUpload);
      uploads != destinations_.end() && !uploads->second.busy) {
    std::list<Parcel>& parcels = uploads->second.parcels;
    for (auto next = parcels.begin(); next != parcels.end();) {
      if (const auto parcel = next++; !present.contains(parcel->id()))
        drop(uploads->second, parcel, "it has left the store");
    }
  }
  std::vector<std::string> fresh;
  std::ranges::copy_if(ids, std::back_inserter(fresh),
                       [&](const std::string& id) { return !sorted_.contains(id); });
  return fresh;
}

void Outbox::add(Parcel parcel, bool only_news) {
  const auto found = destinations_.find(parcel.destination());
  if (found == destinations_.end()) return;
  Destination& destination = found->second;
  if (found->first != kUpload) {
    const bool is_news = std::erase(destination.told, topic_of(parcel)) == 0;
    destination.told.push_back(topic_of(parcel));
    if (destination.told.size() > kMostTold) destination.told.pop_front();
    if (only_news && !is_news) return;
  }
  destination.parcels.push_back(std::move(parcel));
  if (destination.parcels.size() <= (found->first == kUpload ? kMostUploads : kMostAlerts)) return;
  std::map<std::string, std::size_t> counts;
  for (const Parcel& each : destination.parcels) ++counts[each.service()];
  drop(destination,
       std::ranges::max_element(destination.parcels, {},
                                [&](const Parcel& each) { return counts[each.service()]; }),
       "too many are waiting");
}

std::set<std::string> Outbox::waiting_uploads() const {
  std::set<std::string> ids;
  if (const auto uploads = destinations_.find(kUpload); uploads != destinations_.end()) {
    for (const Parcel& parcel : uploads->second.parcels) ids.insert(parcel.id());
  }
  return ids;
}

// One that always fails must not keep the others back.
const state::Parcel* Outbox::take(const std::string& destination) {
  Destination& chosen = destinations_.at(destination);
  if (chosen.busy || chosen.parcels.empty()) return nullptr;
  chosen.busy = true;
  return &*std::ranges::min_element(chosen.parcels, {}, &Parcel::failures);
}

Duration Outbox::finish(const Parcel& tried, const Result<>& outcome, std::int64_t now_ns) {
  const auto found = destinations_.find(tried.destination());
  if (found == destinations_.end()) return {};
  Destination& destination = found->second;
  v1::DestinationStatus& counts = destination.counts;
  destination.busy = false;
  std::list<Parcel>& parcels = destination.parcels;
  const auto parcel = std::ranges::find(parcels, tried.id(), &Parcel::id);
  if (outcome) {
    if (parcel != parcels.end()) parcels.erase(parcel);
    if (!counts.problem().empty()) log::info("{} works again", found->first);
    counts.set_sent(counts.sent() + 1);
    counts.clear_problem();
    destination.failures_in_a_row = 0;
    return {};
  }
  const std::string problem = printable(outcome.error().describe());
  counts.set_failures(counts.failures() + 1);
  counts.set_problem(problem);
  if (outcome.error().code == EBADMSG) {
    if (parcel != parcels.end()) drop(destination, parcel, problem);
    return {};
  }
  if (destination.failures_in_a_row == 0)
    log::warn("{} failed, and is tried again: {}", found->first, problem);
  if (parcel != parcels.end()) {
    *parcel = tried;
    parcel->set_failures(tried.failures() + 1);
  }
  while (found->first != kUpload && !parcels.empty() &&
         Duration{now_ns - parcels.front().queued_ns()} > kAlertLife)
    drop(destination, parcels.begin(), problem);
  const unsigned doublings = std::min(destination.failures_in_a_row++, 16U);
  return std::min<Duration>(std::chrono::seconds{1 << doublings}, kLongestPause);
}

void Outbox::describe(v1::Status& status) const {
  for (const auto& [name, destination] : destinations_) {
    v1::DestinationStatus& entry = *status.add_destinations() = destination.counts;
    entry.set_name(name);
    entry.set_waiting(static_cast<std::uint32_t>(destination.parcels.size()));
    if (!destination.parcels.empty())
      *entry.mutable_waiting_since() = google::protobuf::util::TimeUtil::NanosecondsToTimestamp(
          destination.parcels.front().queued_ns());
  }
}

}  // namespace itrace
