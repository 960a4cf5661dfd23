#include "daemon/bugs/sorter.h"

#include <fmt/core.h>

#include "daemon/store/store.h"
#include "lib/base/folder.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/signature.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kSaveAfter = 2s;
constexpr auto kRestAfter = 10s;
constexpr auto kLookEvery = 5min;
constexpr std::size_t kLargestLedger = 16 * kMiB;
constexpr std::size_t kLargestAnalysis = 16 * kKiB;
constexpr std::size_t kMostRemembered = 32768;

v1::Analysis without_stack(const v1::Trigger& trigger, const Error& failure) {
  v1::Analysis analysis;
  analysis.set_headline(fmt::format("{} (pid {}) crashed", trigger.comm(), trigger.pid()));
  analysis.set_signature(make_signature(trigger, trigger.signal_name(), {}));
  analysis.set_error(valid_utf8(failure.describe()));
  return analysis;
}

}  // namespace

Sorter::Sorter(Loop& loop, Store& store, BugLedger& ledger)
    : store_(store),
      ledger_(ledger),
      inbox_(loop),
      save_timer_(loop),
      rest_timer_(loop),
      look_timer_(loop) {
  if (const auto content = read_file(store.path() + "/bugs", kLargestLedger)) {
    state::BugLedger saved;
    if (!saved.ParseFromString(*content))
      log::warn("the counts of bugs were damaged, and start afresh");
    else
      ledger.restore(saved);
  }
  ledger.changed.listen([this] { save_soon(); });
  if (!store.unanalysed().empty()) wake();
  look_later();
}

// For snapshots that were copied into the store, and those that the analyst was unfit for.
void Sorter::look_later() {
  look_timer_.start(kLookEvery, [this] {
    wake();
    look_later();
  });
}

Sorter::~Sorter() {
  analyst_.cancel();
  worker_.reset();
  inbox_.wait_and_run(std::chrono::steady_clock::now());
  if (save_timer_.pending() || unwritten_ != 0) write(serialize());
}

std::string Sorter::serialize() const {
  state::BugLedger saved;
  ledger_.save(saved);
  return saved.SerializeAsString();
}

void Sorter::save_soon() {
  if (save_timer_.pending()) return;
  save_timer_.start(kSaveAfter, [this] {
    ++unwritten_;
    if (worker_->try_post([this, content = serialize()] {
          write(content);
          --unwritten_;
        }))
      return;
    --unwritten_;
    save_soon();
  });
}

void Sorter::write(const std::string& content) const {
  if (!replace_file(store_.path() + "/bugs", content))
    log::debug("the counts of bugs could not be written");
}

// One snapshot for each task, so that the ledger is written in between.
void Sorter::wake() {
  if (!worker_) return;
  rest_timer_.start(kRestAfter,
                    [this] { (void)worker_->try_post([this] { analyst_.dismiss(); }); });
  if (waking_.exchange(true)) return;
  const bool posted = worker_->try_post([this] {
    waking_ = false;
    if (analyse_next()) to_loop_([this] { wake(); });
  });
  if (!posted) waking_ = false;
}

// The analyst holds no lease, which would keep a snapshot from making room for a newer one.
Result<v1::Analysis> Sorter::analyse(const v1::Snapshot& snapshot) {
  const auto& prints = snapshot.trigger().fingerprints();
  if (!prints.empty() && harmful_.contains(prints[0]))
    return fail(EPIPE, "itraced-analyst has failed on a crash like it");
  const auto folder = open_file(fmt::format("{}/snapshots/{}", store_.path(), snapshot.id()),
                                O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder) return fail(EBADMSG, folder.error().message);
  const Helper::Files files = files_in(folder->get());
  state::Question question;
  *question.mutable_manifest() = snapshot;
  auto answer = analyst_.ask(question, files);
  // Somebody may have killed it.
  if (!answer && answer.error().code == EPIPE) answer = analyst_.ask(question, files);
  if (!answer && answer.error().code == EPIPE && !prints.empty()) harmful_.insert(prints[0]);
  if (!answer) return fail(answer.error());
  v1::Analysis analysis;
  if (answer->size() > kLargestAnalysis || !analysis.ParseFromString(*answer) ||
      !is_signature(analysis.signature()))
    return fail(EBADMSG, "itraced-analyst gave no signature");
  return analysis;
}

bool Sorter::analyse_next() {
  if (passed_.size() + harmful_.size() > kMostRemembered) {
    passed_.clear();
    harmful_.clear();
  }
  for (const std::string& id : store_.unanalysed()) {
    v1::Snapshot snapshot;
    if (passed_.contains(id)) continue;
    if (!store_.get(id, snapshot) || snapshot.damaged() ||
        snapshot.trigger().kind() != TriggerKind::kCrash) {
      passed_.insert(id);
      continue;
    }
    const Result<v1::Analysis> found = analyse(snapshot);
    if (!found && found.error().code != EPIPE && found.error().code != EBADMSG) {
      to_loop_([this, why = found.error().describe()] {
        problem_ = "crashes get no signatures: " + why;
      });
      return false;
    }
    if (!found)
      log::warn("snapshot {} has no stack in its summary: {}", id, found.error().describe());
    *snapshot.mutable_analysis() =
        found ? *found : without_stack(snapshot.trigger(), found.error());
    // If it was deleted meanwhile, files may have been missing.
    if (!store_.annotate(id, snapshot.analysis())) return true;
    to_loop_([this, snapshot = std::move(snapshot)] {
      problem_.clear();
      analysed(snapshot, ledger_.learn(snapshot));
    });
    return true;
  }
  return false;
}

}  // namespace itrace
