#include "lib/runtimes/rust/rust.h"

#include <fmt/core.h>

#include <algorithm>

#include "itrace/v1/details.pb.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

// A legacy name is one of C++ whose last part is a hash.
bool is_rust(std::string_view symbol) {
  constexpr std::size_t kHashLength = 20;  // "17h", 16 digits and "E".
  const std::size_t hash = symbol.rfind("17h");
  return symbol.starts_with("_RN") || symbol.starts_with("_RI") ||
         (symbol.starts_with("_ZN") && hash != std::string_view::npos &&
          symbol.size() - hash >= kHashLength && symbol[hash + kHashLength - 1] == 'E');
}

// A method of a trait is "<TYPE as TRAIT>::NAME", and is taken for its type's.
bool is_standard(std::string_view name) {
  while (name.starts_with('<') || name.starts_with('&')) name.remove_prefix(1);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{
          "std::", "core::", "alloc::", "dyn core::", "__rustc::", "panic_abort::",
          "panic_unwind::", "fn("},
      [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool is_panic_machinery(std::string_view name) {
  return name == "rust_panic" || name == "rust_begin_unwind" || name.starts_with("__rust_");
}

class Rust final : public Runtime {
 public:
  explicit Rust(const Recording& recording) : recording_(recording) {}

  void classify(const StackFrame& frame, const SourceFrame& source, Role& role) const override {
    if (frame.function == nullptr || !role.language.empty()) return;
    if (!is_rust(frame.function->symbol()) && !is_panic_machinery(frame.function->symbol())) return;
    role.language = "rust";
    role.is_runtime |= source.file.starts_with("/rustc/") ||
                       source.file.starts_with("/usr/src/rustc-") || is_standard(source.function) ||
                       is_panic_machinery(source.function);
  }

  std::optional<Panic> find_panic(const Scene& scene) const override {
    const auto& frames = scene.stack.frames;
    const auto has = [&](auto test) {
      return std::ranges::any_of(frames, [&](const StackFrame& frame) {
        return frame.function != nullptr && test(*frame.function);
      });
    };
    const bool panics = has([](const Function& function) {
      return function.name().starts_with("std::panicking::") &&
             function.name().ends_with("panic_with_hook");
    });
    const bool found = recording_.details && recording_.details->has_rust_panic();
    // What BPF has found may be left from a panic that was caught. Only names can tell.
    if (!panics &&
        (!found || has([](const Function& function) { return is_rust(function.symbol()); })))
      return std::nullopt;
    Panic panic{panics ? "panic" : "", {}, {}};
    if (!found) return panic;
    const v1::Details::RustPanic& saved = recording_.details->rust_panic();
    const Process& process = *scene.sample.thread->process;
    const auto bytes_at = [&](std::uint64_t address) {
      return scene.symbols.data(process, process.space_at(scene.sample.time), address);
    };
    panic.message = text_of(bytes_at(saved.message())).substr(0, saved.message_size());
    const Bytes location = bytes_at(saved.location());
    const std::string_view file =
        text_of(bytes_at(load<std::uint64_t>(location, 0)))
            .substr(0, std::min<std::uint64_t>(load<std::uint64_t>(location, 8), kPageSize));
    if (!file.empty())
      panic.place = fmt::format("{}:{}:{}", file, load<std::uint32_t>(location, 16),
                                load<std::uint32_t>(location, 20));
    return panic;
  }

 private:
  const Recording& recording_;
};

}  // namespace

std::unique_ptr<Runtime> make_rust(const Recording& recording) {
  return std::make_unique<Rust>(recording);
}

}  // namespace itrace::decode
