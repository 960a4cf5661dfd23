// itracectl delete
#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/hosts.h"
#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

// Many requests in a row run into the daemon's rate.
Result<v1::DeleteSnapshotResponse> remove_patiently(Client& client, const std::string& id) {
  constexpr int kAttempts = 50;
  auto removed = client.remove(id);
  for (int attempt = 1; attempt < kAttempts && !removed && removed.error().code == EAGAIN;
       ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    removed = client.remove(id);
  }
  return removed;
}

Result<std::vector<std::string>> unpinned_matches(Client& client,
                                                  const std::vector<std::string>& terms) {
  v1::ListSnapshotsRequest request;
  for (const std::string& term : terms) request.add_match(valid_utf8(term));
  ITRACE_TRY(found, client.list(request));
  std::vector<std::string> ids;
  for (const v1::Snapshot& snapshot : found.snapshots()) {
    if (!snapshot.pinned()) ids.push_back(snapshot.id());
  }
  if (!ids.empty()) return ids;
  return fail(ENOENT, "no snapshot that is not pinned matches " + printable(join(terms, " ")),
              "see `itracectl list`");
}

Result<Report> remove_all(Client& client, const std::vector<std::string>& ids) {
  Report outcome;
  std::vector<std::string> quoted;
  for (const std::string& id : ids) {
    const auto removed = remove_patiently(client, id);
    if (!removed && !outcome.error) outcome.error = removed.error();
    if (!removed && removed.error().code != ENOENT && removed.error().code != kWrongUsage) break;
    if (!removed) continue;
    outcome.text += fmt::format("Deleted {}.\n", printable(removed->id()));
    quoted.push_back(json_string(removed->id()));
  }
  outcome.json = fmt::format("{{\"ids\": [{}]}}\n", join(quoted, ", "));
  return outcome;
}

// A bare name or number could be either, and is taken for an id.
Result<int> run_delete(const Invocation& given) {
  const std::vector<std::string> words = given.values("ID");
  const auto is_term = [](const std::string& word) { return word.find('=') != std::string::npos; };
  const bool by_match = std::ranges::any_of(words, is_term);
  if (by_match && !std::ranges::all_of(words, is_term))
    return wrong_usage("give either ids, or terms like comm=NAME");
  if (const auto match = Matcher::parse(words, Matcher::Of::kCrashes); by_match && !match)
    return wrong_usage(match.error());
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    if (!by_match && words.size() == 1) {
      ITRACE_TRY(removed, client.remove(words[0]));
      return report(removed, fmt::format("Deleted {}.\n", printable(removed.id())));
    }
    ITRACE_TRY(ids, by_match ? unpinned_matches(client, words) : words);
    return remove_all(client, ids);
  });
}

}  // namespace

Command delete_command() {
  return {
      .name = "delete",
      .summary = "Delete snapshots",
      .details =
          R"(Needs root. Downloads in progress still finish. A MATCH chooses as in `list`, but spares pinned
snapshots, and each term needs its FIELD=.

Examples:
  itracectl delete latest
  itracectl delete signature=1-3fa9 unit=shop.service)",
      .options = {{"ID", "", "Ids, unique prefixes of them or \"latest\"; or a MATCH", true, true}},
      .run = run_delete};
}

}  // namespace itrace::ctl
