#include "lib/base/match_term.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using Field = MatchTerm::Field;

constexpr std::size_t kMaxTermLength = 4096;
constexpr std::string_view kWildcards = "*?[";
// In the order of the enumerators.
constexpr std::array kFieldNames{
    "pid",          "tid",     "comm", "exe",       "uid",       "unit",  "user_unit", "cgroup",
    "container_id", "pod_uid", "pod",  "namespace", "container", "image", "signature", "host"};

const char* name_of(Field field) { return kFieldNames.at(static_cast<std::size_t>(field)); }

std::optional<Field> field_named(std::string_view name) {
  const auto* found = std::find_if(kFieldNames.begin(), kFieldNames.end(), [&](const char* field) {
    return ::strcasecmp(field, std::string{trim(name)}.c_str()) == 0;
  });
  if (found == kFieldNames.end()) return std::nullopt;
  return static_cast<Field>(found - kFieldNames.begin());
}

Failure refuse(std::string why, std::string remedy) {
  return fail(EINVAL, std::move(why), std::move(remedy));
}

bool holds(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) != std::string_view::npos;
}

// The glob with an underscore for each escaped character and each [set], which are meant as typed.
std::string unquoted(std::string_view glob) {
  std::string plain;
  for (std::size_t at = 0; at < glob.size(); ++at) {
    const std::size_t close = glob[at] == '[' ? glob.find(']', at + 2) : std::string_view::npos;
    const bool quoted = glob[at] == '\\' || close != std::string_view::npos;
    plain += quoted ? '_' : glob[at];
    if (quoted) at = glob[at] == '\\' ? at + 1 : close;
  }
  return plain;
}

bool is_signal(const std::string& word) {
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    const std::string name = signal_name(signal);
    if (::strcasecmp(word.c_str(), name.c_str()) == 0 || "SIG" + word == name) return true;
  }
  return false;
}

// The habits of other query languages, which mean nothing in a glob.
Result<> check_syntax(const MatchTerm& term) {
  const std::string plain = unquoted(term.glob);
  for (std::size_t at = 0; (at = plain.find('=', at + 1)) != std::string::npos;) {
    const std::string_view before = trim(std::string_view{plain}.substr(0, at));
    const auto gap = before.find_last_of(" \t\n,;&|+");
    if (gap != std::string_view::npos && field_named(before.substr(gap + 1))) {
      return refuse("has several terms in one", "give each as a match of its own");
    }
  }
  if (holds(plain, ",|")) {
    return refuse("has several values in one",
                  "give each as a match of its own, or write [,] for a comma in a name");
  }
  if (holds(plain.substr(0, 1), "!^~")) {
    return refuse("is not a glob, and a match cannot be negated",
                  term.field == Field::kUid ? "give a range, like uid=1-4294967295"
                                            : "list those that should match");
  }
  if (holds(plain.substr(0, 1), "=\"'")) {
    return refuse(fmt::format("has a stray {}", plain[0]), "remove it");
  }
  return {};
}

Result<> read_numbers(MatchTerm& term) {
  const std::string_view text = term.glob;
  if (holds(text, kWildcards) && unquoted(text).find_first_not_of("0123456789*?_") == text.npos) {
    return {};
  }
  const auto dash = text.find('-');
  const auto first = parse_number<std::uint32_t>(trim(text.substr(0, dash)));
  const auto last =
      dash == text.npos ? first : parse_number<std::uint32_t>(trim(text.substr(dash + 1)));
  if (!first || !last || *first > *last) {
    return refuse("needs a number",
                  fmt::format("write it like {0}=1000 or {0}=1000-2000", name_of(term.field)));
  }
  term.range = {*first, *last};
  return {};
}

Result<> check_unit(const MatchTerm& term) {
  const std::string_view name = term.glob;
  if (holds(name, "/")) return refuse("names a path", "use cgroup=, or the unit's name alone");
  if (holds(name, " \t")) return refuse("has a space", "give each unit as a match of its own");
  for (const char* type : {".target", ".timer", ".path", ".device", ".automount"}) {
    if (name.ends_with(type)) {
      return refuse("names a unit that has no processes", "name the service that it starts");
    }
  }
  if (term.field == Field::kUserUnit && name.ends_with(".slice")) {
    return refuse("names a user's slice", "use cgroup=");
  }
  return {};
}

// The kernel spells a path in one way only.
Result<> read_path(MatchTerm& term) {
  std::string& path = term.glob;
  const bool is_exe = term.field == Field::kExe;
  if (!holds(path.substr(0, 1), "/*?[")) {
    const std::string shown = printable(path.substr(0, 200));
    return refuse("is not an absolute path",
                  is_exe ? fmt::format("write the whole path, or exe=*/{}", base_name(shown))
                         : fmt::format("write cgroup=/{}", shown));
  }
  for (const char* detour : {"//", "/./", "/../"}) {
    if (path.find(detour) != std::string::npos) {
      return refuse(fmt::format("has {} in its path", detour), "write the path without it");
    }
  }
  if (is_exe && path.ends_with('/')) return refuse("names a folder", "add * for what is in it");
  if (!is_exe && path.starts_with("/sys/fs/cgroup")) {
    return refuse("starts at the mount point", "write the path as /proc/PID/cgroup has it");
  }
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return {};
}

Result<> read_value(MatchTerm& term) {
  ITRACE_CHECK(check_syntax(term));
  switch (term.field) {
    case Field::kPid:
    case Field::kTid:
    case Field::kUid:
      return read_numbers(term);
    case Field::kImage:
    case Field::kSignature:
    case Field::kHost:
      return {};
    case Field::kPod:
    case Field::kNamespace:
    case Field::kContainer:
      if (unquoted(term.glob).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.*?_") ==
          std::string::npos)
        return {};
      return refuse("is no name in Kubernetes",
                    "give the name alone and in lower case, like namespace=shop or pod=cart-*");
    case Field::kComm:
      if (!term.glob.starts_with('/')) return {};
      return refuse("names a path", "use exe=, or write [/] for a slash in a name");
    case Field::kExe:
    case Field::kCgroup:
      return read_path(term);
    case Field::kUnit:
    case Field::kUserUnit:
      return check_unit(term);
    case Field::kContainerId:
      if (!holds(term.glob, "/: \t")) return {};
      return refuse("is not a container's id", "give the id alone, as `docker ps` prints it");
    case Field::kPodUid:
      if (unquoted(term.glob).find_first_not_of("0123456789abcdef-*?_") == std::string::npos &&
          (holds(term.glob, kWildcards) || term.glob.size() >= 32)) {
        return {};
      }
      return refuse("is not a pod's uid", "give the pod's metadata.uid, or use pod=");
  }
  return {};
}

Result<Field> guess_field(const std::string& word) {
  if (parse_number<std::uint32_t>(word)) return Field::kPid;
  if (const auto colon = word.find(':'); colon != word.npos && field_named(word.substr(0, colon))) {
    return refuse("has a colon after its field", "write FIELD=GLOB, like comm=nginx");
  }
  if (holds(word, "/")) return Field::kExe;
  if (is_unit_name(word) || word.ends_with(".slice")) return Field::kUnit;
  if (is_signal(word)) {
    return refuse("is a signal, and a match chooses processes",
                  fmt::format("remove it, or write comm={} for a program of that name", word));
  }
  if (word.starts_with('-') || holds(word, " \t")) {
    return refuse("is not one name",
                  "give each name as a match of its own, or put comm= before one that is so spelt");
  }
  return Field::kComm;
}

Result<MatchTerm> read_term(const std::string& text) {
  if (text.size() > kMaxTermLength) return refuse("is too long", "use at most 4096 bytes");
  const auto equals = text.starts_with('/') ? std::string::npos : text.find('=');
  MatchTerm term;
  term.glob = equals == std::string::npos ? text : trim(std::string_view{text}.substr(equals + 1));
  if (term.glob.empty()) return refuse("has no value", "write FIELD=GLOB, like comm=nginx");
  if (equals == std::string::npos) {
    ITRACE_TRY(field, guess_field(text));
    term.field = field;
  } else if (const auto field = field_named(std::string_view{text}.substr(0, equals))) {
    term.field = *field;
  } else {
    return refuse("has an unknown field",
                  "use one of " + join({kFieldNames.begin(), kFieldNames.end()}, ", "));
  }
  ITRACE_CHECK(read_value(term));
  return term;
}

}  // namespace

Result<MatchTerm> MatchTerm::parse(const std::string& text) {
  auto term = read_term(text);
  if (!term) {
    term.error().message =
        fmt::format("match \"{}\" {}", printable(text.substr(0, 200)), term.error().message);
  }
  return term;
}

}  // namespace itrace
