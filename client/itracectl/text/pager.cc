#include "client/itracectl/text/pager.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdlib>

#include "lib/base/child.h"
#include "lib/base/text.h"

namespace itrace::ctl::show {
namespace {

std::string chosen_command() {
  for (const char* name : {"ITRACE_PAGER", "PAGER"}) {
    if (const char* value = std::getenv(name)) return std::string{trim(value)};
  }
  return "less";
}

}  // namespace

Pager::Pager() : command_(chosen_command()), file_(::memfd_create("itracectl-show", 0)) {}

bool Pager::load(std::string_view text) const {
  if (command_.empty() || !file_ || !write_all(file_.get(), bytes_of(text))) return false;
  for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, [](int) {});
  return true;
}

Result<> Pager::run() const {
  constexpr int kCannotRun = 126;  // The shell's status for that, and the one after it.
  ITRACE_TRY(status,
             run_child({"sh", "-c",
                        fmt::format("export LESS=\"${{LESS-FX}} -R\"; exec < /proc/self/fd/{}; {}",
                                    file_.get(), command_)}));
  if (status == kCannotRun || status == kCannotRun + 1) return fail(ENOENT, "the pager cannot run");
  return {};
}

}  // namespace itrace::ctl::show
