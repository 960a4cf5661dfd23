// The daemon's configuration, validated as a whole. config/itraced.toml documents every key.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <array>
#include "lib/base/error.h"
#include "lib/base/log.h"
#include "lib/base/match.h"
#include "lib/base/units.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

// "2%" or "64M".
struct Limit {
  double percent = 0;
  std::uint64_t bytes = 0;

  std::uint64_t of(std::uint64_t total) const {
    return bytes + static_cast<std::uint64_t>(static_cast<double>(total) * percent / 100);
  }
  bool operator==(const Limit&) const = default;
};

// "auto", true or false. With kRequired, a source that cannot start is an error.
enum class Enabled { kAuto, kRequired, kOff };

// "auto" (all but isolated and nohz_full CPUs), "all", or a list.
struct CpuChoice {
  enum class Kind { kAuto, kAll, kListed } kind = Kind::kAuto;
  std::vector<int> listed;
};

namespace config {
struct Setting;
}

// A source's table. One that has keys of its own derives from this.
struct SourceConfig {
  SourceConfig(std::string table, std::uint64_t buffer)
      : name(std::move(table)), buffer_per_cpu(buffer) {}
  virtual ~SourceConfig() = default;

  virtual std::vector<std::string> own_keys() const { return {}; }
  // Only for one of those.
  virtual Result<> set(const config::Setting& /*setting*/) { return {}; }

  std::string name;
  Enabled enabled = Enabled::kAuto;
  CpuChoice cpus;
  std::uint64_t buffer_per_cpu;  // A power of two from 4 KiB to 1 GiB.
};
using SourceConfigs = std::vector<std::shared_ptr<SourceConfig>>;

// Lists of which any one term is enough. daemon/privacy applies them.
struct PrivacyConfig {
  Matcher exclude;
  Matcher dump_anyway;
  bool operator==(const PrivacyConfig&) const = default;
};

struct StoreConfig {
  Limit max_size{.percent = 10};  // Of the file system.
  // Of the file system. Null is "auto": see daemon/store/disk_limit.h.
  std::optional<Limit> keep_free;
  Duration max_age = std::chrono::hours{14 * 24};  // Zero means no limit.
};

struct HistoryConfig {
  bool enabled = true;
  Duration max_age = std::chrono::hours{1};
  std::uint32_t frequency = 49;
};

// Quotas for the copies of programs and libraries.
struct CodeConfig {
  std::uint64_t max_file_size = kGiB;
  Limit max_per_user{.percent = 25};  // Of max_total. Root is bound by max_total alone.
  Limit max_total{.percent = 50};     // Of the store's max_size.
};

// "3/min"
struct Rate {
  std::uint32_t count = 3;
  Duration period = std::chrono::minutes{1};

  std::string text() const;
  bool operator==(const Rate&) const = default;
};

inline constexpr std::chrono::minutes kMaxAfter{10};
// In the order of their numbers.
inline constexpr std::array kStallStates{"disk", "runnable", "lock", "sleep"};
inline constexpr std::array kResources{"cpu", "memory", "io"};

struct TriggerConfig {
  std::string name;  // 1 to 64 letters, digits, '-' and '_'.
  TriggerKind on = TriggerKind::kCrash;
  bool enabled = true;
  Matcher match;
  Scope scope = Scope::kCgroup;
  Rate rate;
  bool handled = false;  // Crash triggers only.
  // Function triggers need `binary`, an absolute path, and `function` or `offset` or both.
  std::string binary;
  std::string function;
  std::vector<std::uint64_t> offsets;  // Into the file; at most 16.

  Duration after{};
  // How long a stall must last, or over what time pressure is measured.
  Duration longer_than = std::chrono::seconds{1};
  std::set<std::size_t> states{0, 1};  // Of kStallStates.
  std::size_t resource = 1;            // Of kResources.
  double threshold = 20;               // In percent.
  std::set<int> signals;               // For exits. Empty means any failure.

  // The keys of the last six that apply, as KEY=VALUE.
  std::vector<std::string> settings() const;
  bool wants_handled_signals() const { return enabled && handled; }
  bool operator==(const TriggerConfig&) const = default;
};

inline constexpr std::size_t kMaxTriggers = 64;

enum class Role { kTake, kRead, kAdminister };

struct RemoteConfig {
  std::string listen;  // HOST:PORT. Empty means off.
  std::string certificate;
  std::string key;
  std::string client_ca;
  std::map<std::string, std::set<Role>> roles;

  bool operator==(const RemoteConfig&) const = default;
};

// Which snapshots a destination gets.
struct Interest {
  Matcher match;
  std::set<TriggerKind> on;
};

struct NotifyConfig {
  Interest interest;
  bool new_signatures_only = false;
  // It has one of the first two. `filter` makes the body for `url`.
  std::vector<std::string> exec;
  std::string url;
  std::vector<std::string> filter;
  std::string ca;
};

inline constexpr std::size_t kMaxReceivers = 8;

struct UploadConfig {
  Interest interest;
  std::string url;  // Empty means off.
  std::string endpoint;
  std::string region;
  std::string credentials;
  std::string ca;
  bool redact = true;
};

struct CourierConfig {
  std::map<std::string, NotifyConfig> notify;  // By name.
  UploadConfig upload;
  // A file or program that they name is not there. It may yet come, so a daemon starts all the
  // same.
  Result<> files;
};

struct Config {
  Limit memory_limit{.percent = 2};  // Of physical memory.
  log::Level log_level = log::Level::kInfo;
  SourceConfigs sources;
  PrivacyConfig privacy;
  StoreConfig store;
  CodeConfig code;
  HistoryConfig history;
  CourierConfig courier;
  // [kubernetes] bundles. Through the first process, so that a container needs no mount of /run,
  // which would pin the roots of all others.
  std::vector<std::string> bundles{
      "/proc/1/root/run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json",
      "/proc/1/root/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json",
      "/proc/1/root/run/containers/storage/overlay-containers/*/userdata/config.json"};
  // By name. Always holds the built-in "crash", "oom", "stall" and (disabled by default)
  // "request". A [trigger.NAME] table that does not say `enabled` turns its trigger on.
  std::map<std::string, TriggerConfig> triggers;
  RemoteConfig remote;
  bool dbus = true;            // [dbus] enabled
  std::string metrics_listen;  // [metrics] listen, HOST:PORT. Empty means off.

  // There must be such a source.
  const SourceConfig& source(std::string_view name) const;
  bool wants_handled_signals() const;
};

inline constexpr const char* kDefaultConfigPath = "/etc/itraced/itraced.toml";

// Reads `path` and then conf.d/*.toml beside it. With no path it reads the default one, which
// need not exist. An error names the file, the line and the fix. `sources` have their defaults.
Result<Config> load_config(const std::optional<std::string>& path, SourceConfigs sources);

// A trigger from the KEY=VALUE settings of `itracectl trigger add`.
Result<TriggerConfig> parse_trigger(const std::string& name,
                                    const std::vector<std::string>& settings);

}  // namespace itrace
