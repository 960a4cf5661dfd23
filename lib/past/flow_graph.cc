#include "lib/past/flow_graph.h"

#include <algorithm>

#include "lib/past/company.h"

namespace itrace::past {
namespace {

using Kind = x86::Effect::Kind;
using Role = x86::Effects::Role;
using decode::kClockDrift;
using x86::kRbp;
using x86::kRsp;

constexpr x86::Effect kEqual{Kind::kCopy};
constexpr x86::Effect kSubtract{Kind::kSubtract};
constexpr x86::Effect kScribble{Kind::kScribble};
constexpr x86::Effect kWordLoad{.kind = Kind::kLoad, .number = 8};

class Builder {
 public:
  Builder(Code& code, const Trail& trail, const decode::Thread& thread, FlowGraph& graph)
      : code_(code),
        trail_(trail),
        thread_(thread),
        graph_(graph),
        company_(code.image().recording(), thread) {
    const decode::Recording& recording = code.image().recording();
    for (const decode::Sample& sample : recording.samples) {
      if (sample.thread == &thread && !sample.in_kernel) samples_.push_back(&sample);
    }
    if (recording.fault_sample && recording.fault_sample->thread == &thread)
      samples_.push_back(&*recording.fault_sample);
    std::ranges::sort(samples_, {}, &decode::Sample::time);
  }

  void build(Distance oldest, Distance newest) {
    distance_ = oldest;
    forget_all();
    auto breaks = trail_.breaks(oldest - 1, newest);
    enter_slice(trail_.time(oldest));
    while (distance_ > newest) {
      const Trail::Break* ending =
          !breaks.empty() && breaks.front().distance == distance_ - 1 ? &breaks.front() : nullptr;
      const std::uint64_t ip = trail_.ip(distance_);
      run(code_.effects(space_, ip), ip,
          ending != nullptr ? ending->expected_ip : trail_.ip(distance_ - 1));
      if (ending == nullptr) continue;
      cross(*ending);
      breaks = breaks.subspan(1);
    }
    graph_.open_calls = calls_.calls();
  }

 private:
  Node make(Bits value = {}) {
    graph_.values.push_back(value);
    return static_cast<Node>(graph_.values.size() - 1);
  }

  void add(const x86::Effect& effect, Node to, Node a, Node b) {
    graph_.operations.push_back({&effect, to, a, b, static_cast<std::uint32_t>(distance_)});
  }

  // The values at a break are those of the place after it, and its operations come just before.
  void add_at_break(const x86::Effect& effect, Node to = 0, Node a = 0) {
    graph_.operations.push_back({&effect, to, a, a, static_cast<std::uint32_t>(distance_ + 1)});
  }

  void know(Node node, std::uint64_t value) { add(kEqual, node, make(Bits::exactly(value)), node); }

  void note_registers(bool is_result = false) {
    for (x86::Slot slot = 0; slot < x86::kGeneralRegisters; ++slot) {
      auto& definitions = graph_.definitions[slot];
      if (definitions.empty() || definitions.back().node != slots_[slot])
        definitions.push_back({static_cast<std::uint32_t>(distance_), slots_[slot], is_result});
    }
  }

  void forget_all() {
    for (x86::Slot slot = 0; slot < x86::kLastingSlots; ++slot) slots_[slot] = make();
    note_registers();
    calls_ = {};
  }

  void enter_slice(Time start) {
    space_ = thread_.process->space_at(start);
    has_company_ =
        distance_ != 0 && company_.within(start, trail_.breaks(distance_ - 1, 0).front().left);
  }

  void run(const x86::Effects& effects, std::uint64_t ip, std::uint64_t next_ip) {
    last_ = &effects;
    last_ip_ = ip;
    follow_frames(effects, ip);
    for (const x86::Effect& effect : effects.list) apply(effect, next_ip);
    if (std::exchange(is_indirect_, false) && effects.role != Role::kCall)
      arrive(next_ip, effects.role == Role::kReturn);
    --distance_;
    note_registers(true);
  }

  void apply(const x86::Effect& effect, std::uint64_t next_ip) {
    const Node a = slots_[effect.a];
    const Node b = slots_[effect.b];
    switch (effect.kind) {
      case Kind::kConstant:
        slots_[effect.to] = make(Bits::exactly(effect.number));
        return;
      case Kind::kUnknown:
        slots_[effect.to] = make();
        return;
      case Kind::kCopy:
        slots_[effect.to] = a;
        return;
      case Kind::kIsNext:
        is_indirect_ = true;
        if (next_ip != 0) know(a, next_ip);
        return;
      case Kind::kZeroIfNextIs:
        if (next_ip == effect.number) know(a, 0);
        return;
      case Kind::kLoad:
        if (has_company_) add(kScribble, 0, 0, 0);
        slots_[effect.to] = make({0, effect.number < 8 ? Bits::kAll << 8 * effect.number : 0});
        add(effect, slots_[effect.to], a, a);
        if (has_company_) add(kScribble, 0, 0, 0);
        return;
      case Kind::kStore:
        add(effect, b, a, a);
        if (has_company_) add(kScribble, 0, 0, 0);
        return;
      case Kind::kScribble:
        return add(effect, 0, 0, 0);
      default: {
        // Constants are folded at once.
        Bits result;
        if (Bits first = graph_.values[a], second = graph_.values[b]; first.is_exact())
          Learner{}.relate(effect, result, first, second);
        slots_[effect.to] = make(result);
        if (result.is_exact()) return;
        add(effect, slots_[effect.to], a, b);
      }
    }
  }

  void follow_frames(const x86::Effects& effects, std::uint64_t ip) {
    switch (effects.role) {
      case Role::kCall:
        return calls_.call({ip + effects.size, slots_[kRsp], slots_[kRbp],
                            graph_.values[slots_[x86::kRdi]].exact()});
      case Role::kSystemCall:
        system_call_ = graph_.values[slots_[x86::kRax]].exact();
        return;
      case Role::kSavesStack:
        return calls_.save_stack(effects.other);
      case Role::kLeave:
        // Only this tells the stack pointer of a function that was entered before the stretch.
        if (const auto depth =
                calls_.calls().empty() ? code_.frame_pointer(ip).depth : std::nullopt)
          add(kSubtract, slots_[kRsp], slots_[kRbp], make(Bits::exactly(*depth)));
        [[fallthrough]];
      case Role::kRestoresStack:
        return calls_.set_stack(effects.other);
      case Role::kChangesStack:
        graph_.stack_changes.push_back(distance_);
        return calls_.set_stack(std::nullopt);
      default:
        return;
    }
  }

  // A call that returns on its own stack leaves the stack pointer as it was.
  void arrive(std::uint64_t ip, bool returns) {
    const OpenCalls::Arrival arrival = calls_.arrive(ip, returns, space_);
    if (arrival.changed_stack) graph_.stack_changes.push_back(distance_);
    if (!arrival.ended) return;
    const OpenCalls::Call& frame = *arrival.ended;
    add(kEqual, slots_[kRsp], frame.stack, frame.stack);
    if (frame.frame_pointer == slots_[kRbp] || !code_.frame_pointer(ip - 1).is_kept) return;
    const auto [group, is_new] =
        groups_.try_emplace(frame.frame_pointer, graph_.frame_pointers.size());
    if (is_new) graph_.frame_pointers.push_back({frame.frame_pointer});
    graph_.frame_pointers[group->second].push_back(slots_[kRbp]);
    groups_.emplace(slots_[kRbp], group->second);
  }

  void cross(const Trail::Break& at) {
    const std::uint64_t ip = distance_ != 0 ? trail_.ip(distance_) : at.expected_ip;
    const bool called_kernel = last_->role == Role::kSystemCall;
    if (at.gap.empty() && !called_kernel) use_sample(at);
    if (!at.gap.empty() || company_.within(at.left, at.back)) add_at_break(kScribble);
    if (!at.gap.empty()) {
      forget_all();
      interrupted_.clear();
      graph_.gaps.push_back(distance_);
    } else if (ip != at.expected_ip && !(called_kernel && ip == last_ip_)) {
      change_context(at.expected_ip, ip, called_kernel);
    } else if (distance_ == 0 && !called_kernel && is_half_done(ip)) {
      for (x86::Slot slot = 0; slot < x86::kLastingSlots; ++slot) {
        if (slot != kRsp && slot != kRbp) slots_[slot] = make();
      }
      note_registers();
      add_at_break(kScribble);
    }
    enter_slice(at.back);
  }

  bool is_half_done(std::uint64_t ip) { return code_.effects(space_, ip).role == Role::kRepeats; }

  // Into a signal's handler, or out of one. A handler may change any register.
  void change_context(std::uint64_t left_at, std::uint64_t ip, bool called_kernel) {
    constexpr std::uint64_t kSyscallSize = 2;
    constexpr std::uint64_t kSigreturn = 15;
    const bool ends_handler = called_kernel && system_call_ == kSigreturn;
    const bool resumes =
        ends_handler && !interrupted_.empty() && interrupted_.back().ip - ip <= kSyscallSize;
    if (!ends_handler)
      interrupted_.push_back({left_at, slots_[kRsp], slots_[kRbp], std::move(calls_)});
    add_at_break(kScribble);
    forget_all();
    if (!resumes && ends_handler) graph_.stack_changes.push_back(distance_);
    if (!resumes) return;
    slots_[kRsp] = interrupted_.back().stack;
    slots_[kRbp] = interrupted_.back().frame_pointer;
    calls_ = std::move(interrupted_.back().calls);
    interrupted_.pop_back();
    note_registers();
  }

  // A sample has the registers of the interrupt that took it, if no other can be meant.
  void use_sample(const Trail::Break& at) {
    constexpr std::size_t kMostStack = 1024;

    const auto fits = [](const Trail::Break& each, const decode::Sample& sample) {
      return each.expected_ip == sample.ip && sample.time + kClockDrift >= each.left &&
             sample.time <= each.back + kClockDrift;
    };
    auto next = std::ranges::lower_bound(samples_, at.left - std::min(at.left, kClockDrift), {},
                                         &decode::Sample::time);
    while (next != samples_.end() && (*next)->time <= at.back + kClockDrift && !fits(at, **next))
      ++next;
    if (next == samples_.end() || !fits(at, **next) || is_half_done(at.expected_ip)) return;
    const decode::Sample& sample = **next;
    const auto all = trail_.breaks(trail_.length(), 0);
    const std::span<const Trail::Break> near{
        std::ranges::partition_point(
            all, [&](const auto& each) { return each.back + kClockDrift < sample.time; }),
        std::ranges::partition_point(
            all, [&](const auto& each) { return each.left <= sample.time + kClockDrift; })};
    // It may also be of one that the trace lacks.
    if (sample.time < trail_.time(trail_.length()) + kClockDrift ||
        std::ranges::any_of(near, [](const auto& each) { return !each.gap.empty(); }) ||
        std::ranges::count_if(near, [&](const auto& each) { return fits(each, sample); }) != 1)
      return;
    const Registers registers = Registers::of(sample);
    for (x86::Slot slot = 0; slot < x86::kGeneralRegisters; ++slot) {
      if (const auto value = registers.general[slot])
        add_at_break(kEqual, slots_[slot], make(Bits::exactly(*value)));
    }
    const std::uint64_t top = registers.general[kRsp].value_or(0);
    for (std::size_t at_byte = 0;
         !has_company_ && at_byte + 8 <= std::min(sample.user_stack.size(), kMostStack);
         at_byte += 8) {
      const Node value = make(Bits::exactly(load<std::uint64_t>(sample.user_stack, at_byte)));
      add_at_break(kWordLoad, value, make(Bits::exactly(top + at_byte)));
    }
  }

  struct Context {
    std::uint64_t ip;
    Node stack;
    Node frame_pointer;
    OpenCalls calls;
  };

  Code& code_;
  const Trail& trail_;
  const decode::Thread& thread_;
  FlowGraph& graph_;
  const Company company_;
  std::vector<const decode::Sample*> samples_;

  Distance distance_ = 0;
  decode::AddressSpace space_;
  bool has_company_ = false;
  std::array<Node, 256> slots_{};
  const x86::Effects* last_ = nullptr;
  std::uint64_t last_ip_ = 0;
  std::optional<std::uint64_t> system_call_;
  bool is_indirect_ = false;
  OpenCalls calls_;
  std::vector<Context> interrupted_;
  std::unordered_map<Node, std::size_t> groups_;  // In FlowGraph::frame_pointers.
};

}  // namespace

FlowGraph::FlowGraph(Code& code, const Trail& trail, const decode::Thread& thread, Distance oldest,
                     Distance newest) {
  constexpr std::size_t kUsualPerInstruction = 3;
  values.reserve((oldest - newest) * kUsualPerInstruction);
  operations.reserve((oldest - newest) * kUsualPerInstruction);
  Builder{code, trail, thread, *this}.build(oldest, newest);
}

Node FlowGraph::node_of(x86::Slot slot, Distance distance) const {
  const auto later =
      std::ranges::upper_bound(definitions[slot], distance, std::greater{}, &Definition::distance);
  return std::prev(later)->node;
}

Node FlowGraph::node_at_arrival(x86::Slot slot, Distance distance) const {
  const auto later =
      std::ranges::lower_bound(definitions[slot], distance, std::greater{}, &Definition::distance);
  const bool is_result =
      later != definitions[slot].end() && later->distance == distance && later->is_result;
  return (is_result || later == definitions[slot].begin() ? later : std::prev(later))->node;
}

}  // namespace itrace::past
