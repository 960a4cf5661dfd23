#include "lib/runtimes/go/go.h"

#include <fmt/core.h>

#include <algorithm>

#include "itrace/v1/details.pb.h"
#include "lib/runtimes/go/symbols.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kLongestMessage = 512;

bool is_named(const StackFrame& frame, std::string_view name) {
  return frame.function != nullptr && frame.function->language == kGoLanguage &&
         frame.function->symbol() == name;
}

// The memory of a process that has ended in the Go runtime's `frame`.
class Remains {
 public:
  Remains(const Runtime::Scene& scene, const StackFrame& frame)
      : scene_(scene),
        process_(*scene.sample.thread->process),
        space_(process_.space_at(scene.sample.time)),
        symbols_(dynamic_cast<const GoSymbols*>(frame.place.symbols)),
        shift_(frame.address -
               frame.place.symbols->linked_address(frame.place.position).value_or(0)) {}

  // A goroutine points to its latest panic, which begins with the value, or before 1.26 has that
  // second.
  std::string panic_value(std::uint64_t goroutine) const {
    const std::uint64_t panic = word_at(goroutine + 32);
    for (const std::uint64_t value : {panic, panic + 8}) {
      if (const auto type = symbols_->type_at(word_at(value) - shift_))
        return describe(*type, word_at(value + 8));
    }
    return {};
  }

  // The function prints it by a closure in its frame, which holds the string after its own address
  // and perhaps a pointer.
  std::string fatal_message(const StackFrame& frame) const {
    constexpr std::uint64_t kFrameBytes = 96;
    const std::string closure = frame.name() + ".func1";
    for (std::uint64_t place = frame.sp; frame.sp != 0 && place < frame.sp + kFrameBytes;
         place += 8) {
      const std::uint64_t address = word_at(place);
      if (!is_named(StackFrame::at(address, scene_.symbols.user(process_, space_, address)),
                    closure))
        continue;
      return word_at(place + 16) <= kLongestMessage ? string_at(place + 8) : string_at(place + 16);
    }
    return {};
  }

 private:
  Bytes bytes_at(std::uint64_t address) const {
    return scene_.symbols.data(process_, space_, address);
  }
  std::uint64_t word_at(std::uint64_t address) const {
    return load<std::uint64_t>(bytes_at(address), 0);
  }
  std::string string_at(std::uint64_t address) const {
    return std::string{text_of(bytes_at(word_at(address)))
                           .substr(0, std::min(word_at(address + 8), kLongestMessage))};
  }

  std::string describe(const GoSymbols::Type& type, std::uint64_t address) const {
    enum Kind : std::uint8_t { kBool = 1, kInt, kUint = 7, kFloat32 = 13, kFloat64, kString = 24 };
    const Bytes bytes = bytes_at(address);
    if (type.kind == kString) return string_at(address);
    if (type.kind > kFloat64 || type.size == 0 ||
        type.size > std::min<std::size_t>(bytes.size(), 8))
      return type.name.empty() ? "" : fmt::format("a value of the type {}", type.name);
    if (type.kind == kFloat32) return fmt::format("{}", load<float>(bytes, 0));
    if (type.kind == kFloat64) return fmt::format("{}", load<double>(bytes, 0));
    std::uint64_t number = 0;
    std::memcpy(&number, bytes.data(), type.size);
    if (type.kind == kBool) return number != 0 ? "true" : "false";
    const std::uint64_t spare = 64 - 8 * type.size;
    return type.kind >= kUint ? std::to_string(number)
                              : std::to_string(static_cast<std::int64_t>(number << spare) >> spare);
  }

  const Runtime::Scene& scene_;
  const Process& process_;
  AddressSpace space_;
  const GoSymbols* symbols_;
  std::uint64_t shift_;
};

class Go final : public Runtime {
 public:
  void extend(const CodeFile& file, std::unique_ptr<SymbolFile>& symbols) const override {
    ElfLayout layout = ElfLayout::of(file.bytes());
    if (layout.section(".go.buildinfo") != nullptr && layout.is_64_bit)
      symbols = std::make_unique<GoSymbols>(file.bytes(), std::move(layout), std::move(symbols));
  }

  // A goroutine that has left its stack only pretends to be in that function.
  void complete(const Sample& sample, Stack& stack, std::size_t /*first*/) const override {
    if (sample.runtime != nullptr && sample.runtime->sp() != 0)
      std::erase_if(stack.frames, [](const StackFrame& frame) {
        return is_named(frame, "runtime.systemstack_switch");
      });
  }

  void classify(const StackFrame& frame, const SourceFrame& source, Role& role) const override {
    const std::string_view name = source.function;
    const auto begins = [&](std::initializer_list<std::string_view> prefixes) {
      return std::ranges::any_of(prefixes,
                                 [&](std::string_view prefix) { return name.starts_with(prefix); });
    };
    const auto* symbols = dynamic_cast<const GoSymbols*>(frame.place.symbols);
    if (symbols == nullptr) return;
    if (role.language == kGoLanguage) {
      role.is_runtime |=
          (name == frame.name() && symbols->is_wrapper(frame.place.position)) ||
          begins({"runtime.", "runtime/", "internal/", "syscall.", "sync.", "_rt0_"}) ||
          name.find('.') == std::string_view::npos || source.file == "<autogenerated>" ||
          source.file.ends_with("_cgo_gotypes.go");
    } else {
      role.is_runtime |= begins({"_cgo", "x_cgo_", "crosscall", "threadentry"});
    }
  }

  std::optional<Panic> find_panic(const Scene& scene) const override {
    for (const StackFrame& frame : scene.stack.frames) {
      if (is_named(frame, "runtime.throw") || is_named(frame, "runtime.fatal"))
        return Panic{"fatal error", Remains{scene, frame}.fatal_message(frame), {}};
      if (!is_named(frame, "runtime.fatalpanic")) continue;
      const v1::Details::RuntimeStack* saved = scene.sample.runtime;
      return Panic{"panic",
                   saved != nullptr ? Remains{scene, frame}.panic_value(saved->goroutine()) : "",
                   {}};
    }
    return std::nullopt;
  }
};

}  // namespace

std::unique_ptr<Runtime> make_go(const Recording& /*recording*/) { return std::make_unique<Go>(); }

}  // namespace itrace::decode
