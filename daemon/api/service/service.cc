#include "daemon/api/service/service.h"

#include <fmt/core.h>

#include "daemon/api/service/audit.h"
#include "daemon/api/service/validate.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace::api {
namespace {

constexpr std::size_t kMaxDiskRequests = 512;

// Taking or pinning a snapshot gives no right to learn what ran on the machine.
v1::Snapshot as_seen_by(const Caller& caller, v1::Snapshot snapshot, bool whole = false) {
  if (!check_access(caller, snapshot)) summarize(snapshot);
  if (!whole) abridge(snapshot, caller.largest_reply);
  if (caller.roles.contains(Role::kRead)) return snapshot;
  v1::Snapshot bare;
  bare.set_id(snapshot.id());
  bare.set_path(snapshot.path());
  *bare.mutable_time() = snapshot.time();
  bare.mutable_trigger()->set_kind(snapshot.trigger().kind());
  bare.set_correlation_id(snapshot.correlation_id());
  bare.set_pinned(snapshot.pinned());
  return bare;
}

// The store's growth would tell whether a snapshot's MATCH had found anything.
v1::Status as_seen_by(const Caller& caller, v1::Status status) {
  if (caller.roles.contains(Role::kRead)) return status;
  status.clear_privacy_rules();
  status.clear_recent_bugs();
  for (v1::DestinationStatus& each : *status.mutable_destinations()) each.clear_problem();
  status.mutable_history()->clear_size_bytes();
  status.mutable_store()->clear_size_bytes();
  status.mutable_store()->clear_free_bytes();
  return status;
}

template <typename T>
Result<T> audited(const Caller& caller, std::string_view action, Result<T> result) {
  if (!result) audit_failure(caller, action, result.error());
  return result;
}

template <typename T>
Result<> verdict_on(const Result<T>& value) {
  return value ? Result<>{} : fail(value.error());
}

}  // namespace

class Service::Loan final : public Stream<v1::LendResponse> {
 public:
  Loan(Service& service, Caller caller, Quota::Slot slot)
      : service_(service),
        loop_(service.loop_),
        caller_(std::move(caller)),
        slot_(std::move(slot)) {}

  // The key is only compared. A later loan at this address posts after this task, so they cannot
  // be confused.
  ~Loan() override {
    loop_.post([&service = service_, key = this, caller = caller_] {
      if (service.loans_.erase(key) > 0) audit(caller, "lend", "returned Intel PT");
    });
  }

  void next(Reply<std::optional<v1::LendResponse>> reply) override {
    if (std::exchange(asked_, true)) return;
    loop_.post([&service = service_, key = this, caller = caller_, reply = std::move(reply)] {
      v1::LendResponse response;
      service.loans_[key] = service.recorder_.lend(response);
      audit(caller, "lend", "borrowed Intel PT");
      reply(response);
    });
  }

 private:
  Service& service_;  // Used only by tasks, which do not run once it is gone.
  Mailbox loop_;
  Caller caller_;
  Quota::Slot slot_;
  bool asked_ = false;
};

// A snapshot that a client has asked for. Loop thread only, once it is made.
class Service::Taking {
 public:
  Taking(Service& service, Caller caller, bool whole, Reply<v1::Snapshot> reply, Quota::Slot slot)
      : service_(service),
        caller_(std::move(caller)),
        whole_(whole),
        reply_(std::move(reply)),
        slot_(std::move(slot)) {}

  void named(const std::string& id) {
    id_ = id;
    if (!caller_.patience) return;
    timer_.emplace(service_.timers_).start(*caller_.patience, [this] {
      service_.unsaved_.add(id_);
      v1::Snapshot bare;
      bare.set_id(id_);
      std::exchange(reply_, nullptr)(std::move(bare));
    });
  }

  void done(Result<v1::Snapshot> snapshot) {
    timer_.reset();
    service_.unsaved_.remove(id_);
    if (snapshot) audit(caller_, "take", "took snapshot " + id_);
    if (!reply_) return snapshot ? void() : audit_failure(caller_, "take", snapshot.error());
    if (!snapshot) return reply_(std::move(snapshot));
    reply_(as_seen_by(caller_, std::move(*snapshot), whole_));
  }

 private:
  Service& service_;
  Caller caller_;
  bool whole_;
  Reply<v1::Snapshot> reply_;  // Null once it has been used.
  Quota::Slot slot_;
  std::string id_;
  std::optional<Timer> timer_;
};

Service::Service(Loop& loop, RecorderControl& recorder, Store& store)
    : recorder_(recorder),
      store_(store),
      timers_(loop),
      loop_(loop),
      events_(recorder.watch([this](const v1::Event& event) { watchers_.publish(event); })),
      downloads_(store, unsaved_),
      disk_("itraced-query", kMaxDiskRequests) {}

Service::~Service() { loop_.close(); }

Result<> Service::admit(const Caller& caller, std::string_view action, std::optional<Role> role) {
  Result<> verdict;
  if (caller.roles.empty() && !role) {
    verdict = fail(EACCES, fmt::format("{} has no role", caller.identity), caller.remedy);
  } else if (role && !caller.roles.contains(*role)) {
    verdict = fail(EACCES, fmt::format("{} lacks the role {}", caller.identity, role_name(*role)),
                   caller.remedy);
  } else if (!(role ? rate_ : status_rate_).allow(caller.identity)) {
    verdict = fail(EAGAIN,
                   fmt::format("{} is over its limit of {} requests a second", caller.identity,
                               kRequestsPerSecond),
                   "slow down and try again");
  }
  return audited(caller, action, std::move(verdict));
}

template <typename T>
void Service::run(const Caller& caller, Operation operation, Result<> valid, Reply<T> reply,
                  std::function<void(const Reply<T>&)> work) {
  if (auto admitted = admit(caller, operation.action, operation.role); !admitted) {
    return reply(fail(admitted.error()));
  }
  const Reply<T> logged = [caller, operation, reply = std::move(reply)](Result<T> result) {
    reply(audited(caller, operation.action, std::move(result)));
  };
  if (!valid) return logged(fail(std::move(valid.error())));
  // Reading for somebody who has gone would only keep the others waiting.
  const bool reads = operation.role.value_or(Role::kRead) == Role::kRead;
  Task task = [reads, presence = caller.presence, logged, work = std::move(work)] {
    if (!reads || !presence || !presence->expired()) work(logged);
  };
  if (operation.where == Where::kHere) return task();
  if (operation.where == Where::kLoop) return loop_.post(std::move(task));
  unsaved_.after(operation.snapshot, [this, task = std::move(task), logged] {
    if (disk_.try_post(task)) return;
    logged(fail(EAGAIN, fmt::format("{} requests wait for the disk", kMaxDiskRequests),
                "try again shortly"));
  });
}

void Service::get_status(const Caller& caller, const v1::GetStatusRequest& /*request*/,
                         Reply<v1::Status> reply) {
  run<v1::Status>(
      caller, {"status", std::nullopt, Where::kLoop}, {}, std::move(reply),
      [this, caller](const auto& done) { done(as_seen_by(caller, recorder_.status())); });
}

void Service::take_snapshot(const Caller& caller, const v1::TakeSnapshotRequest& request,
                            Reply<v1::Snapshot> reply) {
  auto wanted = to_request(request);
  if (wanted && caller.asked) wanted->arrived = *caller.asked;
  run<v1::Snapshot>(
      caller, {"take", Role::kTake, Where::kHere}, verdict_on(wanted), std::move(reply),
      [&](const auto& done) {
        auto slot = snapshot_quota_.take(caller.identity);
        if (!slot) return done(fail(slot.error()));
        const auto taking =
            std::make_shared<Taking>(*this, caller, request.whole(), done, std::move(*slot));
        recorder_.take(
            *wanted, {caller.name, caller.is_root, caller.roles.contains(Role::kRead)},
            {std::bind_front(&Taking::named, taking), std::bind_front(&Taking::done, taking)});
      });
}

void Service::list_snapshots(const Caller& caller, const v1::ListSnapshotsRequest& request,
                             Reply<v1::ListSnapshotsResponse> reply) {
  const auto query = to_query(request);
  run<v1::ListSnapshotsResponse>(caller, {"list", Role::kRead, Where::kDisk}, verdict_on(query),
                                 std::move(reply), [this, caller, query](const auto& done) {
                                   std::vector<v1::Snapshot> page;
                                   const auto token = store_.list(*query, page);
                                   if (!token) return done(fail(token.error()));
                                   v1::ListSnapshotsResponse response;
                                   for (v1::Snapshot& snapshot : page)
                                     *response.add_snapshots() = std::move(snapshot);
                                   response.set_next_page_token(*token);
                                   audit(caller, "list",
                                         fmt::format("listed {} of the snapshots", page.size()));
                                   done(std::move(response));
                                 });
}

void Service::list_bugs(const Caller& caller, const v1::ListBugsRequest& request,
                        Reply<v1::ListBugsResponse> reply) {
  const auto query = to_query(request);
  run<v1::ListBugsResponse>(
      caller, {"list-bugs", Role::kRead, Where::kLoop}, verdict_on(query), std::move(reply),
      [this, caller, query](const auto& done) {
        constexpr std::size_t kFraming = 8;
        const std::vector<const v1::Bug*> bugs = recorder_.list_bugs(query->match, query->since_ns);
        std::size_t first = bugs.size();
        for (std::size_t bytes = kFraming; first != 0; --first) {
          if ((bytes += bugs[first - 1]->ByteSizeLong() + kFraming) > caller.largest_reply) break;
        }
        v1::ListBugsResponse response;
        response.set_omitted(static_cast<std::uint32_t>(first));
        for (const v1::Bug* bug : std::span{bugs}.subspan(first)) *response.add_bugs() = *bug;
        audit(caller, "list-bugs", "listed the bugs");
        done(std::move(response));
      });
}

void Service::get_snapshot(const Caller& caller, const v1::GetSnapshotRequest& request,
                           Reply<v1::Snapshot> reply) {
  run<v1::Snapshot>(caller, {"get", Role::kRead, Where::kDisk, request.id()},
                    validate_id(request.id()), std::move(reply),
                    [this, caller, request](const auto& done) {
                      v1::Snapshot snapshot;
                      const auto found = store_.get(request.id(), snapshot).and_then([&] {
                        return check_access(caller, snapshot);
                      });
                      if (!found) return done(fail(found.error()));
                      audit(caller, "get", "read snapshot " + snapshot.id());
                      done(as_seen_by(caller, std::move(snapshot), request.whole()));
                    });
}

void Service::delete_snapshot(const Caller& caller, const v1::DeleteSnapshotRequest& request,
                              Reply<v1::DeleteSnapshotResponse> reply) {
  run<v1::DeleteSnapshotResponse>(caller, {"delete", Role::kAdminister, Where::kDisk, request.id()},
                                  validate_id(request.id()), std::move(reply),
                                  [this, caller, request](const auto& done) {
                                    const auto id = store_.remove(request.id());
                                    if (!id) return done(fail(id.error()));
                                    audit(caller, "delete", "deleted snapshot " + *id);
                                    v1::DeleteSnapshotResponse response;
                                    response.set_id(*id);
                                    done(std::move(response));
                                  });
}

void Service::pin_snapshot(const Caller& caller, const v1::PinSnapshotRequest& request,
                           Reply<v1::Snapshot> reply) {
  run<v1::Snapshot>(
      caller, {"pin", Role::kAdminister, Where::kDisk, request.id()}, validate_id(request.id()),
      std::move(reply), [this, caller, request](const auto& done) {
        const auto id = store_.pin(request.id(), request.pinned());
        if (!id) return done(fail(id.error()));
        audit(caller, "pin", (request.pinned() ? "pinned snapshot " : "unpinned snapshot ") + *id);
        v1::Snapshot snapshot;
        if (const auto found = store_.get(*id, snapshot); !found) return done(fail(found.error()));
        done(as_seen_by(caller, std::move(snapshot)));
      });
}

void Service::pause(const Caller& caller, const v1::PauseRequest& request,
                    Reply<v1::Status> reply) {
  const auto length = to_length(request);
  run<v1::Status>(caller, {"pause", Role::kAdminister, Where::kLoop}, verdict_on(length),
                  std::move(reply), [this, caller, length](const auto& done) {
                    recorder_.pause(*length);
                    audit(caller, "pause", "paused recording");
                    done(as_seen_by(caller, recorder_.status()));
                  });
}

void Service::resume(const Caller& caller, const v1::ResumeRequest& /*request*/,
                     Reply<v1::Status> reply) {
  run<v1::Status>(caller, {"resume", Role::kAdminister, Where::kLoop}, {}, std::move(reply),
                  [this, caller](const auto& done) {
                    recorder_.resume();
                    audit(caller, "resume", "resumed recording");
                    done(as_seen_by(caller, recorder_.status()));
                  });
}

void Service::add_trigger(const Caller& caller, const v1::AddTriggerRequest& request,
                          Reply<v1::TriggerStatus> reply) {
  const auto config = to_trigger(request);
  run<v1::TriggerStatus>(
      caller, {"add-trigger", Role::kAdminister, Where::kLoop}, verdict_on(config),
      std::move(reply), [this, caller, request, config](const auto& done) {
        const std::string deed =
            fmt::format("added trigger {}: {}", request.name(),
                        join({request.settings().begin(), request.settings().end()}, " "));
        recorder_.add_trigger(*config, [caller, deed, done](auto trigger) {
          if (trigger) audit(caller, "add-trigger", deed);
          done(std::move(trigger));
        });
      });
}

void Service::list_triggers(const Caller& caller, const v1::ListTriggersRequest& /*request*/,
                            Reply<v1::ListTriggersResponse> reply) {
  run<v1::ListTriggersResponse>(caller, {"list-triggers", Role::kRead, Where::kLoop}, {},
                                std::move(reply), [this, caller](const auto& done) {
                                  audit(caller, "list-triggers", "listed the triggers");
                                  done(recorder_.list_triggers());
                                });
}

void Service::remove_trigger(const Caller& caller, const v1::RemoveTriggerRequest& request,
                             Reply<v1::RemoveTriggerResponse> reply) {
  run<v1::RemoveTriggerResponse>(
      caller, {"remove-trigger", Role::kAdminister, Where::kLoop}, validate(request),
      std::move(reply), [this, caller, request](const auto& done) {
        const auto removed = recorder_.remove_trigger(request.name());
        if (!removed) return done(fail(removed.error()));
        audit(caller, "remove-trigger", "removed trigger " + request.name());
        done(v1::RemoveTriggerResponse{});
      });
}

StreamResult<v1::SnapshotChunk> Service::download_snapshot(
    const Caller& caller, const v1::DownloadSnapshotRequest& request) {
  ITRACE_CHECK(admit(caller, "download", Role::kRead));
  ITRACE_CHECK(audited(caller, "download", validate_id(request.id())));
  return audited(caller, "download", downloads_.start(caller, request.id(), request.offset()));
}

StreamResult<v1::LendResponse> Service::lend(const Caller& caller,
                                             const v1::LendRequest& /*request*/) {
  ITRACE_CHECK(admit(caller, "lend", Role::kAdminister));
  ITRACE_TRY(slot, audited(caller, "lend", loan_quota_.take(caller.identity)));
  return std::make_shared<Loan>(*this, caller, std::move(slot));
}

StreamResult<v1::Event> Service::watch(const Caller& caller, const v1::WatchRequest& /*request*/) {
  ITRACE_CHECK(admit(caller, "watch", Role::kRead));
  ITRACE_TRY(stream, audited(caller, "watch", watchers_.add(caller.identity)));
  audit(caller, "watch", "began to watch events");
  return std::move(stream);
}

}  // namespace itrace::api
