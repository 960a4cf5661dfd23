#include "lib/runtimes/jit/engines.h"

#include <algorithm>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

using Name = JitEngine::Name;
using FramePointers = JitEngine::FramePointers;

constexpr std::size_t kNone = std::string_view::npos;

bool begins(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view prefix) { return text.starts_with(prefix); });
}

Name as_it_is(std::string_view name) { return {std::string{name}, {}, false}; }

// "long shop.Cart.total(int)".
Name parse_java(std::string_view name) {
  const std::string_view head = name.substr(0, name.find('('));
  if (head.size() == name.size() || head.find('.') == kNone) return as_it_is(name);
  return {std::string{head.substr(head.rfind(' ') + 1)}, {}, true};
}

// "JS:*total /srv/cart.js:12:3", where the mark tells the tier.
Name parse_javascript(std::string_view name) {
  if (!begins(name,
              {"JS:", "LazyCompile:", "Function:", "Script:", "Eval:", "InterpretedFunction:"}))
    return as_it_is(name);
  take(name, ':');
  name.remove_prefix(std::min(name.find_first_not_of("*~^+'"), name.size()));
  const std::size_t space =
      std::min({name.find(" /"), name.find(" file:"), name.rfind(' '), name.size()});
  const std::string_view place = trim(name.substr(space));
  std::string_view file = place;
  for (int numbers = 0; numbers < 2 && parse_number<int>(file.substr(file.rfind(':') + 1));
       ++numbers)
    file = file.substr(0, file.rfind(':'));
  if (space != 0) return {std::string{name.substr(0, space)}, file, true};
  return {"(anonymous " + std::string{base_name(place)} + ")", file, true};
}

// "instance int32 [shop] Shop.Cart::Total(int32)[OptimizedTier1]".
Name parse_dotnet(std::string_view name) {
  const std::size_t method = name.find("::");
  if (method == kNone || name.find("stub<") != kNone) return as_it_is(name);
  // A type's arguments have spaces and assemblies of their own.
  std::size_t start = method;
  for (int depth = 0; start != 0 && (depth != 0 || name[start - 1] != ' '); --start)
    depth += static_cast<int>(name[start - 1] == ']') - static_cast<int>(name[start - 1] == '[');
  return {std::string{name.substr(start, name.find('(', method) - start)}, {}, true};
}

constexpr std::array<JitEngine, 3> kEngines{{
    {"java",
     {"libjvm.so", "", "", "libjava.so", "libjli.so", "libnio.so"},
     FramePointers::kOptional,
     parse_java,
     [](const Name& name) {
       return !name.is_method || begins(name.function, {"java.", "javax.", "jdk.", "sun."});
     },
     "run `jcmd PID Compiler.perfmap` before a snapshot, or start it with "
     "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit. Its callers need "
     "-XX:+PreserveFramePointer",
     "start it with -XX:+PreserveFramePointer"},
    {"javascript",
     {"node", "libnode.so", "nodejs", "libuv.so"},
     FramePointers::kKept,
     parse_javascript,
     [](const Name& name) { return !name.is_method || name.file.starts_with("node:"); },
     "start it with --perf-basic-prof, or with --perf-prof for lines too, and add "
     "--interpreted-frames-native-stack for functions that have yet to be compiled",
     {}},
    {"dotnet",
     {"libcoreclr.so", "", "", "libclrjit.so", "libhost", "System."},
     FramePointers::kMostly,
     parse_dotnet,
     [](const Name& name) {
       return !name.is_method || begins(name.function, {"System.", "Interop", "Internal."});
     },
     "start it with DOTNET_PerfMapEnabled=1 in its environment",
     {}},
}};

}  // namespace

const JitEngine* engine_with_file(std::string_view name, bool proves) {
  constexpr std::size_t kProving = 3;
  for (const JitEngine& engine : kEngines) {
    for (std::size_t index = 0; index < (proves ? kProving : engine.files.size()); ++index) {
      const std::string_view file = engine.files.at(index);
      // A program's name is no prefix: node_exporter is not node.
      const bool is_prefix = file.starts_with("lib") || file.ends_with('.');
      if (!file.empty() &&
          (is_prefix ? name.starts_with(file) : name.substr(0, name.find(" (deleted)")) == file))
        return &engine;
    }
  }
  return nullptr;
}

const JitEngine& unknown_engine() {
  static constexpr JitEngine kEngine{
      {}, {}, FramePointers::kUnknown, as_it_is, [](const Name&) { return false; }, {}, {}};
  return kEngine;
}

}  // namespace itrace::decode
