// Where a bad pointer came from, by the values that the trace lets be proved.
#include <fmt/core.h>

#include "lib/analysis/cause.h"
#include "lib/arch/x86/registers.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/past/thread_past.h"
#include "lib/symbols/frame_rule.h"

namespace itrace::analysis {
namespace {

using past::Distance;
using Access = past::Stretch::Access;

// How far back a store is looked for. The next stretch would take longer than all the rest of
// `show`.
constexpr std::array<Distance, 2> kReaches{1, 100'000};

class Origin {
 public:
  Origin(Inquiry& inquiry, const past::Image& image, const past::Image::Thread& thread)
      : inquiry_(inquiry),
        code_(image, inquiry.symbols()),
        decoder_(image.recording(), inquiry.symbols()),
        past_(code_, decoder_, thread) {}

  std::string explain(const Sample& fault, std::uint64_t fault_address) {
    past::Trail& trail = past_.trail();
    const past::Registers registers = past::Registers::of(fault);
    if (!registers.ip || !trail.reaches(1)) return "";
    std::string sentence;
    for (const Distance reach : kReaches) {
      trail.reaches(reach);
      const past::Stretch& stretch = past_.stretch_at(std::min(reach, trail.length()));
      const auto at = find_fault(stretch, registers);
      const auto load = at ? bad_load(stretch, *at, registers, fault_address) : std::nullopt;
      if (load) sentence = tell(stretch, *load);
      if (is_whole_ || (at && !load)) break;
    }
    return sentence;
  }

 private:
  // A handler may have run since.
  std::optional<Distance> find_fault(const past::Stretch& stretch,
                                     const past::Registers& registers) {
    const auto breaks = past_.trail().breaks(stretch.oldest() - 1, 0);
    for (auto at = breaks.rbegin(); at != breaks.rend() && at->gap.empty(); ++at) {
      const bool is_end = at->distance == 0 && past_.thread().sample != nullptr &&
                          past::Registers::of(*past_.thread().sample).ip == registers.ip;
      if (is_end) return 0;
      if (at->distance != 0 && past_.trail().ip(at->distance) != at->expected_ip &&
          at->expected_ip == registers.ip)
        return at->distance;
    }
    return std::nullopt;
  }

  std::optional<Access> bad_load(const past::Stretch& stretch, Distance at,
                                 const past::Registers& registers, std::uint64_t fault_address) {
    const decode::AddressSpace space = code_.image().process().space_at(decode::kForever);
    const auto base = code_.effects(space, *registers.ip).base;
    const auto value = base ? registers.general[*base] : std::nullopt;
    // If the address is far from the pointer, an index is to blame.
    if (!value || base == x86::kRsp || fault_address - *value >= kNullRegion) return std::nullopt;
    auto load = stretch.load_of(stretch.node_at_arrival(*base, at));
    is_certain_ = true;
    // Through the copies that functions keep on their stacks.
    for (int count = 0; load && count < 16; ++count) {
      const auto top = stretch.value(stretch.node_of(x86::kRsp, load->distance)).exact();
      const auto store = last_store(stretch, *load);
      const auto earlier = top && store && load->address + kNullRegion - *top < 2 * kNullRegion
                               ? stretch.load_of(store->value)
                               : std::nullopt;
      if (!earlier || earlier->distance < store->distance) break;
      is_certain_ &= !stretch.has_unknown_stores(store->distance - 1, load->distance);
      load = earlier;
    }
    const auto loaded = load && load->size == 8 ? stretch.value(load->value).exact() : std::nullopt;
    // A good pointer that has since been moved too far is not to blame.
    return loaded && (loaded == value || *loaded < kNullRegion) ? load : std::nullopt;
  }

  static std::optional<Access> last_store(const past::Stretch& stretch, const Access& load) {
    std::optional<Access> last;
    for (const Access& store : stretch.stores_to(load.address, load.size)) {
      if (store.distance > load.distance) last = store;
    }
    const bool explains = last && last->address == load.address && last->size == load.size &&
                          stretch.value(last->value).is_exact() &&
                          stretch.value(last->value).value == stretch.value(load.value).value &&
                          !stretch.has_gap(last->distance, load.distance);
    return explains ? last : std::nullopt;
  }

  std::string tell(const past::Stretch& stretch, const Access& load) {
    const auto store = last_store(stretch, load);
    std::string name = name_of(stretch, load);
    if (name.empty() && store) name = name_of(stretch, *store);
    if (name.empty()) name = fmt::format("{:#x}", load.address);
    is_whole_ = store.has_value();
    if (!store) {
      const auto [function, line] = place_of(load);
      return fmt::format("The pointer was loaded from {}, in {}{}.", name, function, line);
    }
    const auto [function, line] = place_of(*store);
    const std::uint64_t value = stretch.value(load.value).value;
    const Time elapsed = past_.trail().time(load.distance) - past_.trail().time(store->distance);
    is_certain_ &= !stretch.has_unknown_stores(store->distance - 1, load.distance);
    return fmt::format("The pointer was loaded from {}, which {} set to {}{}, {} earlier.{}", name,
                       function, value == 0 ? "0" : fmt::format("{:#x}", value), line,
                       format_ns(elapsed),
                       is_certain_ ? "" : " Not every write since then is known.");
  }

  decode::StackFrame frame_of(const Access& access) {
    const decode::Process& process = code_.image().process();
    const std::uint64_t ip = past_.trail().ip(access.distance);
    return decode::StackFrame::at(
        ip, inquiry_.symbols().user(process, process.space_at(past_.trail().time(access.distance)),
                                    ip));
  }

  std::pair<std::string, std::string> place_of(const Access& access) {
    const decode::StackFrame frame = frame_of(access);
    const decode::SourceFrame level = inquiry_.stacks().levels_of(frame).front();
    return {level.function.empty() ? frame.name() : level.function,
            level.line != 0 ? fmt::format(" at {}:{}", base_name(level.file), level.line) : ""};
  }

  std::string name_of(const past::Stretch& stretch, const Access& access) {
    const decode::StackFrame frame = frame_of(access);
    if (frame.place.symbols == nullptr) return "";
    decode::VariableQuery query{frame.address, access.address, std::nullopt, {}, {}};
    query.registers = [&](unsigned number) -> std::optional<std::uint64_t> {
      const auto* code = number < x86::kGeneralRegisters
                             ? std::ranges::find(kRegistersByCode, kRegisters64[number])
                             : nullptr;
      if (code == nullptr) return std::nullopt;
      return stretch
          .value(stretch.node_of(static_cast<x86::Slot>(code - kRegistersByCode.begin()),
                                 access.distance))
          .exact();
    };
    query.read = [&](std::uint64_t address) {
      return address % 8 == 0 ? stretch.word(address, access.distance).exact() : std::nullopt;
    };
    const decode::FrameRule* rule = frame.place.symbols->frame_rule(frame.place.position);
    if (const auto base = rule != nullptr && rule->base_expression.empty()
                              ? query.registers(rule->base_register)
                              : std::nullopt)
      query.frame = *base + static_cast<std::uint64_t>(rule->base_offset);
    return frame.place.symbols->variable(frame.place.position, query);
  }

  Inquiry& inquiry_;
  past::Code code_;
  decode::FlowDecoder decoder_;
  past::ThreadPast past_;
  bool is_whole_ = false;
  bool is_certain_ = true;
};

}  // namespace

std::string explain_origin(Inquiry& inquiry, const Sample& fault, std::uint64_t fault_address) {
  if (inquiry.recording().traces.empty() || fault.user_stack.empty()) return "";
  const past::Image image{inquiry.recording(), *fault.thread->process};
  for (const past::Image::Thread& thread : image.threads()) {
    if (thread.thread == fault.thread && image.is_64_bit())
      return Origin{inquiry, image, thread}.explain(fault, fault_address);
  }
  return "";
}

}  // namespace itrace::analysis
