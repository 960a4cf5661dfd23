#include "daemon/code/copier.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "daemon/store/code_shelf.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"

namespace itrace::code {
namespace {

using std::chrono::minutes;
using std::chrono::seconds;

constexpr std::size_t kMaxWaiters = 32768;
constexpr std::size_t kMaxBacklogTransfers = 4;
constexpr int kMaxAttempts = 3;
constexpr std::size_t kMaxQuarantined = 256;
constexpr Duration kFirstQuarantine = seconds{30};
constexpr Duration kLongestQuarantine = minutes{30};
// FUSE and network file systems have no block device, and so the major number 0.
constexpr Duration kPatience = seconds{3};
constexpr Duration kPatienceWithDisk = seconds{15};
// A file that had been left alone for this long is taken to be installed, not being rebuilt.
constexpr Duration kStableAge = minutes{1};
constexpr const char* kStopping = "the daemon is stopping";

Order open_order(const Job& job, std::uint32_t slot) {
  const MappedFile& file = job.file;
  Order order;
  order.verb = Verb::kOpen;
  order.kind = job.kind;
  order.slot = slot;
  order.device = device_of(file);
  order.inode = file.inode;
  order.generation = file.generation;
  order.mapped_at_ns = file.mapped_at_ns;
  order.start = file.start;
  order.end = file.end;
  order.offset = file.offset;
  order.pid = file.pid;
  order.held = file.held;
  order.uid = file.uid;
  order.gid = file.gid;
  std::copy_n(file.ancestors.begin(), std::min(file.ancestors.size(), kMaxAncestors),
              order.ancestors.begin());
  set_text(order.text, file.path);
  return order;
}

bool is_stable(const Job& job, const Stamp& stamp) {
  return job.kind == Kind::kElf && stamp.changed_ns < job.file.mapped_at_ns - kStableAge.count();
}

SavedCode facts_of(const Answer& answer) {
  SavedCode code;
  code.size = answer.size;
  code.build_id = text_of(Bytes{answer.build_id}.first(answer.build_id_size));
  code.build_id_offset = answer.build_id_offset;
  const auto segments = std::span{answer.segments}.first(answer.segment_count);
  code.segments.assign(segments.begin(), segments.end());
  code.owner = answer.owner;
  code.text_address = answer.text_address;
  return code;
}

}  // namespace

Copier::Copier(Store& store, const CodeConfig& config, std::string program, UniqueFd cancel)
    : store_(store),
      shelf_(store.code_shelf()),
      config_(config),
      cancel_(std::move(cancel)),
      saver_(std::move(program), cancel_.get()),
      ledger_(store.code_dir() + "/versions", shelf_),
      shelver_(std::in_place, "itraced-shelve", kMaxShelving),
      thread_([this] { run(); }) {}

Copier::~Copier() {
  queue_.stop();
  ::eventfd_write(cancel_.get(), 1);
  thread_.join();
  shelver_.reset();
  for (Transfers* list : {&transfers_, &shelving_}) {
    for (const Transfer& transfer : *list) {
      ::unlink((shelf_.incoming_dir() + "/" + transfer.target).c_str());
      conclude(*transfer.version, kStopping);
    }
  }
  for (auto turn = queue_.take(1, 1, {}); !turn.jobs.empty(); turn = queue_.take(1, 1, {})) {
    turn.jobs.front().done(problem_handle(kStopping));
  }
}

void Copier::configure(const CodeConfig& config) {
  const std::scoped_lock lock{config_mutex_};
  config_ = config;
  forget_refusals();
}

void Copier::forget_refusals() {
  queue_.post([this] { versions_.forget_refusals(); });
}

CodeConfig Copier::config() const {
  const std::scoped_lock lock{config_mutex_};
  return config_;
}

void Copier::run() {
  ::pthread_setname_np(::pthread_self(), "itraced-code");
  while (true) {
    const std::size_t open_files = transfers_.size();
    auto turn = queue_.take(std::min(kMaxSlots - open_files, kMaxStats),
                            kMaxBacklogTransfers - std::min(open_files, kMaxBacklogTransfers),
                            next_step_time());
    if (turn.stop) {
      queue_.push(std::move(turn.jobs));
      return;
    }
    for (const auto& task : turn.tasks) task();
    for (Transfer& transfer : transfers_) {
      transfer.needed = transfer.needed || turn.hurried.contains(transfer.inode);
    }
    serve(std::move(turn.jobs));
    if (const auto due = next_step_time(); due && *due <= Clock::now()) step();
  }
}

void Copier::serve(std::vector<Job> jobs) {
  std::erase_if(jobs, [this](const Job& job) {
    const bool saved = job.known && job.known->problem.empty();
    CodeHandle handle = saved ? secured_handle(shelf_, *job.known) : nullptr;
    if (handle) job.done(handle);
    return handle != nullptr;
  });
  verify_by_name(jobs);
  for (Job& job : jobs) {
    if (!answer_if_verified(job)) open(std::move(job));
  }
}

Sighting* Copier::usable_sighting(const Job& job) {
  Sighting* sighting = versions_.find(job);
  const bool usable = sighting != nullptr && sighting->version->settled(shelf_, job) &&
                      (job.kind != Kind::kElf || sighting->valid_from_ns <= job.file.mapped_at_ns);
  return usable ? sighting : nullptr;
}

// A file that was unchanged from before the mapping until after it is the one that was mapped.
bool Copier::answer_if_verified(Job& job) {
  const Sighting* sighting = usable_sighting(job);
  if (sighting == nullptr) return false;
  if (job.kind != Kind::kVdso && !(sighting->exact && sighting->verified >= job.asked))
    return false;
  deliver(*sighting->version, std::move(job));
  return true;
}

// One order checks all the well-known files of a turn, with a stat each.
void Copier::verify_by_name(const std::vector<Job>& jobs) {
  Order order;
  std::vector<Sighting*> sightings;
  std::size_t used = 0;
  for (const Job& job : jobs) {
    Sighting* sighting = usable_sighting(job);
    const std::string& path = job.file.path;
    if (sighting == nullptr || !sighting->by_name || sighting->verified >= job.asked ||
        used + path.size() >= order.text.size() || avoided(job) ||
        std::count(sightings.begin(), sightings.end(), sighting) != 0) {
      continue;
    }
    note_stability(job, *sighting);
    used += path.copy(order.text.data() + used, path.size()) + 1;
    sightings.push_back(sighting);
  }
  if (sightings.empty()) return;
  const auto asked = Clock::now();
  Answer answer;
  const bool answered = call(order, kPatience, answer).has_value();
  for (std::size_t index = 0; index < sightings.size(); ++index) {
    Sighting& sighting = *sightings[index];
    sighting.by_name = answered && answer.stamps.at(index) == sighting.stamp;
    if (sighting.by_name) sighting.verified = asked;
  }
}

// Only a file that can be checked after its process has gone may be kept waiting.
void Copier::note_stability(const Job& job, const Sighting& sighting) {
  const bool traceable = sighting.by_name || job.file.generation != 0;
  queue_.set_familiar(job.file, traceable && is_stable(job, sighting.stamp));
}

void Copier::open(Job job) {
  if (avoided(job)) {
    constexpr const char* kWhy = "its file system had stopped answering";
    return job.kind == Kind::kElf ? not_found(std::move(job), kWhy)
                                  : job.done(problem_handle(kWhy));
  }
  const std::uint32_t slot = free_slot();
  Order order = open_order(job, slot);
  Sighting* known = usable_sighting(job);
  if (known != nullptr) order.known = known->stamp;
  const auto asked = Clock::now();
  Answer answer;
  const auto called = call(order, job.file.major == 0 ? kPatience : kPatienceWithDisk, answer);
  if (!called && called.error().code == ETIMEDOUT) {
    log::warn("gave up reading {}: {}", job.file.path, called.error().message);
    avoid(order.device, order.uid);
    job.done(problem_handle(called.error().describe()));
  } else if (!called) {
    retry(std::move(job), called.error().describe());
  } else if (answer.outcome == Outcome::kUnchanged && known != nullptr) {
    known->verified = asked;
    note_stability(job, *known);
    deliver(*known->version, std::move(job));
  } else if (answer.outcome == Outcome::kDone || answer.outcome == Outcome::kUnusable) {
    opened(std::move(job), slot, answer, asked);
  } else if (answer.outcome == Outcome::kGone) {
    not_found(std::move(job), text_in(answer.problem));
  } else {
    job.done(problem_handle(text_in(answer.problem)));
  }
}

void Copier::opened(Job job, std::uint32_t slot, const Answer& answer, Clock::time_point asked) {
  const bool usable = answer.outcome == Outcome::kDone;
  const auto version = usable ? versions_.version(answer.key) : std::make_shared<Version>();
  const std::uint64_t device = device_of(job.file);
  const bool exact =
      job.kind == Kind::kElf && (job.file.generation != 0 || answer.stamp.device == device);
  versions_.record(job, {.version = version,
                         .stamp = answer.stamp,
                         .valid_from_ns = std::min(answer.stamp.changed_ns, job.file.mapped_at_ns),
                         .verified = asked,
                         .by_name = answer.by_name && exact,
                         .exact = exact});
  note_stability(job, *versions_.find(job));
  if (!usable) {
    version->code.problem = text_in(answer.problem);
    version->code.size = answer.size;
    version->retry_at = Clock::time_point::max();
    deliver(*version, std::move(job));
    return;
  }
  if (!version->settled(shelf_, job)) {
    version->code = facts_of(answer);
    version->code.digest = ledger_.find(answer.key).value_or("");
    version->code.size = shelf_.size_of(version->code.digest).value_or(answer.size);
  }
  if (version->settled(shelf_, job)) {
    deliver(*version, std::move(job));
    close_slot(slot);
    return;
  }
  Transfer transfer;
  transfer.version = version;
  transfer.key = answer.key;
  transfer.slot = slot;
  transfer.device = device;
  transfer.inode = job.file.inode;
  transfer.uid = job.file.uid;
  transfer.local = answer.local;
  transfer.needed = job.urgency == Urgency::kNeeded;
  const Kind kind = job.kind;
  version->code.digest.clear();
  version->in_transfer = true;
  deliver(*version, std::move(job));
  begin_transfer(std::move(transfer), kind);
}

// The kernel's inode generation tells that it is the file that we saw before, and only an
// overwrite in place could have changed it. That is believed not to happen to an installed file in
// the moment before it vanishes.
void Copier::not_found(Job job, const std::string& problem) {
  if (job.kind == Kind::kJitMap) {
    job.done(nullptr);
    return;
  }
  const Sighting* known = usable_sighting(job);
  if (known != nullptr && job.file.generation != 0 && is_stable(job, known->stamp)) {
    deliver(*known->version, std::move(job));
  } else {
    job.done(problem_handle(problem));
  }
}

void Copier::deliver(Version& version, Job job) {
  if (!version.in_transfer) {
    const bool secures = job.secures && version.code.problem.empty();
    if (CodeHandle handle =
            secures ? secured_handle(shelf_, version.code) : version.make_handle(shelf_)) {
      job.done(std::move(handle));
    } else {
      retry(std::move(job), "its copy was deleted");
    }
  } else if (waiters_ >= kMaxWaiters) {
    job.done(problem_handle("too many files were waiting to be saved"));
  } else {
    for (Transfer& transfer : transfers_) {
      if (transfer.version.get() == &version && job.urgency == Urgency::kNeeded) {
        transfer.needed = true;
      }
    }
    ++waiters_;
    version.waiters.push_back(std::move(job));
  }
}

void Copier::retry(Job job, const std::string& problem) {
  if (++job.attempts >= kMaxAttempts) {
    job.done(problem_handle(problem));
    return;
  }
  std::vector<Job> again;
  again.push_back(std::move(job));
  queue_.push(std::move(again));
}

Result<> Copier::call(const Order& order, Duration patience, Answer& answer) {
  saver_.set_bulk(false);
  auto called = saver_.call(order, patience, answer);
  if (!called) restart_transfers(called.error().describe());
  return called;
}

// One user's hung mount on the way to a file must not cost other users the whole device. Files on
// disks keep half of the children that may get stuck to themselves.
bool Copier::avoided(const Job& job) {
  const MappedFile& file = job.file;
  if (quarantined_.empty() || (job.kind != Kind::kElf && job.kind != Kind::kJitMap)) return false;
  // Where a JIT map is cannot be known beforehand, so its user as a whole is avoided.
  if (job.kind == Kind::kElf && file.major == 0 &&
      (saver_.stuck_on(device_of(file)) || saver_.stuck() >= SaverProcess::kMaxStuck / 2)) {
    return true;
  }
  const auto found = quarantined_.find({device_of(file), file.uid});
  return found != quarantined_.end() && Clock::now() < found->second.until;
}

void Copier::avoid(std::uint64_t device, std::uint32_t uid) {
  const auto now = Clock::now();
  std::erase_if(quarantined_,
                [&](const auto& each) { return each.second.until + kLongestQuarantine < now; });
  if (quarantined_.size() >= kMaxQuarantined) quarantined_.erase(quarantined_.begin());
  Quarantine& quarantine = quarantined_[{device, uid}];
  quarantine.length = std::clamp(2 * quarantine.length, kFirstQuarantine, kLongestQuarantine);
  quarantine.until = now + quarantine.length;
}

}  // namespace itrace::code
