#include "client/itracectl/connection/command.h"

#include <cstdio>

#include "lib/base/text.h"

namespace itrace::ctl {

std::string Invocation::value(const std::string& name) const {
  const auto found = given.find(name);
  return found == given.end() || found->second.empty() ? std::string{} : found->second.back();
}

std::vector<std::string> Invocation::values(const std::string& name) const {
  const auto found = given.find(name);
  return found == given.end() ? std::vector<std::string>{} : found->second;
}

Result<std::optional<Duration>> Invocation::duration(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  const auto parsed = parse_duration(value(name));
  if (!parsed) return wrong_usage(name + ": " + parsed.error().message, parsed.error().remedy);
  return *parsed;
}

Failure wrong_usage(std::string message, std::string remedy) {
  return fail(kWrongUsage, std::move(message), std::move(remedy));
}

Failure wrong_usage(Error error) {
  return wrong_usage(std::move(error.message), std::move(error.remedy));
}

void complain(std::string_view message) {
  std::fflush(stdout);
  std::fputs(("itracectl: " + printable(message) + "\n").c_str(), stderr);
}

}  // namespace itrace::ctl
