// itracectl show
#include <optional>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/reading.h"
#include "client/itracectl/text/pager.h"
#include "client/itracectl/text/progress.h"
#include "client/itracectl/text/report_text.h"
#include "lib/analysis/report.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

Result<int> run_show(const Invocation& call) {
  analysis::ReportOptions options;
  options.full = call.has("--full");
  if (call.has("--jobs")) {
    options.jobs = parse_number<unsigned>(call.value("--jobs")).value_or(0);
    if (options.jobs == 0) return wrong_usage("--jobs needs a number of 1 or more");
  }
  ITRACE_TRY(reading, open_reading(call));
  const show::Pager pager;
  Deputy::Orders orders = orders_to_read(*reading.recording);
  orders.tasks = {
      [&](const std::string& /*none*/) { return pager.run().map([] { return UniqueFd{}; }); }};
  ITRACE_TRY(deputy, Deputy::appoint(std::move(orders)));

  std::optional<Progress> progress{std::in_place, "Decoding"};
  options.progress = [&](std::uint64_t done, std::uint64_t total) {
    progress->update(done, total);
  };
  const auto present = [&](const auto& result, auto make_page) {
    progress.reset();
    if (call.globals.json) return print(to_json(result));
    const auto screen = show::Screen::of_output();
    const show::Page page = make_page(result, screen, options.full);
    const bool needs_pager =
        screen.terminal && page.height() >= screen.rows && !call.has("--no-pager");
    if (!needs_pager || !pager.load(page.text()) || !deputy->run(0)) print(page.text());
  };
  if (call.has("--summary")) {
    present(analysis::make_summary(*reading.recording, reading.filter, options),
            show::summary_page);
  } else {
    present(analysis::make_report(*reading.recording, reading.filter, options), show::report_page);
  }
  return kExitDone;
}

}  // namespace

Command show_command() {
  return {
      .name = "show",
      .summary = "Say what happened in a snapshot or recording",
      .details =
          "A crash shows its stack, the calls or samples that led to it, and the other threads.\n"
          "A stall shows who waited for whom, and what that one was doing. A snapshot by hand\n"
          "adds the busiest processes, the hottest stacks and the longest waits.\n"
          "With a MATCH, \"latest\" is the latest snapshot that matches.\n\n"
          "Examples:\n"
          "  itracectl show latest\n"
          "  itracectl show latest unit=nginx.service --last 200ms\n"
          "  itracectl show crash.itrace --full",
      .options = {{"SOURCE", "", "A snapshot's ID or folder, or an .itrace, perf.data or LLDB file",
                   true},
                  {"MATCH", "", "Only these threads: FIELD=GLOB, a pid, a name or a path", false,
                   true},
                  {"--summary", "", "Count the instructions, samples, gaps and threads"},
                  {"--full", "", "Cut nothing to fit: long lists, registers, the runtime's frames"},
                  {"--last", "DURATION", "Only the end of the recording"},
                  {"--from", "TIME", "From seconds on its clock, +2ms, -2ms, or a date and time"},
                  {"--to", "TIME", "Up to such a time"},
                  {"--jobs", "N", "Decode with this many threads (default: one for each core)"},
                  {"--no-pager", "", "Never use a pager"}},
      .run = run_show};
}

}  // namespace itrace::ctl
