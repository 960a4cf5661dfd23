// One page that needs no network. It has names and times, and none of a process's memory.
#include "lib/export/html.h"

#include <absl/strings/escaping.h>
#include <fmt/core.h>
#include <openssl/sha.h>

#include "lib/analysis/headline.h"
#include "lib/analysis/report.h"

namespace itrace::decode {
namespace {

constexpr std::uint8_t kD3[]{
#include "lib/export/d3_bytes.h"
};
constexpr std::uint8_t kScript[]{
#include "lib/export/script_bytes.h"
};
constexpr std::uint8_t kStyle[]{
#include "lib/export/style_bytes.h"
};

constexpr std::string_view kCharts = R"(<section id="timeline-section" hidden>
<h2>Timeline <small id="span"></small></h2>
<div class="tools">
<button id="zoom-in">Zoom in</button> <button id="zoom-out">Zoom out</button> <button id="zoom-all">All</button>
<span class="key"><i class="running"></i>running <i class="mixed"></i>running, with short waits
<i class="waiting"></i>waiting <i class="stuck"></i>in the kernel or on I/O <i class="starved"></i>waiting for a CPU</span>
</div>
<svg id="axis" aria-hidden="true"></svg>
<div id="lanes" tabindex="0" role="application" aria-label="Timeline" aria-describedby="timeline-keys"><canvas></canvas><div></div></div>
<p id="wait" class="detail" aria-live="polite"></p>
<p id="timeline-keys" class="dim">Drag along the axis to choose a span, or hold Ctrl and scroll. Keys: + and - zoom, left and right move,
up and down choose a thread, n and p its next or previous wait, w goes to the waker, Enter zooms to the wait, 0 shows all.</p>
</section>
<section id="flame-section" hidden>
<h2>Flame graph <small>of the timeline's span</small></h2>
<div class="tools">
<select id="measure" aria-label="What to add up"><option value="cpu">On a CPU</option><option value="waits">Waiting</option></select>
<label><input id="only-thread" type="checkbox"> Only the chosen thread</label>
<input id="search" type="search" placeholder="Search" aria-label="Search functions">
<span id="found" aria-live="polite"></span>
</div>
<div id="flame" tabindex="0" role="application" aria-label="Flame graph" aria-describedby="flame-keys"><canvas></canvas></div>
<p id="frame" class="detail" aria-live="polite"></p>
<p id="flame-keys" class="dim">Keys: the arrows choose a frame, Enter or a click widens it, Escape goes back, / searches.</p>
</section>
)";

// The browser then runs nothing else, whatever a name in the page may be.
std::string permit(Bytes content) {
  std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(content.data(), content.size(), digest.data());
  return fmt::format("'sha256-{}'", absl::Base64Escape(std::string{text_of(digest)}));
}

Result<> write_html(const ExportJob& job, const Destination& to) {
  const v1::Report report = analysis::make_report(
      job.recording, job.filter,
      {.full = true, .jobs = job.options.jobs, .progress = job.options.progress, .discreet = true});
  Output& output = to.output;
  output.text(fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src {}; script-src {} {}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
<style>{}</style>
</head>
<body>
<main>
)",
                          permit(kStyle), permit(kD3), permit(kScript),
                          html::escaped(analysis::headline_of(report).sentence), text_of(kStyle)));
  output.text(html::answer_section(report) + html::stack_sections(report) +
              html::threads_section(report));
  output.text(kCharts);
  output.text(html::calls_section(report) + html::missing_section(report));
  output.text("</main>\n<script id=\"data\" type=\"application/json\">");
  html::write_chart_data(job, report, output);
  output.text(
      fmt::format("</script>\n<!-- D3 is by Mike Bostock, under the BSD 3-Clause licence. -->\n"
                  "<script>{}</script>\n<script>{}</script>\n</body>\n</html>\n",
                  text_of(kD3), text_of(kScript)));
  return {};
}

}  // namespace

const Format kHtmlFormat{.name = "html",
                         .summary = "A report for any browser, in one file with no memory in it",
                         .shape = Format::Shape::kText,
                         .samples = SampleChoice::Use::kCount,
                         .write = write_html};

}  // namespace itrace::decode
