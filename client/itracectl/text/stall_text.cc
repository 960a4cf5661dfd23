#include "client/itracectl/text/stall_text.h"

#include <fmt/core.h>

#include "client/itracectl/text/phrases.h"
#include "lib/analysis/stall_sentences.h"
#include "lib/base/text.h"

namespace itrace::ctl::show {
namespace {

using Report = v1::Report;
using Row = Page::Row;
using analysis::awaited;
using analysis::times;

// A stack can be as wide as the screen, so it gets a line of its own.
void write_links(const google::protobuf::RepeatedPtrField<Report::Link>& links,
                 std::uint64_t origin_ns, Page& page) {
  for (const Report::Link& link : links) {
    const Report::Activity& activity = link.activity();
    page.line({"  ",
               {thread_label(activity.thread()), Colour::kBold},
               "  ",
               state_cell(activity),
               fmt::format(" {}{}", times(link),
                           activity.object().empty() ? "" : " on " + activity.object()),
               {fmt::format("  from {}{}", before(activity.start_ns(), origin_ns),
                            activity.ongoing() ? ", and still" : ""),
                Colour::kDim}});
    for (const std::string& text :
         {whereabouts(activity), activity.has_waited_for() ? "" : meanwhile(activity)}) {
      if (!text.empty()) page.line({"    " + text});
    }
    if (!activity.has_waited_for()) continue;
    const std::string waker = chain(link.waker_stack());
    page.line({{fmt::format("    for {} ({}: {}){}", awaited(activity.waited_for()),
                            link.certainty(), link.basis(), waker.empty() ? "" : ", in " + waker),
                Colour::kDim}});
  }
}

}  // namespace

void write_stall(const Report& report, Page& page) {
  for (const Report::Deadlock& deadlock : report.deadlocks()) {
    page.heading("Deadlock");
    write_links(deadlock.links(), report.end_ns(), page);
  }
  // The timeline says as much of a thread that waited for no other.
  if (report.cause() == "deadlock" || report.critical_path().empty() ||
      (report.has_thread() && report.critical_path_size() == 1))
    return;
  page.heading("Critical path", "who waited for whom");
  write_links(report.critical_path(), report.end_ns(), page);
}

void write_thread_groups(const Report& report, Page& page) {
  std::vector<Row> rows;
  for (const Report::ThreadGroup& group : report.thread_groups()) {
    const Report::Activity& activity = group.activity();
    const std::string others =
        group.threads_size() > 1 ? fmt::format(" and {} more", group.threads_size() - 1) : "";
    rows.push_back({thread_label(activity.thread()) + others, state_cell(activity),
                    activity.duration_ns() != 0 ? "for " + duration_of(activity) : "",
                    whereabouts(activity)});
  }
  if (rows.empty()) return;
  if (report.unlisted_threads() != 0)
    rows.push_back({{fmt::format("... {} more", report.unlisted_threads()), Colour::kDim}});
  page.heading("Threads", "when the snapshot was taken");
  page.table(rows, "<<<<");
}

}  // namespace itrace::ctl::show
