#include "client/itracectl/connection/hosts.h"

#include <fmt/core.h>
#include <google/protobuf/wrappers.pb.h>

#include <mutex>
#include <thread>

#include "client/itracectl/connection/client_setup.h"
#include "client/itracectl/text/output.h"
#include "lib/base/match.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

using Work = std::function<Result<Report>(Client&)>;

Report attempt(const Globals& globals, const Work& work) {
  auto client = Client::connect(globals);
  auto result = client ? work(*client) : fail(client.error());
  return result ? std::move(*result) : Report{.text = {}, .json = {}, .error = result.error()};
}

std::string json_entry(const std::string& host, const Report& outcome) {
  std::string entry = "{\"host\": " + json_string(host);
  if (!outcome.json.empty()) entry += fmt::format(", \"result\": {}", trim(outcome.json));
  if (outcome.error) entry += ", \"error\": " + json_string(outcome.error->describe());
  return entry + outcome.extra_json + "}";
}

void print_host(const std::string& host, const std::string& text) {
  if (text.empty()) return;
  const bool one_line = text.find('\n') == text.size() - 1;
  print(paint(printable(host) + ":", Colour::kBold) + (one_line ? " " + text : "\n" + text + "\n"));
  std::fflush(stdout);
}

Result<int> on_several(const Globals& globals, const Work& work) {
  for (const std::string& host : globals.hosts) ITRACE_CHECK(check_host(host));
  ITRACE_CHECK(load_client_certificates(globals));
  std::vector<std::string> entries(globals.hosts.size());
  std::mutex output;
  int status = kExitDone;
  std::vector<std::thread> threads;
  threads.reserve(entries.size());
  for (std::size_t index = 0; index < entries.size(); ++index) {
    threads.emplace_back([&, index] {
      const std::string& host = globals.hosts[index];
      Globals single = globals;
      single.hosts = {host};
      const Report outcome = attempt(single, work);
      const std::lock_guard lock{output};
      entries[index] = json_entry(host, outcome);
      if (!globals.json) print_host(host, outcome.text);
      if (!outcome.error) return;
      complain(host + ": " + outcome.error->describe());
      status = kExitFailed;
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (globals.json) print("{\"hosts\": [\n" + join(entries, ",\n") + "\n]}\n");
  return status;
}

}  // namespace

Report report(const google::protobuf::Message& result, std::string text) {
  return {.text = std::move(text), .json = to_json(result)};
}

std::string json_string(std::string_view text) {
  google::protobuf::StringValue value;
  value.set_value(valid_utf8(text));
  return std::string{trim(to_json(value, JsonStyle::kOneLine))};
}

Result<int> on_each_daemon(const Globals& globals, const Work& work) {
  if (globals.hosts.size() > 1) return on_several(globals, work);
  return print_report(globals, attempt(globals, work));
}

Result<int> print_report(const Globals& globals, const Report& outcome) {
  print(globals.json ? outcome.json : outcome.text);
  if (!outcome.error) return kExitDone;
  if (globals.hosts.empty()) return fail(*outcome.error);
  return fail_in(globals.hosts.front(), *outcome.error);
}

void set_duration(google::protobuf::Duration& field, Duration duration) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(duration);
  field.set_seconds(seconds.count());
  field.set_nanos(static_cast<std::int32_t>((duration - seconds).count()));
}

Result<> set_match(google::protobuf::RepeatedPtrField<std::string>& field,
                   const Invocation& invocation, Matcher::Of of) {
  const auto terms = invocation.values("MATCH");
  if (const auto parsed = Matcher::parse(terms, of); !parsed) return wrong_usage(parsed.error());
  for (const std::string& term : terms) field.Add(valid_utf8(term));
  return {};
}

}  // namespace itrace::ctl
