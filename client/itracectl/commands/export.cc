#include "lib/export/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/export_target.h"
#include "client/itracectl/commands/reading.h"
#include "client/itracectl/text/progress.h"
#include "lib/base/text.h"
#include "lib/recording/sample_choice.h"
#include "lib/runtimes/runtimes.h"

namespace itrace::ctl {
namespace {

using decode::ExportJob;

using decode::Format;

constexpr const char* kDetails = R"(
TIME is seconds as they are printed, +2ms from the start, -2ms from the end, or a date and time.
With a MATCH, "latest" is the latest snapshot that matches.

Examples:
  itracectl export latest --format html -o report.html
  itracectl export latest --format perfetto -o crash.pftrace
  itracectl export crash.itrace --format calls comm=nginx --last 1ms
  perf record -o - ./program | itracectl export - --format folded)";

std::vector<std::string> format_names(bool only_with_samples = false) {
  std::vector<std::string> names;
  for (const Format* format : decode::kFormats) {
    if (format->samples || !only_with_samples) names.emplace_back(format->name);
  }
  return names;
}

std::string describe_formats() {
  std::string text = "Formats:\n";
  for (const Format* format : decode::kFormats) {
    text += fmt::format("  {:<14}{}{}\n", format->name, format->summary,
                        format->needs_trace() ? " (needs Intel PT)" : "");
  }
  return text;
}

Result<unsigned> parse_jobs(const Invocation& call) {
  if (!call.has("--jobs")) return 0;
  const auto jobs = parse_number<unsigned>(call.value("--jobs"));
  if (jobs.value_or(0) == 0) return wrong_usage("--jobs must be a whole number above zero");
  return *jobs;
}

Result<> check_contents(const Invocation& call, const Format& format, const ExportJob& job) {
  if (job.recording.traces.empty() && format.needs_trace()) {
    return fail(ENODATA,
                fmt::format("{} holds no Intel PT trace, which --format {} needs",
                            call.value("SOURCE"), format.name),
                "these show its samples: " + join(format_names(true), ", "));
  }
  const std::vector<bool>& threads = job.filter.threads;
  if (call.has("MATCH") && std::find(threads.begin(), threads.end(), true) == threads.end()) {
    return fail(ENOENT, "no thread matches " + join(call.values("MATCH"), " "),
                "`itracectl show --summary` lists them");
  }
  return {};
}

Result<> write_export(const Format& format, const ExportJob& job, const std::string& path) {
  enum Task : std::uint8_t { kOpenBundleFile, kCommit };
  const bool bundle = format.shape == Format::Shape::kFolder;
  ITRACE_TRY(target,
             bundle ? ExportTarget::open_bundle(path)
                    : ExportTarget::open(path, format.shape == Format::Shape::kCore ? 0600 : 0666));
  Deputy::Orders orders = orders_to_read(job.recording);
  orders.tasks = {
      [&](const std::string& name) { return target.open_in_bundle(name); },
      [&](const std::string& /*none*/) { return target.commit().map([] { return UniqueFd{}; }); }};
  orders.clean_up = [&] { target.discard(); };
  ITRACE_TRY(deputy, Deputy::appoint(std::move(orders)));
  decode::Output output{
      [&](std::string_view text) { return write_all(target.fd(), bytes_of(text)); }};
  const auto open = [&](const std::string& name) { return deputy->run(kOpenBundleFile, name); };
  ITRACE_CHECK(format.write(job, {output, open, target.bundle_prefix()}));
  ITRACE_CHECK(output.finish());
  ITRACE_CHECK(deputy->run(kCommit));
  return {};
}

void warn_of_omissions(const Invocation& call, const Format& format, const Reading& reading) {
  for (const decode::Loss& loss : reading.recording->losses) {
    if (loss.source == "file") complain(fmt::format("{}: {}", call.value("SOURCE"), loss.detail));
  }
  if (!format.samples) return;
  const decode::SampleChoice choice{*reading.recording, *format.samples};
  for (const std::string& sentence : choice.left_out(reading.filter)) complain(sentence);
}

Result<int> run_export(const Invocation& call) {
  // The command line has refused any other name.
  const Format& format =
      **std::find_if(decode::kFormats.begin(), decode::kFormats.end(),
                     [&](const Format* each) { return each->name == call.value("--format"); });
  const std::string path = call.value("--output") == "-" ? "" : call.value("--output");
  const bool to_terminal = path.empty() && ::isatty(STDOUT_FILENO) != 0;
  if (format.shape == Format::Shape::kFolder && path.empty()) {
    return wrong_usage(fmt::format("--format {} makes a folder", format.name),
                       "name it with -o FOLDER");
  }
  if (format.shape != Format::Shape::kText && to_terminal) {
    return wrong_usage(fmt::format("--format {} is binary", format.name),
                       "name a file with -o FILE");
  }
  if (call.has("--off-cpu") && !format.has_off_cpu)
    return wrong_usage("--off-cpu is for --format folded and pprof", "leave it out");
  ITRACE_TRY(jobs, parse_jobs(call));

  ITRACE_TRY(reading, open_reading(call));
  if (is_same_file(reading.source.path, path)) {
    return wrong_usage("-o names the recording itself", "choose another file");
  }
  warn_of_omissions(call, format, reading);

  // Left to the process's end: freeing its caches piece by piece would add a tenth to the time.
  static auto& never_freed = *new std::list<decode::SymbolIndex>;
  const decode::SymbolIndex& symbols =
      never_freed.emplace_back(*reading.recording, decode::make_runtimes(*reading.recording));
  ExportJob job{*reading.recording, symbols, reading.filter, {}};
  ITRACE_CHECK(check_contents(call, format, job));
  job.options.jobs = jobs;
  job.off_cpu = call.has("--off-cpu");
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
      .details = describe_formats() + kDetails,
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
                   .choices = format_names()},
                  {"-o,--output", "FILE", "Where to write it, if not to standard output"},
                  {"--off-cpu", "", "For folded and pprof: the stacks of waits, by their length"},
                  {"--last", "DURATION", "Only so much before the end"},
                  {"--from", "TIME", "Only from this time on"},
                  {"--to", "TIME", "Only up to this time"},
                  {"--jobs", "N", "Decode on so many cores (default: all)"}},
      .run = run_export};
}

}  // namespace itrace::ctl
