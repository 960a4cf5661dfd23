#include "daemon/api/service/audit.h"

#include "daemon/api/service/limits.h"
#include "lib/base/log.h"

namespace itrace::api {
namespace {

log::Fields fields(const Caller& caller, std::string_view action) {
  return {{"MESSAGE_ID", "5d0c3f6e8a7b4c19b2e47a90c61d83f5"},
          {"ITRACE_CALLER", caller.identity},
          {"ITRACE_ACTION", std::string{action}}};
}

}  // namespace

void audit(const Caller& caller, std::string_view action, std::string_view deed) {
  log::write(log::Level::kInfo, fmt::format("{} {}", caller.name, deed), fields(caller, action));
}

void audit_failure(const Caller& caller, std::string_view action, const Error& error) {
  static RateLimiter rate{10, 100};
  if (!rate.allow(caller.identity)) return;
  log::write(error.code == EACCES ? log::Level::kWarning : log::Level::kInfo,
             fmt::format("{} by {} failed: {}", action, caller.name, error.describe()),
             fields(caller, action));
}

}  // namespace itrace::api
