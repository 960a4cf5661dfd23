#include "lib/runtimes/python/python.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "itrace/v1/details.pb.h"
#include "lib/base/text.h"
#include "lib/runtimes/python/line_table.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

using Calls = v1::Details::RuntimeStack;
using Code = v1::Details::PythonCode;

constexpr std::string_view kLanguage = "python";

// A position is the number of a code object and, in its low half, an instruction.
class PythonSymbols final : public SymbolFile {
 public:
  explicit PythonSymbols(const v1::Details& details) : details_(details) {
    // Forked workers each have their own copy of a function.
    std::map<std::tuple<std::string_view, std::string_view, int>, const Function*> alike;
    numbered_.push_back(
        &functions_.emplace_back(0, 0, "[python]", Function::Kind::kNamed, kLanguage));
    for (const Code& code : details.python_code()) {
      const Function*& function = alike[{code.name(), code.file(), code.first_line()}];
      if (function == nullptr)
        function = &functions_.emplace_back(0, 0, code.name(), Function::Kind::kNamed, kLanguage);
      // From 3.13, such a frame only checks what __init__ has returned.
      numbered_.push_back(code.name() == "__init__" && code.file() == code.name() ? nullptr
                                                                                  : function);
    }
  }

  const Function* find(std::uint64_t position) const override {
    return numbered_[position >> 32 < numbered_.size() ? position >> 32 : 0];
  }

  const std::vector<SourceFrame>& source(std::uint64_t position) const override {
    const std::lock_guard lock{mutex_};
    const auto [place, is_new] = sources_.try_emplace(position);
    if (const std::uint64_t index = (position >> 32) - 1; is_new && index < numbered_.size() - 1) {
      const Code& code = details_.python_code(static_cast<int>(index));
      place->second.push_back(
          {"", printable(code.file()),
           python_line(code.version(), bytes_of(code.line_table()), code.first_line(),
                       static_cast<std::int32_t>(position))});
    }
    return place->second;
  }

 private:
  const v1::Details& details_;
  std::deque<Function> functions_;
  std::vector<const Function*> numbered_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::uint64_t, std::vector<SourceFrame>> sources_;
};

bool is_evaluator(const StackFrame& frame) {
  return frame.function != nullptr &&
         without_cold(frame.function->symbol()) == "_PyEval_EvalFrameDefault";
}

// A program that embeds Python has the interpreter's functions among its own.
bool is_interpreter(const StackFrame& frame) {
  const std::string_view symbol = frame.function != nullptr ? frame.function->symbol() : "";
  const std::string_view path = frame.file() != nullptr ? frame.file()->path() : std::string_view{};
  const std::string_view file = base_name(path);
  return symbol.starts_with("_Py") || file.starts_with("python") || file.starts_with("libpython") ||
         file.starts_with("libffi") || path.find("/lib-dynload/") != std::string_view::npos ||
         (symbol.starts_with("Py") && !symbol.starts_with("PyInit_") &&
          file.find(".so") == std::string_view::npos);
}

bool is_standard(std::string_view file) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  return file.starts_with("<frozen ") ||
         ((has("/lib/python3") || has("/lib64/python3")) && !has("-packages/"));
}

// Whether a group of calls with this anchor runs in the native frame. `caller` may be null.
bool runs_in(std::uint32_t anchor, const StackFrame& frame, const StackFrame* caller) {
  constexpr std::uint32_t kFarthest = 1 << 20;
  const std::uint32_t distance = anchor - static_cast<std::uint32_t>(frame.sp);
  if (anchor == 0 || frame.sp == 0 || caller == nullptr || caller->sp == 0 || distance > kFarthest)
    return is_evaluator(frame);
  return distance < caller->sp - frame.sp;
}

class Python final : public Runtime {
 public:
  explicit Python(const Recording& recording)
      : symbols_(recording.details ? *recording.details : v1::Details::default_instance()) {
    for (const auto* samples : {&recording.samples, &recording.wait_samples}) {
      for (const Sample& sample : *samples) {
        if (sample.runtime != nullptr) recorded_.insert(sample.thread->process);
      }
    }
  }

  // Each call goes just inside the native frame that ran it.
  void complete(const Sample& sample, Stack& stack, std::size_t first) const override {
    const Calls* calls = sample.runtime;
    if (calls == nullptr || calls->python_version() == 0) return;
    const int count =
        std::min({calls->code_size(), calls->instruction_size(), calls->anchor_size()});
    const std::vector<StackFrame> native{stack.frames.begin() + static_cast<std::ptrdiff_t>(first),
                                         stack.frames.end()};
    stack.frames.resize(first);
    int next = 0;
    std::size_t after_last = first;
    for (std::size_t index = 0; index < native.size(); ++index) {
      int last = next;
      while (calls->python_version() >= 311 && last + 1 < count && calls->anchor(last) == 0) ++last;
      if (next < count && runs_in(calls->anchor(last), native[index],
                                  index + 1 < native.size() ? &native[index + 1] : nullptr)) {
        add_calls(*calls, std::exchange(next, last + 1), last + 1, stack.frames.size(), stack);
        after_last = stack.frames.size();
      }
      stack.frames.push_back(native[index]);
      stack.frames.back().interpreter = is_interpreter(native[index]);
      if (next == 0 && after_last == stack.frames.size() - 1 && !stack.frames.back().interpreter)
        ++after_last;
    }
    const bool whole = stack.end == Stack::End::kComplete;
    // Native frames beyond missing calls would pass for the last one's callers.
    if (calls->end() != Calls::WHOLE && count != 0) stack.frames.resize(after_last);
    add_calls(*calls, next, count, whole ? after_last : stack.frames.size(), stack);
    if (calls->end() == Calls::UNREADABLE) {
      stack.end = Stack::End::kInterpreterDamaged;
    } else if (calls->end() == Calls::TOO_DEEP) {
      stack.end = Stack::End::kNotCopied;
    } else if (!whole && count != 0) {
      stack.end = Stack::End::kOnlyInterpreted;
    }
  }

  void classify(const StackFrame& frame, const SourceFrame& source, Role& role) const override {
    role.is_runtime |=
        frame.interpreter || (role.language == kLanguage && is_standard(source.file));
  }

  std::string advise(const Scene& scene) const override {
    const Process& process = *scene.sample.thread->process;
    const auto evaluator = std::ranges::find_if(scene.stack.frames, is_evaluator);
    if (evaluator == scene.stack.frames.end() || evaluator->file() == nullptr ||
        scene.sample.runtime != nullptr || recorded_.contains(&process) ||
        scene.sample.user_stack.empty())
      return {};
    const std::string_view file = base_name(evaluator->file()->path());
    std::string_view version = file.substr(std::min(file.find_first_of("23"), file.size()));
    const std::string_view major = take(version, '.');
    const auto minor =
        parse_number<int>(version.substr(0, version.find_first_not_of("0123456789")));
    if (minor && (major != "3" || *minor < 9 || *minor > 14))
      return fmt::format(
          "Python {}.{} is not a version that itraced can read, so {} has only native frames. It "
          "reads 3.9 to 3.14.",
          valid_utf8(major), *minor, valid_utf8(process.comm));
    return fmt::format(
        "The Python calls of {} were not recorded. They need [runtimes], BPF, and a version from "
        "3.9 to 3.14.",
        valid_utf8(process.comm));
  }

 private:
  void add_calls(const Calls& calls, int from, int to, std::size_t place, Stack& stack) const {
    for (int index = from; index < to; ++index) {
      const std::uint64_t position = std::uint64_t{calls.code(index)} << 32 |
                                     static_cast<std::uint32_t>(calls.instruction(index));
      StackFrame frame = StackFrame::at(0, {nullptr, &symbols_, position, true});
      frame.interpreted = true;
      if (frame.function != nullptr)
        stack.frames.insert(stack.frames.begin() + static_cast<std::ptrdiff_t>(place++), frame);
    }
  }

  PythonSymbols symbols_;
  std::set<const Process*> recorded_;
};

}  // namespace

std::unique_ptr<Runtime> make_python(const Recording& recording) {
  return std::make_unique<Python>(recording);
}

}  // namespace itrace::decode
