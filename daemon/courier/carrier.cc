#include "daemon/courier/carrier.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "daemon/store/store.h"
#include "itrace/state/analyst.pb.h"
#include "lib/base/folder.h"
#include "lib/base/input_file.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"
#include "lib/snapshot/subject.h"

namespace itrace {
namespace {

constexpr std::size_t kLargestAlert = 16 * kKiB;
constexpr std::size_t kLongestText = 512;
// Of a snapshot on which the analyst dies or hangs.
constexpr std::uint32_t kMostTries = 3;
constexpr std::string_view kInSnapshot = "snapshot/";

state::Question question_about(const v1::Snapshot& snapshot, state::Question::Topic topic) {
  state::Question question;
  *question.mutable_manifest() = snapshot;
  question.set_topic(topic);
  return question;
}

// Code goes apart.
Result<> list_files(int folder, const v1::Snapshot& snapshot, state::Errand::Upload& task) {
  std::set<std::string> code;
  for (const v1::Code& each : snapshot.code()) code.insert(each.file());
  ITRACE_TRY(entries, walk_folder(folder));
  for (const FolderEntry& entry : entries) {
    if (S_ISREG(entry.status.st_mode) && !code.contains(entry.path) &&
        printable(entry.path) == entry.path)
      task.add_files(entry.path);
  }
  ITRACE_TRY(text, manifest_text(snapshot));
  return parse_manifest(text, *task.mutable_manifest());
}

}  // namespace

Carrier::~Carrier() {
  analyst_.cancel();
  courier_.cancel();
}

// A lease is not kept, since it would keep the snapshot from making room for a newer one.
Result<UniqueFd> Carrier::open_folder(const std::string& id) {
  ITRACE_TRY(lease, store_.lease(id));
  return open_at(lease->dir(), ".", O_RDONLY | O_DIRECTORY);
}

Result<UniqueFd> Carrier::redact(const v1::Snapshot& snapshot, int folder, state::Parcel& parcel) {
  auto package =
      analyst_.ask_for_file(question_about(snapshot, state::Question::REDACTION), files_in(folder));
  analyst_.dismiss();
  // If it was evicted meanwhile, files may have been missing.
  if (!store_.contains(snapshot.id())) return fail(EBADMSG, "it has left the store");
  if (package) return package;
  if (package.error().code == EPIPE) parcel.set_harm(parcel.harm() + 1);
  if (parcel.harm() >= kMostTries) package.error().code = EBADMSG;
  return fail_in("redacting it", package.error());
}

v1::Alert Carrier::write_alert(const v1::Snapshot& snapshot) {
  const v1::Trigger& trigger = snapshot.trigger();
  const auto answer = open_folder(snapshot.id()).and_then([&](const UniqueFd& folder) {
    return analyst_.ask(question_about(snapshot, state::Question::ALERT), files_in(folder.get()));
  });
  analyst_.dismiss();
  v1::Alert alert;
  if (!answer || answer->size() > kLargestAlert || !alert.ParseFromString(*answer)) {
    alert.Clear();
    alert.set_headline(printable(fmt::format("{} (pid {}) caused a {} snapshot", trigger.comm(),
                                             trigger.pid(), trigger.kind())));
    alert.add_explanation("The snapshot could not be analysed.");
  }
  const auto cut = [](const std::string& text) { return printable(text.substr(0, kLongestText)); };
  alert.set_id(snapshot.id());
  *alert.mutable_time() = snapshot.time();
  alert.set_kind(trigger.kind());
  alert.set_signature(snapshot.analysis().signature());
  alert.set_site(cut(snapshot.analysis().site()));
  alert.set_host(cut(snapshot.host().hostname()));
  alert.set_pid(trigger.pid());
  alert.set_exe(cut(trigger.exe()));
  alert.set_unit(cut(trigger.unit()));
  set_pod(pod_of(trigger), alert);
  return alert;
}

// The daemon opens the files of secrets for the courier, and never reads them.
Result<> Carrier::send(state::Errand& errand, const std::string& ca, const Helper::Files& files) {
  for (const char* name : {"http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"}) {
    if (const char* value = ::secure_getenv(name))
      (*errand.mutable_environment())[name] = valid_utf8(value);
  }
  errand.set_has_ca(!ca.empty());
  const auto answer = courier_.ask_for_file(errand, [&](const std::string& name) {
    return name == "ca" ? open_regular_file(ca) : files(name);
  });
  courier_.dismiss();
  ITRACE_CHECK(answer.map([](const UniqueFd& /*empty*/) {}));
  return {};
}

Result<> Carrier::notify(const state::Parcel& parcel, const NotifyConfig& config) {
  state::Errand errand;
  *errand.mutable_parcel() = parcel;
  state::Errand::Notify& task = *errand.mutable_notify();
  task.mutable_exec()->Add(config.exec.begin(), config.exec.end());
  task.set_url(config.url);
  task.mutable_filter()->Add(config.filter.begin(), config.filter.end());
  return send(errand, config.ca, [](const std::string& /*name*/) -> Result<UniqueFd> {
    return fail(ENOENT, "a notification has no files");
  });
}

Result<> Carrier::upload(state::Parcel& parcel, const UploadConfig& config,
                         const Matcher& excluded) {
  const auto folder = open_folder(parcel.id());
  if (!folder && folder.error().code != ENOENT) return fail(EAGAIN, folder.error().message);
  v1::Snapshot snapshot;
  if (!folder || !store_.get(parcel.id(), snapshot)) return fail(EBADMSG, "it has left the store");
  if (!parcel.has_analysis() && snapshot.has_analysis())
    *parcel.mutable_analysis() = snapshot.analysis();
  if (snapshot.damaged()) return fail(EBADMSG, "it is damaged");
  if (std::ranges::any_of(snapshot.processes(), [&](const v1::Process& each) {
        return excluded.matches_any(subject_of(each));
      }))
    return fail(EBADMSG, "[privacy] has come to exclude one of its processes");

  state::Errand errand;
  *errand.mutable_parcel() = parcel;
  state::Errand::Upload& task = *errand.mutable_upload();
  task.set_url(config.url);
  task.set_endpoint(config.endpoint);
  task.set_region(config.region);
  // What is for root alone is not for the readers of a bucket.
  const bool redacts = (config.redact || snapshot.root_only()) && !snapshot.redacted();
  if (!redacts) ITRACE_CHECK(list_files(folder->get(), snapshot, task));
  Result<> redacted;
  const Result<> outcome =
      send(errand, config.ca, [&](const std::string& name) -> Result<UniqueFd> {
        if (name == "credentials") return open_regular_file(config.credentials);
        if (redacts && name == "redacted")
          return redact(snapshot, folder->get(), parcel).or_else([&](const Error& why) {
            redacted = fail(why);
          });
        if (!redacts && name.starts_with(kInSnapshot))
          return files_in(folder->get())(name.substr(kInSnapshot.size()));
        return fail(ENOENT, "it is not for the courier");
      });
  parcel.set_unfinished(valid_utf8(courier_.subject()));
  return redacted ? outcome : redacted;
}

}  // namespace itrace
