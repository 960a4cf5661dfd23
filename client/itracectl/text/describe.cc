#include "client/itracectl/text/describe.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "client/itracectl/text/output.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::ctl {
namespace {

constexpr std::size_t kBarWidth = 40;

// Each source has an axis of its own: PT holds milliseconds where the others hold minutes.
struct Axis {
  std::uint64_t start;
  std::uint64_t end;

  std::size_t cell(std::uint64_t time) const {
    const double part = static_cast<double>(std::clamp(time, start, end) - start) /
                        static_cast<double>(std::max<std::uint64_t>(end - start, 1));
    return std::min(kBarWidth - 1, static_cast<std::size_t>(part * kBarWidth));
  }
};

bool is_empty(const v1::Coverage& coverage) {
  return coverage.end_ns() == 0 || coverage.end_ns() < coverage.start_ns();
}

std::string draw_bar(const v1::Snapshot& snapshot, const v1::Coverage& coverage, const Axis& axis) {
  std::string cells(kBarWidth, '.');
  const auto fill = [&](std::uint64_t start, std::uint64_t end, char mark) {
    for (std::size_t cell = axis.cell(start); cell <= axis.cell(end); ++cell) cells[cell] = mark;
  };
  if (!is_empty(coverage)) fill(coverage.start_ns(), coverage.end_ns(), '#');
  for (const v1::Loss& loss : snapshot.losses()) {
    const std::uint64_t end = loss.end_ns() == 0 ? axis.end : loss.end_ns();
    if ((loss.source() == coverage.source() || loss.source() == "all") &&
        (!loss.has_cpu() || loss.cpu() == coverage.cpu()) && loss.start_ns() != 0 &&
        loss.start_ns() < axis.end && end > axis.start) {
      fill(loss.start_ns(), end, 'x');
    }
  }
  std::string bar;
  for (const char mark : cells) {
    if (mark == '#') bar += paint(has_unicode() ? "█" : "#", Colour::kGreen);
    if (mark == '.') bar += paint(has_unicode() ? "·" : ".", Colour::kDim);
    if (mark == 'x') bar += paint("x", Colour::kRed);
  }
  return bar;
}

std::string describe_coverage(const v1::Coverage& coverage) {
  if (is_empty(coverage)) return "nothing";
  const std::string amount =
      coverage.source() == "pt"
          ? format_size(coverage.bytes())
          : count_of(coverage.records(), coverage.source() == "sampling" ? "sample" : "record");
  return fmt::format("{}, {}{}", format_ns(coverage.end_ns() - coverage.start_ns()), amount,
                     coverage.wrapped() ? ", wrapped" : "");
}

std::string draw_source(const v1::Snapshot& snapshot,
                        const std::vector<const v1::Coverage*>& rings) {
  const std::uint64_t origin = origin_of(snapshot);
  Axis axis{origin, origin};
  for (const v1::Coverage* ring : rings) {
    if (is_empty(*ring)) continue;
    axis = {std::min(axis.start, ring->start_ns()), std::max(axis.end, ring->end_ns())};
  }
  const std::string first = format_offset(axis.start, origin);
  const std::string last = format_offset(axis.end, origin);
  std::string text = fmt::format("{:>14}: {:<{}}{}\n", printable(rings.front()->source()), first,
                                 kBarWidth - last.size(), last);
  for (const v1::Coverage* ring : rings) {
    text += fmt::format("{:>14}  {}  {}\n", fmt::format("CPU {}", ring->cpu()),
                        draw_bar(snapshot, *ring, axis), describe_coverage(*ring));
  }
  return text;
}

std::string trigger_condition(const v1::TriggerStatus& trigger) {
  std::vector<std::string> parts;
  if (!trigger.binary().empty()) {
    parts.push_back(trigger.function().empty() ? trigger.binary()
                                               : trigger.function() + " in " + trigger.binary());
  }
  if (!trigger.match().empty()) {
    parts.push_back(join({trigger.match().begin(), trigger.match().end()}, " "));
  }
  if (!trigger.settings().empty())
    parts.push_back(join({trigger.settings().begin(), trigger.settings().end()}, " "));
  if (trigger.handled()) parts.emplace_back("handled faults too");
  if (trigger.temporary()) parts.emplace_back("until restart");
  if (!trigger.problem().empty()) parts.push_back(trigger.problem());
  return join(parts, "; ");
}

}  // namespace

std::string describe_loss(const v1::Loss& loss) {
  return fmt::format("{}{}: {}{}", loss.source(),
                     loss.has_cpu() ? fmt::format(", CPU {}", loss.cpu()) : "",
                     loss.detail().empty() ? loss.reason() : loss.detail(),
                     loss.count() == 0 ? "" : " (" + count_of(loss.count(), "record") + ")");
}

std::string trigger_table(const google::protobuf::RepeatedPtrField<v1::TriggerStatus>& triggers) {
  Table table{{"TRIGGER", "ON", "STATE", "SCOPE", "RATE", ">FIRED", ">SUPPRESSED", "NOTES"}};
  for (const v1::TriggerStatus& trigger : triggers) {
    Cell state{"on", Colour::kGreen};
    if (!trigger.problem().empty()) state = {"failed", Colour::kRed};
    if (!trigger.enabled()) state = {"off", Colour::kDim};
    table.add({trigger.name(), trigger.on(), state, trigger.scope(), trigger.rate(),
               std::to_string(trigger.fired()), std::to_string(trigger.suppressed()),
               trigger_condition(trigger)});
  }
  return table.text();
}

std::string draw_coverage(const v1::Snapshot& snapshot) {
  std::map<std::string, std::vector<const v1::Coverage*>> sources;
  for (const v1::Coverage& coverage : snapshot.coverage()) {
    sources[coverage.source()].push_back(&coverage);
  }
  std::string text;
  for (auto& [name, rings] : sources) {
    std::sort(rings.begin(), rings.end(), [](auto* a, auto* b) { return a->cpu() < b->cpu(); });
    text += draw_source(snapshot, rings);
  }
  if (!sources.contains("pt")) text += field("pt", {"not in this snapshot", Colour::kDim});
  return text;
}

std::string format_offset(std::uint64_t time_ns, std::uint64_t origin_ns) {
  if (time_ns == origin_ns) return "0";
  return time_ns < origin_ns ? "-" + format_ns(origin_ns - time_ns)
                             : "+" + format_ns(time_ns - origin_ns);
}

std::uint64_t origin_of(const v1::Snapshot& snapshot) {
  const std::uint64_t fired = snapshot.trigger().time_ns();
  return fired != 0 ? fired : snapshot.clock().perf_ns();
}

}  // namespace itrace::ctl
