#include "daemon/sources/logs/oom_report.h"

#include <algorithm>

#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kMostOthers = 32;

// Without its level, time and caller. Empty unless the kernel itself wrote it.
std::string_view message_of(std::string_view line) {
  if (line.size() < 3 || line[2] != '>' || line[1] > '7') return {};
  line.remove_prefix(3);
  while (line.starts_with('[') && line.find_first_of(".TC") < line.find(']'))
    line.remove_prefix(std::min(line.size() - 1, line.find(']')) + 1);
  return trim(line);
}

std::string_view between(std::string_view text, std::string_view before, std::string_view after) {
  const std::size_t start = text.find(before);
  text.remove_prefix(start == kNone ? text.size() : start + before.size());
  return text.substr(0, text.find(after));
}

std::uint64_t kilobytes(std::string_view text, std::string_view label) {
  return parse_number<std::uint64_t>(between(text, label, "kB")).value_or(0) * kKiB;
}

// "[    123]  0  123  2000  1500 ...  name", with as many columns as the heading has.
std::optional<v1::OutOfMemory::Consumer> consumer_in(std::string_view row, std::size_t columns) {
  const auto words = split(row.substr(row.find(']') + 1), ' ');
  if (!row.starts_with('[') || columns < 5 || words.size() < columns) return std::nullopt;
  const auto pid = parse_number<std::int32_t>(words[1]);
  const auto pages = parse_number<std::uint64_t>(words[3]);
  if (!pid || !pages) return std::nullopt;
  v1::OutOfMemory::Consumer consumer;
  consumer.set_pid(*pid);
  consumer.set_resident_bytes(*pages * kPageSize);
  consumer.set_comm(valid_utf8({words[columns - 1].begin(), row.end()}));
  return consumer;
}

}  // namespace

// The kernel always logs the kill. In a storm it leaves out the lines before that.
std::optional<v1::OutOfMemory> read_oom_report(std::string_view log, std::int32_t pid,
                                               std::int32_t tid) {
  std::optional<v1::OutOfMemory> found;
  v1::OutOfMemory report;
  std::vector<v1::OutOfMemory::Consumer> others;
  std::size_t columns = 0;
  for (const std::string_view line : split(log, '\n')) {
    const std::string_view text = message_of(line);
    if (text.find(" invoked oom-killer: ") != kNone) {
      report.Clear();
      others.clear();
    } else if (text.starts_with("memory: usage ")) {
      report.set_limit_bytes(kilobytes(text, ", limit "));
    } else if (text.starts_with("[  pid  ]")) {
      columns = split(text.substr(text.find(']') + 1), ' ').size();
    } else if (const auto consumer = consumer_in(text, columns)) {
      if (consumer->pid() != pid) others.push_back(*consumer);
    } else if (text.starts_with("oom-kill:constraint=")) {
      report.set_cgroup(valid_utf8(between(text, ",oom_memcg=", ",task_memcg=")));
      if (between(text, "=", ",") != "CONSTRAINT_NONE") report.set_limit("nodes");
    } else if (const auto victim =
                   parse_number<std::int32_t>(between(text, ": Killed process ", " "))) {
      if (text.starts_with("Memory cgroup")) report.set_limit("cgroup");
      if (report.limit().empty()) report.set_limit("host");
      report.set_victim_resident_bytes(kilobytes(text, " anon-rss:") +
                                       kilobytes(text, " file-rss:") +
                                       kilobytes(text, " shmem-rss:"));
      std::sort(others.begin(), others.end(), [](const auto& a, const auto& b) {
        return a.resident_bytes() > b.resident_bytes();
      });
      others.resize(std::min(others.size(), kMostOthers));
      report.mutable_others()->Add(others.begin(), others.end());
      if (*victim == tid || *victim == pid) found = report;
      report.Clear();
      others.clear();
    }
  }
  return found;
}

}  // namespace itrace
