// The thread that drives itraced-saver. copier.cc finds the version behind each job, and
// transfer.cc copies those that are new.
//
// Each turn opens the files that are waiting, and then advances one copy by one step. So a file
// that is about to vanish waits for at most a step, however large the other copies are.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "daemon/code/job_queue.h"
#include "daemon/code/ledger.h"
#include "daemon/code/saver_process.h"
#include "daemon/code/versions.h"
#include "daemon/loop/worker.h"
#include "daemon/store/store.h"

namespace itrace::code {

// The public methods are safe on any thread.
class Copier {
 public:
  // `cancel` is an eventfd.
  Copier(Store& store, const CodeConfig& config, std::string program, UniqueFd cancel);
  // Answers every job that is left, with a problem.
  ~Copier();

  JobQueue& queue() { return queue_; }
  void configure(const CodeConfig& config);
  void forget_refusals();
  // A snapshot is about to wait for this thread.
  void urge() { saver_.urge(); }

 private:
  static constexpr std::size_t kMaxShelving = 128;
  // Files up to this size are copied first, and never paced.
  static constexpr std::uint64_t kSmallFile = 4 * kMiB;

  struct Transfer {
    std::shared_ptr<Version> version;
    VersionKey key{};
    std::uint32_t slot = 0;
    Verb verb = Verb::kCopy;
    std::uint64_t done = 0;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    std::uint32_t uid = 0;
    bool local = false;
    bool needed = false;
    bool orphaned = false;  // No process is known to map it any more.
    // Pacing spares the disk. But the open file keeps its mount busy, which only a process may do.
    bool paced() const { return version->code.size > kSmallFile && !needed && !orphaned; }

    // Once it has been admitted:
    std::string target;  // In the shelf's incoming folder.
    std::shared_ptr<CodeReservation> room;
  };
  using Transfers = std::list<Transfer>;

  struct Quarantine {
    Clock::time_point until;
    Duration length{0};
  };

  // copier.cc
  void run();
  void serve(std::vector<Job> jobs);
  Sighting* usable_sighting(const Job& job);
  bool answer_if_verified(Job& job);
  void verify_by_name(const std::vector<Job>& jobs);
  void note_stability(const Job& job, const Sighting& sighting);
  void open(Job job);
  void opened(Job job, std::uint32_t slot, const Answer& answer, Clock::time_point asked);
  void not_found(Job job, const std::string& problem);
  void deliver(Version& version, Job job);
  void retry(Job job, const std::string& problem);
  // If it fails, the saver has gone and every transfer starts over.
  Result<> call(const Order& order, Duration patience, Answer& answer);
  bool avoided(const Job& job);

  void avoid(std::uint64_t device, std::uint32_t uid);

  // transfer.cc
  void begin_transfer(Transfer transfer, Kind kind);
  std::uint32_t free_slot() const;
  Transfers::iterator next_transfer();
  // When the next step may be taken. Null if there is none to take.
  std::optional<Clock::time_point> next_step_time();
  void step();
  void find_orphans();
  Result<> admit(Transfer& transfer);
  Result<> check_size(std::uint64_t size) const;
  void hashed(Transfers::iterator transfer, const Digest& digest);
  void copied(Transfers::iterator transfer, const Digest& digest);
  // Takes it off the list, and drops its partial copy.
  Transfer withdraw(Transfers::iterator transfer);
  void give_up(Transfers::iterator transfer, const Error& error);
  void close_slot(std::uint32_t slot);
  // With no problem, the version's digest must be set.
  void conclude(Version& version, const std::string& problem, bool lacked_room = false);
  void restart_transfers(const std::string& problem);
  CodeConfig config() const;

  Store& store_;
  CodeShelf& shelf_;
  mutable std::mutex config_mutex_;
  CodeConfig config_;
  JobQueue queue_;
  const UniqueFd cancel_;

  SaverProcess saver_;
  Ledger ledger_;
  Versions versions_;
  Transfers transfers_;  // Each has a slot of the saver.
  Transfers shelving_;   // Copied, and being made durable.
  std::size_t waiters_ = 0;
  std::uint64_t targets_ = 0;
  Clock::time_point paced_until_;
  Clock::time_point orphans_sought_;
  Clock::time_point warned_;
  std::map<std::pair<std::uint64_t, std::uint32_t>, Quarantine> quarantined_;  // Device and uid.

  std::optional<Worker> shelver_;
  std::thread thread_;
};

}  // namespace itrace::code
