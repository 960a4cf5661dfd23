// itraced-analyst: unwinds for the daemon, which must parse no symbols. The daemon starts it, hands
// it each file that it may read, and kills it if it hangs.
#include <algorithm>

#include "daemon/analyst/naming.h"
#include "daemon/analyst/outgoing.h"
#include "daemon/analyst/sandbox.h"
#include "daemon/helper/child/child.h"
#include "itrace/state/analyst.pb.h"
#include "lib/analysis/report.h"
#include "lib/analysis/signature.h"
#include "lib/base/input_file.h"
#include "lib/recording/readers/snapshot_reader.h"

namespace itrace::analyst {
namespace {

using state::Question;

// The snapshot's files are named as if they were in this folder.
constexpr std::string_view kFolder = "snapshot/";

Result<UniqueFd> open_in_snapshot(const std::string& path) {
  if (!path.starts_with(kFolder)) return fail(ENOENT, "it is no part of the snapshot");
  return helper::ask_for(path.substr(kFolder.size()));
}

Result<std::string> answer(decode::SymbolCache& cache, int file) {
  Question question;
  if (!question.ParseFromFileDescriptor(file)) return fail(EBADMSG, "the question is damaged");

  decode::Recording recording;
  ITRACE_CHECK(decode::read_snapshot(std::make_shared<v1::Snapshot>(question.manifest()),
                                     std::string{kFolder.substr(0, kFolder.size() - 1)},
                                     recording));
  if (question.topic() == Question::HISTORY) {
    cache.age();
    const auto may_read = [&](const std::string& exe) {
      return std::ranges::count(question.avoided(), exe) == 0 && helper::turn_to(exe);
    };
    return name_stacks(recording, cache, may_read).SerializeAsString();
  }
  if (question.topic() == Question::ALERT) return make_alert(recording);
  if (question.topic() == Question::REDACTION) return make_package(recording);
  ITRACE_TRY(filter, decode::Filter::create(recording));
  analysis::ReportOptions options;
  options.stack_only = true;
  return analysis::analyse_crash(analysis::make_report(recording, filter, options))
      .SerializeAsString();
}

int run() {
  open_files_through(open_in_snapshot);
  decode::SymbolCache cache;
  return helper::serve("itraced-analyst", enter_sandbox, std::bind_front(answer, std::ref(cache)));
}

}  // namespace
}  // namespace itrace::analyst

int main() { return itrace::analyst::run(); }
