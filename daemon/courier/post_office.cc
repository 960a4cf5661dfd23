#include "daemon/courier/post_office.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "daemon/rings/clock.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"
#include "lib/base/nobody.h"
#include "lib/base/text.h"
#include "lib/snapshot/subject.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using state::Parcel;

constexpr auto kLookEvery = 1min;
// A crash goes without its signature after that.
constexpr auto kPatience = 1min;
constexpr std::size_t kLargestOutbox = 64 * kMiB;
constexpr std::size_t kLongestService = 256;
constexpr std::string_view kNotify = "notify.";

bool wants(const Interest& interest, const v1::Snapshot& snapshot) {
  return std::ranges::any_of(interest.on,
                             [&](TriggerKind kind) { return snapshot.trigger().kind() == kind; }) &&
         snapshot_matches(interest.match, snapshot);
}

std::string command_to_fetch(const std::string& id, const UploadConfig* upload) {
  if (upload == nullptr) return "itracectl show " + id;
  const bool is_plain = upload->url.find_first_of(" '\"$`\\&;|<>()*?![]{}#") == std::string::npos;
  return fmt::format("itracectl --store {0}{1}{0} show {2}", is_plain ? "" : "'", upload->url, id);
}

// A fleet that has lost its server at one moment should not come back at one.
Duration scattered(Duration pause) {
  std::random_device random;
  return std::chrono::duration_cast<Duration>(pause *
                                              std::uniform_real_distribution{0.5, 1.0}(random));
}

}  // namespace

PostOffice::PostOffice(Loop& loop, Store& store, const BugLedger& bugs)
    : loop_(loop),
      store_(store),
      bugs_(bugs),
      path_(store.path() + "/outbox"),
      inbox_(loop),
      look_timer_(loop) {
  const auto content = read_file(path_, kLargestOutbox);
  state::Outbox saved;
  in_use_ = content && saved.ParseFromString(*content);
  if (in_use_) outbox_.restore(saved);
  if (content && !in_use_) log::warn("the outbox was damaged, so what was waiting is not sent");
}

PostOffice::~PostOffice() {
  pauses_.clear();
  settings_.reset();
  lanes_.clear();
  clerk_.reset();
  inbox_.wait_and_run(std::chrono::steady_clock::now());
  if (!saving_ && !unsaved_) return;
  if (in_use_) (void)replace_file(path_, outbox_.save().SerializeAsString());
  if (!in_use_) ::unlink(path_.c_str());
}

void PostOffice::configure(const Config& config) {
  settings_ = std::make_shared<const Settings>(Settings{config.courier, config.privacy.exclude});
  std::set<std::string> names;
  for (const auto& [name, receiver] : config.courier.notify)
    names.insert(std::string{kNotify} + name);
  if (!config.courier.upload.url.empty()) names.insert(Outbox::kUpload);
  std::vector<std::string> known;
  for (const v1::Bug* bug : bugs_.list()) known.push_back(bug->signature());
  outbox_.set_destinations(names, known);
  pauses_.clear();
  for (const std::string& name : names) pauses_.try_emplace(name, loop_);

  const bool was_in_use = std::exchange(in_use_, !names.empty());
  if (!was_in_use && !in_use_) return;
  if (!clerk_) clerk_.emplace("itraced-post", store_);
  // What was saved before anybody asked for it stays here.
  for (const std::string& id : was_in_use ? std::vector<std::string>{} : store_.ids())
    outbox_.mark_sorted(id);
  save();
  wake();
  for (const std::string& name : names) dispatch(name);
}

void PostOffice::wake() {
  if (!in_use_ || !settings_) return;
  woken_meanwhile_ = sorting_;
  if (sorting_) return;
  look_timer_.start(kLookEvery, [this] { wake(); });
  const std::vector<std::string> fresh = outbox_.reconcile(store_.ids());
  std::erase_if(unsorted_since_,
                [&](const auto& each) { return std::ranges::count(fresh, each.first) == 0; });
  const auto now = std::chrono::steady_clock::now();
  std::vector<std::pair<std::string, bool>> work;
  for (const std::string& id : fresh)
    work.emplace_back(id, now - unsorted_since_.try_emplace(id, now).first->second < kPatience);
  protect();
  if (work.empty()) return;
  // One for each task, so that the outbox is written in between.
  sorting_ = clerk_->post([this, &clerk = *clerk_, work = std::move(work), settings = settings_] {
    for (const auto& [id, waits] : work) {
      auto parcels = pack(clerk, id, *settings, waits);
      if (!parcels) continue;
      return to_loop_([this, id = id, parcels = std::move(*parcels)] {
        sorting_ = false;
        accept(id, parcels);
        wake();
      });
    }
    to_loop_([this] {
      sorting_ = false;
      if (woken_meanwhile_) wake();
    });
  });
}

std::optional<std::vector<Parcel>> PostOffice::pack(Carrier& clerk, const std::string& id,
                                                    const Settings& settings, bool waits) {
  std::vector<Parcel> parcels;
  v1::Snapshot snapshot;
  // A receiver's program that crashes would otherwise be told of that, for ever.
  if (!store_.get(id, snapshot) || snapshot.damaged() || snapshot.trigger().uid() == kCourierUser)
    return parcels;
  if (waits && snapshot.trigger().kind() == TriggerKind::kCrash && !snapshot.has_analysis())
    return std::nullopt;
  Parcel blank;
  blank.set_id(id);
  blank.set_service(valid_utf8(snapshot.service().substr(0, kLongestService)));
  blank.set_queued_ns(wall_clock_ns());
  const UploadConfig& upload = settings.courier.upload;
  const bool uploads = !upload.url.empty() && wants(upload.interest, snapshot);
  if (uploads) {
    parcels.emplace_back(blank).set_destination(Outbox::kUpload);
    if (snapshot.has_analysis()) *parcels.back().mutable_analysis() = snapshot.analysis();
  }
  for (const auto& [name, receiver] : settings.courier.notify) {
    if (!wants(receiver.interest, snapshot)) continue;
    if (!blank.has_alert()) {
      *blank.mutable_alert() = clerk.write_alert(snapshot);
      blank.mutable_alert()->set_fetch(command_to_fetch(id, uploads ? &upload : nullptr));
    }
    parcels.emplace_back(blank).set_destination(std::string{kNotify} + name);
  }
  return parcels;
}

void PostOffice::accept(const std::string& id, std::vector<Parcel> parcels) {
  // The daemon is stopping, and may have cut the analysis short. The next one sorts it.
  if (!settings_) return;
  outbox_.mark_sorted(id);
  for (Parcel& parcel : parcels) {
    const std::string destination = parcel.destination();
    if (!pauses_.contains(destination)) continue;
    for (const v1::Bug* bug : parcel.has_alert() ? bugs_.list() : std::vector<const v1::Bug*>{}) {
      if (bug->signature() == parcel.alert().signature())
        parcel.mutable_alert()->set_count(static_cast<std::uint32_t>(bug->count()));
    }
    if (!parcel.alert().signature().empty())
      parcel.mutable_alert()->set_count(std::max(parcel.alert().count(), 1U));
    const bool only_news =
        parcel.has_alert() &&
        settings_->courier.notify.at(destination.substr(kNotify.size())).new_signatures_only;
    outbox_.add(std::move(parcel), only_news);
    dispatch(destination);
  }
  save();
}

void PostOffice::dispatch(const std::string& destination) {
  const auto pause = pauses_.find(destination);
  if (pause == pauses_.end() || pause->second.pending()) return;
  const Parcel* next = outbox_.take(destination);
  if (next == nullptr) return;
  auto lane = std::ranges::find(lanes_, false, &Lane::busy);
  if (lane == lanes_.end()) lane = lanes_.emplace(lanes_.end(), store_);
  lane->busy =
      lane->carrier.post([this, &lane = *lane, parcel = *next, settings = settings_]() mutable {
        const CourierConfig& config = settings->courier;
        const Result<> outcome =
            parcel.has_alert()
                ? lane.carrier.notify(parcel,
                                      config.notify.at(parcel.destination().substr(kNotify.size())))
                : lane.carrier.upload(parcel, config.upload, settings->excluded);
        to_loop_([this, &lane, parcel, outcome] {
          if (settings_) lane.busy = false;
          if (!settings_ && !outcome && parcel.unfinished().empty()) return;
          const Duration length = outbox_.finish(parcel, outcome, wall_clock_ns());
          save();
          const std::string& name = parcel.destination();
          if (const auto timer = pauses_.find(name); timer != pauses_.end())
            timer->second.start(scattered(length), [this, name] { dispatch(name); });
        });
      });
}

// One that has yet to be sorted may be for upload too.
void PostOffice::protect() {
  std::set<std::string> ids = outbox_.waiting_uploads();
  if (pauses_.contains(Outbox::kUpload)) {
    for (const auto& [id, since] : unsorted_since_) ids.insert(id);
  }
  store_.set_waiting(std::move(ids));
}

void PostOffice::save() {
  protect();
  unsaved_ = true;
  if (saving_ || !settings_) return;
  saving_ = clerk_->post([this, keeps = in_use_, content = outbox_.save().SerializeAsString()] {
    const Result<> written = keeps ? replace_file(path_, content) : Result<>{};
    if (!keeps) ::unlink(path_.c_str());
    to_loop_([this, written] {
      saving_ = false;
      problem_ = written ? ""
                         : "what waits to be sent would not outlast a restart: " +
                               written.error().describe();
      if (unsaved_) save();
    });
  });
  unsaved_ = !saving_;
}

void PostOffice::describe(v1::Status& status) const {
  outbox_.describe(status);
  if (!problem_.empty()) status.add_warnings(valid_utf8(problem_));
}

}  // namespace itrace
