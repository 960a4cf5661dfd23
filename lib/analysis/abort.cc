// Why a program called abort, and its last message.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "itrace/v1/details.pb.h"
#include "lib/analysis/cause.h"
#include "lib/analysis/runtime.h"
#include "lib/arch/x86/instruction.h"
#include "lib/base/text.h"
#include "lib/symbols/demangle.h"

namespace itrace::analysis {
namespace {

constexpr std::size_t kLongestMessage = 500;

// Why the runtime aborts, by a function that led to it. The first that is there counts.
constexpr std::array<std::pair<std::string_view, const char*>, 9> kAborts{{
    {"__assert_fail", "An assertion failed."},
    {"std::__glibcxx_assert_fail", "A check in the C++ library failed."},
    {"__stack_chk_fail", "A function's stack frame was overwritten."},
    {"__chk_fail", "_FORTIFY_SOURCE caught a buffer overflow."},
    {"__cxa_pure_virtual", "It called a pure virtual function."},
    {"__cxa_throw", "A C++ exception was thrown and not caught."},
    {"__cxa_rethrow", "A C++ exception was thrown and not caught."},
    {"std::terminate", "It called std::terminate."},
    {"malloc_printerr", "The allocator found a double free, a bad pointer or a corrupt heap."},
}};
// These say so only where nothing but the C library lies between them and abort.
constexpr std::array<std::pair<std::string_view, const char*>, 2> kAllocatorAborts{{
    {"free", "The allocator found a double free, a bad pointer or a corrupt heap."},
    {"malloc", "The allocator found a corrupt heap."},
}};

std::string_view plain(std::string_view name) {
  if (name.starts_with("__GI_")) name.remove_prefix(std::string_view{"__GI_"}.size());
  return name.substr(0, name.find("@plt"));
}

class LastMemory {
 public:
  LastMemory(const decode::SymbolIndex& symbols, const Sample& sample)
      : symbols_(symbols),
        process_(*sample.thread->process),
        space_(process_.space_at(sample.time)) {}

  std::string text_at(std::optional<std::uint64_t> address) const {
    const std::string_view text =
        address ? load_string(symbols_.data(process_, space_, *address), 0) : "";
    return valid_utf8(trim(text.substr(0, kLongestMessage)));
  }

  // "std::out_of_range: order 7 is missing", by the layout of the Itanium C++ ABI.
  std::string describe_exception(std::uint64_t object) const {
    constexpr std::uint64_t kTypeOffset = 112;
    std::string mangled = text_at(follow(word_at(object - kTypeOffset), 8));
    if (mangled.starts_with('*')) mangled.erase(0, 1);  // It is local to its file.
    constexpr std::string_view kPrefix = "typeinfo name for ";
    const std::string name = decode::demangled_name("_ZTS" + mangled);
    if (!name.starts_with(kPrefix)) return {};
    const std::string message = what(object);
    return name.substr(kPrefix.size()) + (message.empty() ? "" : ": " + message);
  }

 private:
  std::optional<std::uint64_t> word_at(std::uint64_t address) const {
    const Bytes bytes = symbols_.data(process_, space_, address);
    return bytes.size() >= 8 ? std::optional{load<std::uint64_t>(bytes, 0)} : std::nullopt;
  }
  std::optional<std::uint64_t> follow(std::optional<std::uint64_t> pointer,
                                      std::uint64_t offset) const {
    return pointer ? word_at(*pointer + offset) : std::nullopt;
  }

  // It follows the two destructors in the table of a std::exception.
  std::string what(std::uint64_t object) const {
    const std::uint64_t method = follow(word_at(object), 16).value_or(0);
    const decode::Place place = symbols_.user(process_, space_, method);
    const decode::Function* function =
        place.symbols != nullptr ? place.symbols->find(place.position) : nullptr;
    if (function == nullptr) return {};
    // In a program that is not position-independent, the table may point to a stub.
    const std::string_view name = plain(function->name());
    if (name == "std::runtime_error::what" || name == "std::logic_error::what")
      return text_at(word_at(object + 8));
    if (!name.ends_with("::what")) return {};
    return text_at(
        x86::returned_by_getter(symbols_.code(process_, space_, method), method, object,
                                [this](std::uint64_t address) { return word_at(address); }));
  }

  const decode::SymbolIndex& symbols_;
  const decode::Process& process_;
  decode::AddressSpace space_;
};

// Null unless the thread is inside abort: a SIGABRT from outside finds it anywhere, as in malloc.
// Code that a signal interrupted is likewise not to blame for what the handler did.
const char* abort_reason(const std::vector<decode::StackFrame>& frames) {
  auto frame = std::find_if(frames.begin(), frames.end(),
                            [](const auto& each) { return plain(each.name()) == "abort"; });
  if (frame == frames.end()) return nullptr;
  const decode::Segment* library = frame->place.segment;
  std::set<std::string, std::less<>> callers;
  std::set<std::string, std::less<>> in_library;
  bool inside = library != nullptr && is_runtime_file(library->file);
  for (++frame; frame != frames.end() && !frame->signal_frame; ++frame) {
    inside =
        inside && frame->place.segment != nullptr && frame->place.segment->file == library->file;
    callers.emplace(plain(frame->name()));
    if (inside) in_library.emplace(plain(frame->name()));
  }
  for (const auto& [function, reason] : kAborts) {
    if (callers.contains(function)) return reason;
  }
  for (const auto& [function, reason] : kAllocatorAborts) {
    if (in_library.contains(function)) return reason;
  }
  return "It called abort.";
}

}  // namespace

std::string explain_abort(Inquiry& inquiry, const Sample& sample) {
  const char* found = abort_reason(inquiry.stacks().user_stack(sample).frames);
  std::string reason = found != nullptr ? found : "";
  if (inquiry.is_discreet()) return reason;
  const v1::Details& details = *inquiry.recording().details;
  const LastMemory memory{inquiry.symbols(), sample};
  // Its size comes first.
  std::string message =
      details.abort_message() != 0 ? memory.text_at(details.abort_message() + 4) : "";
  if (!message.empty()) return (reason.empty() ? "It aborted." : reason) + " " + message;
  if (details.exception() != 0) message = memory.describe_exception(details.exception());
  if (message.empty()) return reason;
  // An exception that was caught need not be the cause.
  if (reason.starts_with("A C++ exception")) return reason + " " + message;
  return fmt::format("{} The current C++ exception was {}", reason.empty() ? "It aborted." : reason,
                     message);
}

}  // namespace itrace::analysis
