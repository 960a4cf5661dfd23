#include "lib/analysis/signature.h"

#include <algorithm>
#include <map>

#include "lib/analysis/headline.h"
#include "lib/analysis/names.h"
#include "lib/base/text.h"
#include "lib/snapshot/signature.h"

namespace itrace::analysis {
namespace {

using Frame = v1::Report::Frame;

constexpr std::size_t kFrames = 3;
constexpr std::size_t kLongestName = 200;

// Allocators, and the ways in which common libraries give up, where they are not the runtime's.
bool is_machinery(std::string_view name) {
  static constexpr std::array<std::string_view, 22> kPrefixes{"operator new",
                                                              "operator delete",
                                                              "je_",
                                                              "_rjem_",
                                                              "tc_",
                                                              "tcmalloc::",
                                                              "mi_",
                                                              "_mi_",
                                                              "__asan",
                                                              "__ubsan",
                                                              "__sanitizer",
                                                              "absl::log_internal",
                                                              "google::LogMessage",
                                                              "google::DumpStackTrace",
                                                              "g_assertion_message",
                                                              "g_log",
                                                              "qt_assert",
                                                              "QMessageLogger::",
                                                              "boost::throw_exception",
                                                              "__clang_call_terminate",
                                                              "_Unwind_",
                                                              "Py_FatalError"};
  static constexpr std::array<std::string_view, 5> kNames{"malloc", "calloc", "realloc", "free",
                                                          "[unknown]"};
  return std::ranges::count(kNames, name) != 0 ||
         std::ranges::any_of(kPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Without what a compiler adds to the copies that it makes.
std::string plain_name(const Frame& frame) {
  std::string_view name = frame.function();
  for (const char* mark :
       {".isra.", ".constprop.", ".part.", ".lto_priv.", ".llvm.", ".cold", " [clone "})
    name = name.substr(0, name.find(mark));
  return short_name(std::string{name}, kLongestName);
}

// A stack overflows at any call of its cycle, so that counts as a whole. Empty if there is none.
std::vector<std::string> cycle_in(const std::vector<const Frame*>& frames) {
  constexpr std::uint32_t kManyCalls = 16;
  std::map<std::string, std::uint32_t> counts;
  for (const Frame* frame : frames) counts[plain_name(*frame)] += frame->repeats();
  std::vector<std::string> cycle;
  for (const auto& [name, count] : counts) {
    if (count >= kManyCalls) cycle.push_back(name);
  }
  return cycle;
}

}  // namespace

v1::Analysis analyse_crash(const v1::Report& report) {
  v1::Analysis analysis;
  analysis.set_headline(headline_of(report).sentence);
  std::vector<const Frame*> all;
  std::vector<const Frame*> own;
  for (const Frame& frame : report.stack().frames()) {
    if (frame.module() == report.trigger().exe()) analysis.set_build_id(frame.build_id());
    // Whether a call can be found again after it has left the stack depends on the build.
    if (frame.tail_call() || is_machinery(frame.function())) continue;
    all.push_back(&frame);
    if (!frame.runtime()) own.push_back(&frame);
  }
  if (own.empty()) own = all;
  const bool overflowed = std::ranges::any_of(report.diagnosis(), [](const std::string& sentence) {
    return sentence.find("stack overflowed") != std::string::npos;
  });
  std::vector<std::string> names = overflowed ? cycle_in(own) : std::vector<std::string>{};
  if (names.empty()) {
    for (const Frame* frame : own) {
      if (names.empty() || names.back() != plain_name(*frame)) names.push_back(plain_name(*frame));
    }
  }
  names.resize(std::min(names.size(), kFrames));
  analysis.mutable_frames()->Add(names.begin(), names.end());
  if (!own.empty()) {
    const std::string line = source_line(*own.front());
    analysis.set_site(valid_utf8(plain_name(*own.front()) +
                                 (line.empty() ? "" : " at " + line.substr(0, kLongestName))));
  }
  const int signal = report.has_fault() ? report.fault().signal() : report.trigger().signal();
  analysis.set_signature(make_signature(
      report.trigger(), report.has_panic() ? report.panic().kind() : signal_name(signal), names));
  return analysis;
}

}  // namespace itrace::analysis
