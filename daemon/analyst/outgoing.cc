#include "daemon/analyst/outgoing.h"

#include <sys/mman.h>

#include <map>

#include "itrace/state/courier.pb.h"
#include "lib/analysis/headline.h"
#include "lib/analysis/phrases.h"
#include "lib/analysis/report.h"
#include "lib/analysis/stall_sentences.h"
#include "lib/base/text.h"
#include "lib/redact/redact.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::analyst {
namespace {

constexpr int kMostFrames = 32;
constexpr int kMostSentences = 8;
constexpr std::size_t kLongestSentence = 800;
constexpr std::size_t kLongestName = 200;

std::string cut(const std::string& text, std::size_t length) {
  return printable(printable(text).substr(0, length));
}

}  // namespace

Result<std::string> make_alert(const decode::Recording& recording) {
  ITRACE_TRY(filter, decode::Filter::create(recording));
  const v1::Report report = analysis::make_report(
      recording, filter,
      {.jobs = 1,
       .progress = {},
       .stack_only = recording.manifest->trigger().kind() == TriggerKind::kCrash,
       .discreet = true});
  v1::Alert alert;
  alert.set_headline(cut(analysis::headline_of(report).sentence, kLongestSentence));
  for (const std::string& sentence : analysis::explanation_of(report)) {
    if (alert.explanation_size() < kMostSentences)
      alert.add_explanation(cut(sentence, kLongestSentence));
  }
  for (const v1::Report::Frame& frame : analysis::leading_stack(report).frames()) {
    const std::string line = analysis::source_line(frame);
    const bool is_detail = frame.interpreter() || (frame.runtime() && frame.inlined()) ||
                           (frame.kernel() && !alert.stack().empty());
    if (alert.stack_size() < kMostFrames && !is_detail)
      alert.add_stack(cut(analysis::short_name(frame.function(), kLongestName / 2) +
                              (line.empty() ? "" : " at " + line),
                          kLongestName));
  }
  return alert.SerializeAsString();
}

Result<std::string> make_package(const decode::Recording& recording) {
  std::map<std::string, UniqueFd> files;
  const auto open = [&](int whence, const std::string& name) -> Result<UniqueFd> {
    UniqueFd& file = files[name];
    if (!file) file.reset(::memfd_create("itraced-redacted", MFD_CLOEXEC));
    if (!file || ::lseek(file.get(), 0, whence) < 0)
      return fail_errno(errno, "making a memory file");
    return UniqueFd{::dup(file.get())};
  };
  ITRACE_CHECK(redact::write_redacted(recording, std::bind_front(open, SEEK_END),
                                      {.for_fleet = true, .jobs = 1}));
  state::Package package;
  ITRACE_TRY(manifest, open(SEEK_SET, kManifestName));
  ITRACE_TRY(text, read_all(manifest.get(), kMaxManifestBytes));
  ITRACE_CHECK(parse_manifest(text, *package.mutable_manifest()));
  std::vector<std::string> names;
  for (const auto& [name, file] : files) names.push_back(name);
  ITRACE_TRY(archive, ArchiveStream::open(names, std::bind_front(open, SEEK_SET)));
  ITRACE_CHECK(archive->drain([&](Bytes bytes) {
    package.mutable_archive()->append(text_of(bytes));
    return Result<>{};
  }));
  return package.SerializeAsString();
}

}  // namespace itrace::analyst
