#include "daemon/status/report.h"

#include <algorithm>
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {

RingReport::RingReport(RingClock& clock, RingSet& rings, std::span<const Source* const> sources)
    : clock_(clock), rings_(rings), sources_(sources.rbegin(), sources.rend()) {
  rings.changed.listen([this] { history_stale_at_ = 0; });
}

std::pair<std::string, std::string> RingReport::source_state(GroupKind kind) const {
  const Layout& layout = rings_.layout();
  if (const auto absent = layout.absent.find(kind); absent != layout.absent.end()) {
    return {absent->second.disabled ? "disabled" : "unavailable", absent->second.detail};
  }
  const std::set<LossReason> withheld = rings_.withheld(kind);
  if (withheld.contains(LossReason::kLent))
    return {"lent", "lent to another program by `itracectl lend`"};
  if (!withheld.empty()) return {"paused", "closed for a suspend"};
  const Error* failure = rings_.failure(kind);
  if (rings_.groups(kind).empty()) {
    if (failure == nullptr) return {"unavailable", "none of its CPUs is online"};
    return {failure->code == EBUSY ? "busy" : "unavailable", failure->describe()};
  }
  return {rings_.paused() ? "paused" : "recording",
          failure != nullptr ? "on some CPUs: " + failure->describe() : layout.parts.at(kind).note};
}

std::string RingReport::state() const {
  bool any = false;
  for (const Source* source : sources_) {
    if (rings_.withheld(source->kind()).contains(LossReason::kSuspend)) return "suspended";
    any |= !rings_.groups(source->kind()).empty();
  }
  if (rings_.paused()) return "paused";
  return any ? "recording" : "idle";
}

std::string RingReport::summary() const {
  std::vector<std::string> parts;
  parts.reserve(sources_.size());
  for (const Source* source : sources_)
    parts.push_back(source->name() + " " + source_state(source->kind()).first);
  return join(parts, ", ");
}

void RingReport::log() const {
  for (const Source* source : sources_) {
    const auto [state, detail] = source_state(source->kind());
    log::info("{}: {}{}{}", source->name(), state, detail.empty() ? "" : ": ", detail);
  }
}

void RingReport::describe_source(const Source& source, std::uint64_t now, v1::SourceStatus& out) {
  const GroupKind kind = source.kind();
  const auto [state, detail] = source_state(kind);
  out.set_name(source.name());
  out.set_state(state);
  out.set_detail(valid_utf8(detail));
  std::optional<std::uint64_t> least;
  for (const Group* group : rings_.groups(kind)) {
    const PerfEvent& event = group->main();
    const auto [start, unknown] = history_starts_.try_emplace(event.id());
    if (unknown) start->second = source.history_start(*group);
    v1::RingStatus& ring = *out.add_rings();
    ring.set_cpu(static_cast<std::uint32_t>(group->cpu()));
    ring.set_event_id(event.id());
    ring.set_size_bytes(group->has_trace() ? event.aux().size() : event.data().size());
    ring.set_history_ns(now - std::min(now, start->second));
    ring.set_state(group->unarmed ? "unarmed" : "armed");
    if (rings_.paused()) ring.set_state("paused");
    if (group->fired()) ring.set_state("fired");
    if (group->dead) ring.set_state("dead");
    out.set_buffer_per_cpu(ring.size_bytes());
    least = std::min(least.value_or(UINT64_MAX), ring.history_ns());
  }
  out.set_history_ns(least.value_or(0));
}

void RingReport::describe(v1::Status& status) {
  status.set_state(state());
  clock_.anchor(*status.mutable_clock());
  // Walking the rings takes a twentieth of the time at most, however often somebody asks.
  const std::uint64_t now = status.clock().perf_ns();
  const bool stale = now >= history_stale_at_;
  if (stale) history_starts_.clear();
  for (const Source* source : sources_) describe_source(*source, now, *status.add_sources());
  if (stale) history_stale_at_ = now + 20 * (clock_.now() - now);
  status.mutable_memory()->set_limit_bytes(rings_.layout().memory_limit);
  status.mutable_memory()->set_ring_bytes(rings_.mapped_bytes());
}

}  // namespace itrace
