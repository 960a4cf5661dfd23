#include "daemon/rings/brake.h"

#include <algorithm>

#include "daemon/rings/budget.h"

namespace itrace {
namespace {

// Each stop waits for its CPU, which may first have to wake from a deep sleep.
constexpr std::size_t kCpusPerHelper = 8;
constexpr std::size_t kMaxHelpers = 15;

constexpr std::uint64_t kMillisecond = 1'000'000;
constexpr Budget kPayerShare{100, 20 * kMillisecond};
constexpr Budget kMachineShare{25, 100 * kMillisecond};
// Paid in advance, which limits how many precautions can be open at once.
constexpr std::uint64_t kDeposit = kMillisecond;
constexpr std::size_t kMaxPayers = 1024;

std::uint64_t steady_ns() {
  return static_cast<std::uint64_t>(
      Duration{std::chrono::steady_clock::now().time_since_epoch()}.count());
}

}  // namespace

struct Precaution::Accounts {
  bool take_deposit(Payer payer) {
    const std::uint64_t now = steady_ns();
    const std::lock_guard lock{mutex};
    if (!machine.has_room(now)) return false;
    if (payers.size() >= kMaxPayers)
      std::erase_if(payers, [&](const auto& entry) { return entry.second.repaid_ns() <= now; });
    if (payers.size() >= kMaxPayers) return false;
    Budget& own = payers.try_emplace(payer, kPayerShare).first->second;
    if (!own.has_room(now)) return false;
    for (Budget* budget : {&machine, &own}) budget->spend(kDeposit, now);
    return true;
  }

  void settle(Payer payer, std::uint64_t wasted_ns) {
    const std::uint64_t now = steady_ns();
    const std::lock_guard lock{mutex};
    for (Budget* budget : {&machine, &payers.try_emplace(payer, kPayerShare).first->second}) {
      budget->refund(kDeposit);
      budget->spend(wasted_ns, now);
    }
  }

  std::mutex mutex;
  Budget machine = kMachineShare;
  std::map<Payer, Budget> payers;
};

Precaution::Precaution(std::shared_ptr<Accounts> accounts, Payer payer, Holds holds)
    : accounts_(std::move(accounts)),
      payer_(payer),
      holds_(std::move(holds)),
      began_ns_(steady_ns()) {}

Precaution::~Precaution() {
  const bool wasted = !claim().empty();
  accounts_->settle(payer_, wasted ? steady_ns() - began_ns_ : 0);
}

Brake::Brake(RingSet& rings) : accounts_(std::make_shared<Precaution::Accounts>()) {
  rings.changed.listen([this, &rings] {
    auto gates = std::make_shared<Gates>();
    for (const Group* group : rings.groups()) {
      if (group->has_trace()) gates->push_back(group->gate());
    }
    crew_.grow(std::min(gates->size() / kCpusPerHelper, kMaxHelpers));
    const std::lock_guard lock{mutex_};
    gates_ = std::move(gates);
  });
}

std::shared_ptr<const Brake::Gates> Brake::gates() {
  const std::lock_guard lock{mutex_};
  return gates_;
}

Holds Brake::stop(const Aim& aim, const std::set<std::uint32_t>& cpus) {
  using Use = Gate::Use;
  const Use last = aim.scope == Scope::kProcess  ? Use::kSubject
                   : aim.scope == Scope::kCgroup ? Use::kBusy
                                                 : Use::kIdle;
  const auto all = gates();
  std::vector<std::pair<Use, Gate*>> chosen;
  for (const auto& gate : *all) {
    if (!cpus.empty() && !cpus.contains(static_cast<std::uint32_t>(gate->cpu()))) continue;
    const Use use = gate->cpu() == aim.cpu ? Use::kSubject : gate->use(aim.subject);
    if (use <= last) chosen.emplace_back(use, gate.get());
  }
  std::stable_sort(chosen.begin(), chosen.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  Holds holds(chosen.size());
  crew_.share(chosen.size(),
              [&](std::size_t index) { holds[index] = chosen[index].second->hold(); });
  return holds;
}

std::shared_ptr<Precaution> Brake::stop_in_case(const Aim& aim, Payer payer) {
  if (gates()->empty() || !accounts_->take_deposit(payer)) return nullptr;
  return std::make_shared<Precaution>(accounts_, payer, stop(aim));
}

}  // namespace itrace
