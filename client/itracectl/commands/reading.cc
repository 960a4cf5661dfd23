#include "client/itracectl/commands/reading.h"

#include <algorithm>

#include "client/itracectl/connection/fleet.h"
#include "client/itracectl/connection/hosts.h"
#include "lib/base/match.h"
#include "lib/base/text.h"
#include "lib/recording/readers/source.h"

namespace itrace::ctl {
namespace {

Result<Reading> open_named(const Invocation& call, const std::string& name) {
  ITRACE_TRY(source, resolve_source(call.globals, name));
  ITRACE_TRY(recording, decode::open_recording(source.path));
  auto filter = decode::Filter::create(*recording, {call.values("MATCH"), call.value("--last"),
                                                    call.value("--from"), call.value("--to")});
  if (!filter) return wrong_usage(filter.error());
  return Reading{std::move(source), std::move(recording), std::move(*filter)};
}

bool may_name_a_thread(const Matcher& matcher) {
  return std::any_of(matcher.terms().begin(), matcher.terms().end(), [](const MatchTerm& term) {
    return term.field == MatchTerm::Field::kTid || term.field == MatchTerm::Field::kComm;
  });
}

// By the daemon's rule: the process that fired the trigger or, where none did, any.
bool is_about_a_chosen_thread(const Reading& reading) {
  const std::int32_t pid = reading.recording->manifest->trigger().pid();
  const auto& threads = reading.recording->threads;
  return std::any_of(threads.begin(), threads.end(), [&](const decode::Thread& thread) {
    return reading.filter.wants(thread) && (pid == 0 || thread.process->pid == pid);
  });
}

// Empty if none matches.
Result<std::string> latest_match(const Invocation& call) {
  v1::ListSnapshotsRequest request;
  ITRACE_CHECK(set_match(*request.mutable_match(), call));
  if (!call.globals.store.empty()) {
    ITRACE_TRY(fleet, Fleet::open(call.globals));
    return fleet.latest(request);
  }
  ITRACE_TRY(client, Client::connect(call.globals));
  ITRACE_TRY(found, client.list(request));
  const auto& oldest_first = found.snapshots();
  const auto latest = std::find_if(oldest_first.rbegin(), oldest_first.rend(),
                                   [](const v1::Snapshot& each) { return !each.damaged(); });
  return latest != oldest_first.rend() ? latest->id() : "";
}

}  // namespace

Result<Reading> open_reading(const Invocation& call) {
  const std::string name = call.value("SOURCE");
  if (name != "latest" || !call.has("MATCH") || ::access(name.c_str(), F_OK) == 0) {
    return open_named(call, name);
  }
  // The daemon's list knows processes, but not their threads.
  if (may_name_a_thread(Matcher::parse(call.values("MATCH")).value_or(Matcher{}))) {
    if (auto newest = open_named(call, name); newest && is_about_a_chosen_thread(*newest)) {
      return newest;
    }
  }
  ITRACE_TRY(id, latest_match(call));
  if (id.empty()) {
    return fail(ENOENT, "no snapshot matches " + join(call.values("MATCH"), " "),
                "to look for it inside another, give an id from `itracectl list`");
  }
  return open_named(call, id);
}

Deputy::Orders orders_to_read(const decode::Recording& recording) {
  Deputy::Orders orders;
  orders.folder = recording.folder;
  // A snapshot's manifest could name any file, and its own lie in its folder.
  if (recording.manifest) return orders;
  orders.files.insert(recording.kallsyms_path);
  for (const auto& [pid, path] : recording.jit_maps) orders.files.insert(path);
  for (const auto& [pid, path] : recording.jit_dumps) orders.files.insert(path);
  return orders;
}

}  // namespace itrace::ctl
