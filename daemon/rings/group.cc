#include "daemon/rings/group.h"

#include <algorithm>

#include "daemon/rings/gate.h"

namespace itrace {
namespace {

bool clock_advances(const PerfEvent& event) {
  const std::uint64_t before = event.read().running_ns;
  return event.read().running_ns != before;
}

}  // namespace

Result<std::unique_ptr<Group>> Group::open(GroupKind kind, int cpu, const GroupSpec& spec,
                                           std::uint64_t now, const EventKernel& kernel) {
  auto made = std::make_unique<Group>(kind, cpu, now);
  Group& group = *made;
  for (const EventSpec& event_spec : spec) {
    const bool follows = event_spec.role == EventRole::kMain;
    ITRACE_TRY(event, PerfEvent::open(event_spec, cpu,
                                      follows ? group.find(EventRole::kLeader) : nullptr, kernel));
    if (event_spec.role == EventRole::kRedirected) ITRACE_CHECK(event.redirect_to(group.main()));
    group.events_.push_back(std::move(event));
  }
  for (const PerfEvent& event : group.events_) {
    if (&event == group.crash_leader()) {
      event.arm_once();
    } else if (&event != &group.main() && event.spec().role != EventRole::kNudge) {
      event.enable();
    }
  }
  if (group.has_trace()) group.gate_ = std::make_shared<Gate>(group, state::TraceGaps{}, false);
  return made;
}

Result<std::unique_ptr<Group>> Group::adopt(const state::Group& saved,
                                            std::map<std::uint64_t, UniqueFd>& held, bool paused) {
  if (name_of(GroupKind{saved.kind()}).empty()) {
    return fail(EPROTO, "it is of a kind that this release does not know");
  }
  auto made = std::make_unique<Group>(GroupKind{saved.kind()}, static_cast<int>(saved.cpu()),
                                      saved.opened_ns());
  Group& group = *made;
  group.unarmed = saved.unarmed();
  group.lost_seen = saved.lost_seen();
  group.armed_count_ = saved.armed_count();
  group.handled_to = saved.handled_to();
  for (const state::Event& saved_event : saved.events()) {
    auto item = held.extract(saved_event.id());
    if (!item) return fail(ESTALE, "the keeper does not hold all of its events");
    const EventSpec spec{.role = static_cast<EventRole>(saved_event.role()),
                         .attr = attr_from(saved_event.attr()),
                         .filter = saved_event.filter()};
    ITRACE_TRY(event, PerfEvent::adopt(std::move(item.mapped()), spec, saved_event.has_ring()));
    if (event.id() != saved_event.id()) return fail(EPROTO, "the keeper holds another event");
    group.events_.push_back(std::move(event));
  }
  const PerfEvent* main = group.find(EventRole::kMain);
  if (main == nullptr || main->spec().data_bytes == 0) return fail(EPROTO, "it has no ring");
  if (group.handled_to > main->tail()) main->set_tail(group.handled_to);
  if (!group.has_trace()) return made;
  // The last daemon may have died while it held the trace, before or after it could note that.
  state::TraceGaps gaps = saved.gaps();
  const bool runs = group.advancing();
  if (runs && !gaps.gaps().empty() && gaps.gaps().rbegin()->end_ns() == 0) {
    gaps.set_forgotten_ns(main->time_conversion().to_ns(read_tsc()));
    gaps.clear_gaps();
  }
  group.gate_ = std::make_shared<Gate>(group, std::move(gaps), !paused);
  if (!runs) group.inherited_hold_ = group.gate_->hold();
  return made;
}

Group::~Group() {
  if (gate_) gate_->close();
}

void Group::save(state::Group& saved) const {
  saved.set_kind(static_cast<std::uint32_t>(kind_));
  saved.set_cpu(static_cast<std::uint32_t>(cpu_));
  saved.set_opened_ns(opened_ns_);
  saved.set_armed_count(armed_count_);
  saved.set_handled_to(handled_to);
  saved.set_unarmed(unarmed);
  saved.set_lost_seen(lost_seen);
  if (gate_) *saved.mutable_gaps() = gate_->gaps();
  for (const PerfEvent& event : events_) {
    state::Event& saved_event = *saved.add_events();
    saved_event.set_id(event.id());
    saved_event.set_attr(std::string{text_of(attr_bytes(event.spec().attr))});
    saved_event.set_filter(event.spec().filter);
    saved_event.set_role(static_cast<std::uint32_t>(event.spec().role));
    saved_event.set_has_ring(event.spec().data_bytes != 0);
  }
}

const PerfEvent* Group::find(EventRole role) const {
  const auto found = std::find_if(events_.begin(), events_.end(), [&](const PerfEvent& event) {
    return event.spec().role == role;
  });
  return found == events_.end() ? nullptr : &*found;
}

const PerfEvent* Group::crash_leader() const {
  const PerfEvent* leader = find(EventRole::kLeader);
  return leader != nullptr && leader->spec().attr.type == PERF_TYPE_TRACEPOINT ? leader : nullptr;
}

bool Group::has_spec(const GroupSpec& spec) const {
  return std::equal(events_.begin(), events_.end(), spec.begin(), spec.end(),
                    [](const PerfEvent& event, EventSpec wanted) {
                      // Frame-pointer chains are not worth the history of a ring that was opened
                      // without them.
                      wanted.attr.exclude_callchain_user = event.spec().attr.exclude_callchain_user;
                      return event.spec() == wanted;
                    });
}

std::uint64_t Group::mapped_bytes() const {
  std::uint64_t total = 0;
  for (const PerfEvent& event : events_) total += event.mapped_data_bytes() + event.aux().size();
  return total;
}

std::uint64_t Group::copy_bytes() const {
  return is_source() ? records().data().size() + main().aux().size() : 0;
}

void Group::set_running(bool running) {
  // A predecessor may have died in mid-nudge.
  if (const PerfEvent* nudge = find(EventRole::kNudge)) nudge->disable();
  gate_ ? gate_->set_wanted(running) : switch_events(running);
  inherited_hold_.reset();
}

void Group::switch_events(bool running) const {
  if (!running) main().disable();
  // The switch records that explain a stopped trace must not be overwritten meanwhile.
  if (has_trace()) records().discard_output(!running);
  if (!running) return;
  // Newer kernels answer an ENABLE by rescheduling that event's PMU alone. A sibling is scheduled
  // with its leader's PMU, so it would never start. Enabling another event of that PMU does it.
  main().enable();
  if (const PerfEvent* nudge = find(EventRole::kNudge)) {
    nudge->enable();
    nudge->disable();
  }
}

bool Group::advancing() const { return clock_advances(main()); }

bool Group::check_fired() {
  const PerfEvent* leader = crash_leader();
  if (fired_ || unarmed || leader == nullptr) return fired_;
  const std::uint64_t count = leader->read().count;
  if (count == armed_count_) return false;
  // The kernel stops the leader an interrupt after the hit. One that is running even so was armed
  // again by a daemon that died before it could note that.
  const bool ran_on = clock_advances(*leader);
  fired_ = !ran_on || !clock_advances(*leader);
  if (!fired_) armed_count_ = count;
  if (fired_ && gate_) gate_->set_frozen(true);
  return fired_;
}

void Group::rearm() {
  fired_ = false;
  frozen_at_ns = 0;
  armed_count_ = crash_leader()->read().count;
  if (gate_) gate_->set_frozen(false);
  unarmed ? crash_leader()->run_on() : crash_leader()->arm_once();
}

}  // namespace itrace
