// itracectl trigger resolve
#include <fmt/core.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/deputy.h"
#include "client/itracectl/text/output.h"
#include "itrace/v1/doctor.pb.h"
#include "lib/base/nobody.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"
#include "lib/symbols/find_function.h"

namespace itrace::ctl {
namespace {

// The daemon reads this output, for the function triggers of its configuration.
Result<int> resolve(const Invocation& given) {
  if (given.has("--unprivileged")) ITRACE_CHECK(become_nobody());
  const auto deputy = Deputy::appoint({});
  if (!deputy) return fail(deputy.error());
  ITRACE_TRY(entries, decode::find_function(given.value("BINARY"), given.value("FUNCTION")));
  v1::FunctionEntries answer;
  std::string lines;
  for (const decode::FunctionEntry& entry : entries) {
    v1::FunctionEntry* added = answer.add_entries();
    added->set_signature(valid_utf8(entry.signature));
    added->set_offset(entry.offset);
    lines += fmt::format("{:#x}\n", entry.offset);
  }
  print(given.globals.json ? to_json(answer) : lines);
  return kExitDone;
}

}  // namespace

Command trigger_resolve_command() {
  return {
      .name = "trigger resolve",
      .summary = "Print the file offsets at which a function trigger would fire",
      .details = R"(Needs no daemon. Prints one offset a line; --json adds each one's signature.
A C++ name covers every overload and template instance, and a signature picks one.

Example:
  itracectl trigger resolve /usr/bin/shop 'shop::Cart::add(int)')",
      .options =
          {{.names = "BINARY", .value_name = {}, .help = "A program or library", .required = true},
           {.names = "FUNCTION", .value_name = {}, .help = "Its name", .required = true},
           {.names = "--unprivileged",
            .value_name = {},
            .help = "Keep none of root's rights, even to open files, as when the daemon asks"}},
      .run = resolve};
}

}  // namespace itrace::ctl
