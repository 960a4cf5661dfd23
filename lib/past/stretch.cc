#include "lib/past/stretch.h"

#include <algorithm>

namespace itrace::past {
namespace {

using Kind = x86::Effect::Kind;

constexpr std::uint64_t kWord = 8;
constexpr int kMostSweeps = 12;
constexpr int kMostAttempts = 3;
constexpr std::size_t kDefinitionsInBlock = 256;
constexpr std::uint64_t kLargestStack = 64 << 20;

Bits word_of(const auto& read, std::uint64_t address) {
  Bits word;
  for (std::uint64_t done = 0; done < kWord;) {
    const Bytes found = read(address + done);
    done += found.empty() ? 1 : 0;
    for (const std::uint8_t byte : found.first(std::min(found.size(), kWord - done))) {
      word.value |= std::uint64_t{byte} << 8 * done;
      word.known |= std::uint64_t{0xff} << 8 * done++;
    }
  }
  return word;
}

// By so many bytes upwards, or downwards if that is negative.
Bits moved(Bits bits, std::int64_t bytes) {
  if (bytes >= 0) return {bits.value << 8 * bytes, bits.known << 8 * bytes};
  return {bits.value >> -8 * bytes, bits.known >> -8 * bytes};
}

std::uint64_t mask_of(std::uint64_t bytes) {
  return bytes >= kWord ? Bits::kAll : ~(Bits::kAll << 8 * bytes);
}

bool is_access(const FlowGraph::Operation& operation) {
  return operation.effect->kind == Kind::kLoad || operation.effect->kind == Kind::kStore;
}

}  // namespace

Stretch::Stretch(Code& code, const Trail& trail, const decode::Thread& thread, Distance oldest,
                 Distance newest, Ending ending)
    : code_(code),
      oldest_(oldest),
      newest_(newest),
      ending_(std::move(ending)),
      graph_(code, trail, thread, oldest, newest) {
  // A contradiction means a write that nothing shows, as by a device or a debugger. Whatever was
  // derived by then may be wrong, so it all starts again with less trust.
  for (int attempt = 1; !solve(); ++attempt) {
    if (attempt == kMostAttempts) doubted_ = graph_.operations.size() + 1;
    if (attempt <= kMostAttempts) continue;
    values_.assign(graph_.values.size(), {});
    break;
  }
  index();
}

bool Stretch::solve() {
  values_ = graph_.values;
  learner_ = {};
  cells_.clear();
  cell_index_.clear();
  cell_of_.assign(graph_.operations.size(), 0);
  for (x86::Slot slot = 0; slot < x86::kGeneralRegisters; ++slot) {
    if (const auto value = ending_.registers.general[slot])
      learner_.learn(values_[node_of(slot, newest_)], Bits::exactly(*value));
  }
  auto call = graph_.open_calls.rbegin();
  for (const std::uint64_t place : ending_.return_addresses) {
    if (call == graph_.open_calls.rend() || at_end(place).exact() != call->return_address) break;
    learner_.learn(values_[call++->stack], Bits::exactly(place + kWord));
  }
  if (const auto top = ending_.registers.general[x86::kRsp]) stack_low_ = stack_high_ = *top;
  for (int count = 0; count < kMostSweeps; ++count) {
    learner_.progressed = false;
    if (!sweep(count % 2 == 0)) return false;
    for (const FlowGraph::Definition& definition : graph_.definitions[x86::kRsp]) {
      const auto top = values_[definition.node].exact();
      if (!top || (stack_high_ != 0 && *top - stack_high_ + kLargestStack > 2 * kLargestStack))
        continue;
      stack_low_ = std::min(stack_low_, *top);
      stack_high_ = std::max(stack_high_, *top);
    }
    if (!join_frame_pointers() && !learner_.progressed && count != 0) break;
  }
  return true;
}

bool Stretch::sweep(bool backwards) {
  const auto count = static_cast<Index>(graph_.operations.size());
  ++era_;
  sweep_era_ = backwards && doubted_ <= count ? era_ : 0;
  for (Index step = 0; step < count; ++step) {
    const Index index = backwards ? count - 1 - step : step;
    const Operation& operation = graph_.operations[index];
    if (is_access(operation)) {
      touch(index, backwards);
    } else if (operation.effect->kind == Kind::kScribble) {
      ++era_;
    } else {
      learner_.relate(*operation.effect, values_[operation.to], values_[operation.a],
                      values_[operation.b]);
    }
    if (learner_.contradicted) {
      constexpr Index kMargin = 4096;
      doubted_ =
          std::max<std::size_t>(doubted_, index + std::min(kMargin, (count - index) / 2) + 1);
      return false;
    }
  }
  return true;
}

void Stretch::touch(Index index, bool backwards) {
  constexpr std::uint64_t kRedZone = 128;
  const Operation& access = graph_.operations[index];
  const bool is_store = access.effect->kind == Kind::kStore;
  const auto address = values_[access.a].exact();
  if ((is_store && !address) || index < doubted_) ++era_;
  if (!address) return;
  if (cell_of_[index] == 0) cell_of_[index] = cell_at(*address / kWord * kWord) + 1;
  const std::uint64_t size = access.effect->number;
  for (Index number = cell_of_[index] - 1;;) {
    Cell& cell = cells_[number];
    const auto offset = static_cast<std::int64_t>(*address - cell.address);
    const std::uint64_t covered = moved({0, mask_of(size)}, offset).known;
    cell.is_private |= cell.address + kRedZone >= stack_low_ && cell.address <= stack_high_;
    if (cell.era != era_ || !cell.is_private)
      cell.content = era_ == sweep_era_ && cell.era != era_ ? at_end(cell.address) : Bits{};
    cell.era = era_;
    // Going forwards, a store replaces what was there. Going backwards, it explains it.
    if (is_store && !backwards) cell.content = cell.content.only(~covered);
    Bits& value = values_[access.to];
    learner_.learn(value, moved(cell.content.only(covered), -offset));
    if (!is_store) learner_.learn(value, moved(cell.constant.only(covered), -offset));
    const Bits seen = moved(value.only(mask_of(size)), offset);
    cell.content = cell.content.only(~covered);
    if (!is_store || !backwards)
      cell.content = {cell.content.value | seen.value, cell.content.known | seen.known};
    if (offset + static_cast<std::int64_t>(size) <= static_cast<std::int64_t>(kWord)) break;
    number = cell_at(cell.address + kWord);
  }
}

Stretch::Index Stretch::cell_at(std::uint64_t address) {
  const auto [place, is_new] = cell_index_.try_emplace(address, static_cast<Index>(cells_.size()));
  if (is_new) {
    const Image& image = code_.image();
    Cell& cell = cells_.emplace_back();
    cell.address = address;
    cell.is_private = image.is_private(address);
    if (!image.constants(address).empty())
      cell.constant = word_of([&](std::uint64_t at) { return image.constants(at); }, address);
  }
  return place->second;
}

Bits Stretch::at_end(std::uint64_t address) const {
  if (const auto found = ending_.links.find(address); found != ending_.links.end())
    return Bits::exactly(found->second);
  if (ending_.memory == nullptr || !ending_.memory->has_any(address, address + kWord)) return {};
  return word_of([&](std::uint64_t at) { return ending_.memory->from(at); }, address);
}

// A call is taken to keep its caller's frame pointer, unless anything shows that one did not.
bool Stretch::join_frame_pointers() {
  bool joined = false;
  for (const std::vector<Node>& group : graph_.frame_pointers) {
    const auto known =
        std::ranges::find_if(group, [&](Node node) { return values_[node].is_exact(); });
    if (known == group.end()) continue;
    const Bits value = values_[*known];
    if (std::ranges::any_of(group, [&](Node node) { return values_[node].contradicts(value); }) ||
        value.value + kLargestStack < stack_low_ || value.value > stack_high_ + kLargestStack)
      continue;
    for (const Node node : group) joined |= !std::exchange(values_[node], value).is_exact();
  }
  return joined;
}

void Stretch::index() {
  for (Index index = 0; index < graph_.operations.size(); ++index) {
    const Operation& operation = graph_.operations[index];
    const auto address = is_access(operation) ? values_[operation.a].exact() : std::nullopt;
    const Kind kind = operation.effect->kind;
    if (kind == Kind::kScribble || (kind == Kind::kStore && !address) || index < doubted_)
      scribbles_.push_back(index);
    if (!address) continue;
    for (std::uint64_t at = 0; at < *address % kWord + operation.effect->number; at += kWord)
      cells_[cell_at(*address / kWord * kWord + at)].accesses.push_back(index);
  }
  const auto& tops = graph_.definitions[x86::kRsp];
  highest_stack_.resize(tops.size() / kDefinitionsInBlock + 1);
  for (std::size_t at = 0; at < tops.size(); ++at) {
    std::uint64_t& highest = highest_stack_[at / kDefinitionsInBlock];
    highest = std::max(highest, values_[tops[at].node].exact().value_or(Bits::kAll));
  }
}

Stretch::Index Stretch::first_of(Distance distance) const {
  const auto found =
      std::ranges::lower_bound(graph_.operations, distance, std::greater{}, &Operation::distance);
  return static_cast<Index>(found - graph_.operations.begin());
}

bool Stretch::is_quiet(Index from, Index to) const {
  const auto next = std::ranges::lower_bound(scribbles_, from);
  return next == scribbles_.end() || *next >= to;
}

std::pair<Bits, std::uint64_t> Stretch::part_of(const Operation& access,
                                                std::uint64_t address) const {
  const auto offset = static_cast<std::int64_t>(values_[access.a].value - address);
  const std::uint64_t mask = mask_of(access.effect->number);
  return {moved(values_[access.to].only(mask), offset), moved({0, mask}, offset).known};
}

Bits Stretch::word(std::uint64_t address, Distance distance) const {
  constexpr std::ptrdiff_t kMostLooks = 256;
  if (const auto value = link(address, distance)) return Bits::exactly(*value);
  const Index now = first_of(distance);
  const auto found = cell_index_.find(address);
  const Cell* cell = found != cell_index_.end() ? &cells_[found->second] : nullptr;
  if (cell != nullptr && !cell->is_private) return {};
  const auto accesses = cell != nullptr ? std::span{cell->accesses} : std::span<const Index>{};
  const auto next = std::ranges::lower_bound(accesses, now);

  Bits word;
  Learner learner;
  std::uint64_t open = Bits::kAll;
  for (auto at = next; at != accesses.begin() && next - at < kMostLooks && is_quiet(at[-1], now);) {
    const Operation& access = graph_.operations[*--at];
    const auto [bits, covered] = part_of(access, address);
    learner.learn(word, bits.only(open));
    if (access.effect->kind == Kind::kStore) open &= ~covered;
  }
  open = Bits::kAll;
  auto at = next;
  for (; at != accesses.end() && at - next < kMostLooks && is_quiet(now, *at + 1); ++at) {
    const Operation& access = graph_.operations[*at];
    const auto [bits, covered] = part_of(access, address);
    if (access.effect->kind == Kind::kStore) open &= ~covered;
    learner.learn(word, bits.only(open));
  }
  if (at == accesses.end() && doubted_ <= graph_.operations.size() && is_quiet(now, ~Index{0}))
    learner.learn(word, at_end(address).only(open));
  return learner.contradicted ? Bits{} : word;
}

// While a frame lives, its return address and saved frame pointer are taken to stay as they are,
// unless their next use shows otherwise.
std::optional<std::uint64_t> Stretch::link(std::uint64_t address, Distance distance) const {
  const auto found = cell_index_.find(address);
  const auto accesses = found != cell_index_.end() ? std::span{cells_[found->second].accesses}
                                                   : std::span<const Index>{};
  const auto is_store = [&](Index index) {
    return graph_.operations[index].effect->kind == Kind::kStore;
  };
  const auto matters = [&](Index index) {
    return is_store(index) || graph_.operations[index].effect->links_frames;
  };
  const auto now = std::ranges::lower_bound(accesses, first_of(distance));
  const auto before = std::find_if(std::reverse_iterator{now}, accesses.rend(), matters);
  const auto after = std::find_if(now, accesses.end(), matters);

  Bits earlier;
  if (before != accesses.rend()) {
    const Operation& store = graph_.operations[*before];
    if (!is_store(*before) || !store.effect->links_frames ||
        !stays_on_stack(address, store.distance - 1, distance) || has_gap(store.distance, distance))
      return std::nullopt;
    earlier = part_of(store, address).first;
  }
  Bits later;
  if (after != accesses.end()) {
    const Operation& load = graph_.operations[*after];
    if (!is_store(*after) && stays_on_stack(address, distance, load.distance))
      later = part_of(load, address).first;
  } else if (stays_on_stack(address, distance, newest_) &&
             (earlier.is_exact() || ending_.links.contains(address))) {
    later = at_end(address);
  }
  if (earlier.contradicts(later)) return std::nullopt;
  const auto value = earlier.is_exact() ? earlier.exact() : later.exact();
  // Code without frame pointers pushes %rbp like any other value.
  const bool is_link = value && (*value - address < kLargestStack || code_.follows_call(*value));
  return is_link ? value : std::nullopt;
}

bool Stretch::stays_on_stack(std::uint64_t address, Distance from, Distance to) const {
  if (has_gap(from, to)) return false;
  const auto& tops = graph_.definitions[x86::kRsp];
  const auto end_of = [&](Distance distance) {
    return static_cast<std::size_t>(
        std::ranges::upper_bound(tops, distance, std::greater{}, &FlowGraph::Definition::distance) -
        tops.begin());
  };
  // An unknown stack pointer is a callee's or a handler's, unless it has been set by other means.
  const auto change = std::ranges::lower_bound(graph_.stack_changes, from, std::greater{});
  const std::uint64_t unknown =
      change != graph_.stack_changes.end() && *change >= to ? Bits::kAll : 0;
  for (std::size_t at = end_of(from) - 1, end = end_of(to); at < end;) {
    if (at % kDefinitionsInBlock == 0 && highest_stack_[at / kDefinitionsInBlock] <= address) {
      at += kDefinitionsInBlock;
    } else if (values_[tops[at++].node].exact().value_or(unknown) > address) {
      return false;
    }
  }
  return true;
}

Ending Stretch::ending_at(Distance distance) const {
  Ending ending;
  for (x86::Slot slot = 0; slot < x86::kGeneralRegisters; ++slot)
    ending.registers.general[slot] = values_[node_of(slot, distance)].exact();
  const auto top = ending.registers.general[x86::kRsp];
  const auto consider = [&](std::uint64_t address) {
    if (!top || address - *top > kLargestStack) return;
    if (const auto value = link(address, distance)) ending.links[address] = *value;
  };
  for (const Cell& cell : cells_) consider(cell.address);
  for (const auto& [address, value] : ending_.links) consider(address);
  return ending;
}

Stretch::Access Stretch::access_of(const Operation& operation) const {
  return {operation.distance, values_[operation.a].value, operation.effect->number, operation.to};
}

std::vector<Stretch::Access> Stretch::stores_to(std::uint64_t address, std::uint64_t size) const {
  std::set<Index> found;
  for (std::uint64_t at = 0; at < address % kWord + size; at += kWord) {
    if (const auto cell = cell_index_.find(address / kWord * kWord + at); cell != cell_index_.end())
      found.insert(cells_[cell->second].accesses.begin(), cells_[cell->second].accesses.end());
  }
  std::vector<Access> stores;
  for (const Index index : found) {
    const Access access = access_of(graph_.operations[index]);
    if (graph_.operations[index].effect->kind == Kind::kStore && access.address < address + size &&
        address < access.address + access.size)
      stores.push_back(access);
  }
  return stores;
}

bool Stretch::has_unknown_stores(Distance from, Distance to) const {
  return !is_quiet(first_of(from), first_of(to));
}

bool Stretch::has_gap(Distance from, Distance to) const {
  const auto gap = std::ranges::upper_bound(graph_.gaps, from, std::greater{});
  return gap != graph_.gaps.end() && *gap >= to;
}

std::optional<Stretch::Access> Stretch::load_of(Node node) const {
  for (auto at = graph_.operations.rbegin(); at != graph_.operations.rend(); ++at) {
    if (at->to != node) continue;
    if (at->effect->kind == Kind::kLoad)
      return values_[at->a].is_exact() ? std::optional{access_of(*at)} : std::nullopt;
    if (at->effect->kind == Kind::kOffset) node = at->a;
  }
  return std::nullopt;
}

}  // namespace itrace::past
