#include "lib/decode/export/export.h"

#include <fmt/core.h>

#include <algorithm>

#include "client/itracectl/commands.h"
#include "client/itracectl/export_target.h"
#include "client/itracectl/progress.h"
#include "client/itracectl/reading.h"
#include "lib/base/text.h"
#include "lib/decode/sample_choice.h"
#include "lib/decode/unwind/folded.h"

namespace itrace::ctl {
namespace {

using decode::ExportJob;

constexpr const char* kDetails = R"(Formats:
  perfetto      calls, samples and scheduling on one time axis, for ui.perfetto.dev
  chrome        the same as JSON, for speedscope and chrome://tracing
  folded        "thread;outer;inner WEIGHT", for flame graphs
  calls         "TID TIME call|return SYMBOL"; a gap is a line that starts with #
  instructions  "TID 0xADDRESS"; likewise
  lldb          a folder with trace.json, for LLDB's `trace load`
The last three need Intel PT. TIME is seconds as they are printed, +2ms from the start, -2ms from
the end, or a date and time. With a MATCH, "latest" is the latest snapshot that matches.

Examples:
  itracectl export latest --format perfetto -o crash.pftrace
  itracectl export crash.itrace --format calls comm=nginx --last 1ms
  perf record -o - ./program | itracectl export - --format folded)";

Result<unsigned> parse_jobs(const Invocation& call) {
  if (!call.has("--jobs")) return 0;
  const auto jobs = parse_number<unsigned>(call.value("--jobs"));
  if (jobs.value_or(0) == 0) return wrong_usage("--jobs must be a whole number above zero");
  return *jobs;
}

Result<> check_contents(const Invocation& call, const ExportJob& job) {
  const std::string format = call.value("--format");
  if (job.recording.traces.empty() &&
      (format == "calls" || format == "instructions" || format == "lldb")) {
    return fail(ENODATA,
                fmt::format("{} holds no Intel PT trace, which --format {} needs",
                            call.value("SOURCE"), format),
                "perfetto, chrome and folded show its samples");
  }
  const std::vector<bool>& threads = job.filter.threads;
  if (call.has("MATCH") && std::find(threads.begin(), threads.end(), true) == threads.end()) {
    return fail(ENOENT, "no thread matches " + join(call.values("MATCH"), " "),
                "`itracectl show --summary` lists them");
  }
  return {};
}

Result<> write_stream(const std::string& format, const ExportJob& job, int fd) {
  const auto write = [fd](std::string_view text) { return write_all(fd, bytes_of(text)); };
  if (format == "folded") {
    return decode::write_folded(job.recording, job.symbols, job.filter, job.options, write);
  }
  decode::Output output{write};
  if (format == "perfetto") decode::export_perfetto(job, output);
  if (format == "chrome") decode::export_chrome(job, output);
  if (format == "calls") decode::export_calls(job, output);
  if (format == "instructions") decode::export_instructions(job, output);
  return output.finish();
}

Result<> write_export(const std::string& format, const ExportJob& job, const std::string& path) {
  enum Task : std::uint8_t { kOpenBundleFile, kCommit };
  const bool bundle = format == "lldb";
  ITRACE_TRY(target, bundle ? ExportTarget::open_bundle(path) : ExportTarget::open(path));
  Deputy::Orders orders = orders_to_read(job.recording);
  orders.tasks = {
      [&](const std::string& name) { return target.open_in_bundle(name); },
      [&](const std::string& /*none*/) { return target.commit().map([] { return UniqueFd{}; }); }};
  orders.clean_up = [&] { target.discard(); };
  ITRACE_TRY(deputy, Deputy::appoint(std::move(orders)));
  if (bundle) {
    const auto open = [&](const std::string& name) { return deputy->run(kOpenBundleFile, name); };
    ITRACE_TRY(description, decode::export_lldb(job, open, target.bundle_prefix()));
    ITRACE_CHECK(write_all(target.fd(), bytes_of(description)));
  } else {
    ITRACE_CHECK(write_stream(format, job, target.fd()));
  }
  ITRACE_CHECK(deputy->run(kCommit));
  return {};
}

void warn_of_omissions(const Invocation& call, const Reading& reading) {
  using Use = decode::SampleChoice::Use;
  for (const decode::Loss& loss : reading.recording->losses) {
    if (loss.source == "file") complain(fmt::format("{}: {}", call.value("SOURCE"), loss.detail));
  }
  const std::string format = call.value("--format");
  if (format != "folded" && format != "perfetto" && format != "chrome") return;
  const decode::SampleChoice choice{*reading.recording,
                                    format == "folded" ? Use::kCount : Use::kChart};
  for (const std::string& sentence : choice.left_out(reading.filter)) complain(sentence);
}

Result<int> run_export(const Invocation& call) {
  const std::string format = call.value("--format");
  const std::string path = call.value("--output") == "-" ? "" : call.value("--output");
  const bool to_terminal = path.empty() && ::isatty(STDOUT_FILENO) != 0;
  if (format == "lldb" && path.empty()) {
    return wrong_usage("an LLDB bundle is a folder", "name it with -o FOLDER");
  }
  if (format == "perfetto" && to_terminal) {
    return wrong_usage("Perfetto's format is binary", "name a file with -o FILE");
  }
  ITRACE_TRY(jobs, parse_jobs(call));

  ITRACE_TRY(reading, open_reading(call));
  if (is_same_file(reading.source.path, path)) {
    return wrong_usage("-o names the recording itself", "choose another file");
  }
  warn_of_omissions(call, reading);

  const decode::SymbolIndex symbols{*reading.recording};
  ExportJob job{*reading.recording, symbols, reading.filter, {}};
  ITRACE_CHECK(check_contents(call, job));
  job.options.jobs = jobs;
  Progress progress{"Exporting"};
  if (!to_terminal) {
    job.options.progress = [&](auto done, auto total) { progress.update(done, total); };
  }
  const Result<> written = write_export(format, job, path);
  // A reader that has seen enough, such as head, is no failure.
  if (!written && written.error().code != EPIPE) {
    return fail_in(path.empty() ? "standard output" : path, written.error());
  }
  return kExitDone;
}

}  // namespace

Command export_command() {
  return {
      .name = "export",
      .summary = "Write a snapshot in another tool's format",
      .details = kDetails,
      .options = {{.names = "SOURCE",
                   .value_name = "",
                   .help =
                       "An ID, a snapshot's folder, an .itrace file, a perf.data, an LLDB bundle, "
                       "or - for standard input",
                   .required = true},
                  {.names = "MATCH",
                   .value_name = "",
                   .help = "Only these threads: FIELD=GLOB, a pid, a name or a path",
                   .repeats = true},
                  {.names = "--format",
                   .value_name = "FORMAT",
                   .help = "What to write",
                   .required = true,
                   .choices = {"perfetto", "chrome", "folded", "lldb", "calls", "instructions"}},
                  {"-o,--output", "FILE", "Where to write it, if not to standard output"},
                  {"--last", "DURATION", "Only so much before the end"},
                  {"--from", "TIME", "Only from this time on"},
                  {"--to", "TIME", "Only up to this time"},
                  {"--jobs", "N", "Decode on so many cores (default: all)"}},
      .run = run_export};
}

}  // namespace itrace::ctl
