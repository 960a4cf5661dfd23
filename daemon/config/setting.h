// One key and its value, from a TOML file or a command line, and the parsers of such values.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/config/config.h"

namespace itrace::config {

struct Setting {
  enum class Shape { kTable, kValue, kList };

  std::vector<std::string> key;  // {"pt", "enabled"}
  Shape shape = Shape::kValue;
  // Numbers and booleans are spelled out, so `499` and `"499"` mean the same.
  std::vector<std::string> values;
  std::string file;  // Empty on a command line.
  std::uint32_t line = 0;

  // "FILE:LINE: pt.enabled", or the bare key on a command line.
  std::string where() const;
};

// Every table and key of a TOML file, in the order of their lines.
Result<std::vector<Setting>> read_toml(const std::string& path);

// "did you mean ...?" if one of `known` is close to `word`, and otherwise the whole list.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

// Each parser's error names the value and the fix. The caller adds the place.
Result<std::string> text_value(const Setting& setting);
Result<bool> bool_value(const Setting& setting);
Result<Enabled> enabled_value(const Setting& setting);
Result<std::uint32_t> count_value(const Setting& setting, std::uint32_t least, std::uint32_t most);
Result<std::uint64_t> size_value(const Setting& setting, std::uint64_t least, std::uint64_t most);
Result<std::uint64_t> ring_size_value(const Setting& setting);
Result<Duration> duration_value(const Setting& setting, Duration least, Duration most);
Result<Limit> limit_value(const Setting& setting, std::uint64_t least);
Result<CpuChoice> cpus_value(const Setting& setting);
// Also refuses an `exe=` that this machine shows to be no program's path.
Result<Matcher> match_value(const Setting& setting);
Result<Rate> rate_value(const Setting& setting);
// HOST:PORT, or empty.
Result<std::string> address_value(const Setting& setting);
// A relative path starts from the folder of the file that holds it.
Result<std::string> path_value(const Setting& setting);

// The index of `word` in `names`, in any case.
Result<std::size_t> choose(std::string_view word, const std::vector<std::string>& names);

// The enumerator at the position of the value in `names`.
template <typename Enum>
Result<Enum> enum_value(const Setting& setting, const std::vector<std::string>& names) {
  ITRACE_TRY(word, text_value(setting));
  ITRACE_TRY(index, choose(word, names));
  return static_cast<Enum>(index);
}

template <typename Field, typename Value>
Result<> assign(Field& field, Result<Value> value) {
  if (!value) return fail(std::move(value.error()));
  field = static_cast<Field>(std::move(*value));
  return {};
}

// A whole trigger from its settings, of which later ones override earlier ones. The last part of
// each key is the one that counts. Errors include the place.
Result<TriggerConfig> build_trigger(const std::string& name, const std::vector<Setting>& settings);

// The same for the settings of [upload] and of every [notify.NAME], tables included.
Result<CourierConfig> build_courier(const std::vector<Setting>& settings);

}  // namespace itrace::config
