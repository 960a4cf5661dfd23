#include "lib/runtimes/jit/jit.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "lib/base/text.h"
#include "lib/runtimes/jit/symbols.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

using FramePointers = JitEngine::FramePointers;

bool is_compiled(const StackFrame& frame) {
  return frame.place.is_made && frame.place.segment != nullptr && frame.file()->path() != "[vdso]";
}

// The words of a frame, from its stack pointer to its frame pointer.
class FrameWords {
 public:
  FrameWords(const Runtime::Scene& scene, const MachineState& state)
      : state_(state),
        space_(scene.sample.thread->process->space_at(scene.sample.time)),
        base_(state.frame_pointer().value_or(0)) {}

  bool is_code(std::uint64_t place) const {
    const Segment* segment = space_.find(state_.read(place).value_or(0));
    return segment != nullptr && segment->executable;
  }
  // Whether a call was made there that has saved the same frame pointer.
  bool is_link(std::uint64_t place) const {
    return state_.read(place) == base_ && is_code(place + 8);
  }

  template <typename Test>
  bool any(Test test) const {
    for (std::uint64_t place = state_.sp(); place < base_ && state_.read(place); place += 8) {
      if (test(place)) return true;
    }
    return false;
  }

  // The JVM's interpreter keeps its caller's stack pointer first, and its entry from C++ returns
  // into the library.
  bool is_jvm_own() const {
    constexpr std::uint64_t kLargestFrame = 65536;
    const Segment* caller = space_.find(state_.read(base_ + 8).value_or(0));
    return caller == nullptr || !caller->file->anonymous() ||
           state_.read(base_ - 8).value_or(0) - base_ < kLargestFrame;
  }

 private:
  const MachineState& state_;
  AddressSpace space_;
  std::uint64_t base_;
};

class Jit final : public Runtime {
 public:
  explicit Jit(const Recording& recording) {
    const auto file_in = [](const std::map<std::int32_t, std::string>& files, std::int32_t pid) {
      return files.contains(pid) ? files.at(pid) : "";
    };
    // The files were written by the last program that had their pid.
    std::set<std::int32_t> seen;
    for (auto process = recording.processes.rbegin(); process != recording.processes.rend();
         ++process) {
      JitSymbols::Files files{file_in(recording.jit_maps, process->pid),
                              file_in(recording.jit_dumps, process->pid),
                              recording.monotonic_offset};
      if ((!files.map.empty() || !files.dump.empty()) && !process->spaces.empty() &&
          seen.insert(process->pid).second)
        names_.try_emplace(&*process, std::move(files), engine_of(*process));
    }
  }

  const SymbolFile* names_of_made_code(const Process& process) const override {
    const auto found = names_.find(&process);
    return found != names_.end() ? &found->second : nullptr;
  }

  // If the frame pointer is a caller's, this frame's return address lies below it. So may an old
  // one, and the more is known of the compiler, the fewer of those cut a stack short.
  bool doubts_frame_pointer(const Scene& scene, const MachineState& state) const override {
    if (!state.is_64_bit() || !is_compiled(scene.stack.frames.back())) return false;
    const FrameWords words{scene, state};
    const FramePointers habit = engine_of(*scene.sample.thread->process).frame_pointers;
    if (habit == FramePointers::kUnknown || habit == FramePointers::kMostly)
      return words.any([&](std::uint64_t place) { return words.is_code(place); });
    // A function that was interrupted may be at its very start or end.
    const bool interrupted = scene.stack.frames.back().address == state.ip();
    if (interrupted &&
        ((state.sp() % 16 == 8 && words.is_code(state.sp())) || words.is_link(state.sp())))
      return true;
    if (habit == FramePointers::kKept) return false;
    return words.is_jvm_own() &&
           words.any([&](std::uint64_t place) { return words.is_link(place); });
  }

  bool doubts_frame_chain(const Scene& scene) const override {
    const FramePointers habit = engine_of(*scene.sample.thread->process).frame_pointers;
    return habit == FramePointers::kMostly ||
           (habit != FramePointers::kKept && !has_shown_frame_pointers(scene));
  }

  void classify(const StackFrame& frame, const SourceFrame& /*source*/, Role& role) const override {
    if (const auto* names = dynamic_cast<const JitSymbols*>(frame.place.symbols);
        names != nullptr && frame.function != nullptr) {
      role.is_runtime |= names->engine().is_standard(names->name_at(frame.place.position));
    } else if (frame.file() != nullptr) {
      role.is_runtime |= engine_with_file(base_name(frame.file()->path()), false) != nullptr;
    }
  }

  std::string advise(const Scene& scene) const override {
    const auto& frames = scene.stack.frames;
    if (std::ranges::none_of(frames, is_compiled)) return {};
    const Process& process = *scene.sample.thread->process;
    const JitEngine& engine = engine_of(process);
    const std::string name = valid_utf8(process.comm);
    if (engine.language.empty()) return {};
    if (!names_.contains(&process))
      return fmt::format("The compiled code of {} has no names: {}.", name,
                         engine.how_to_get_names);
    // Debian's node is stripped, and then only its log names the interpreter.
    const JitSymbols& log = names_.at(&process);
    const auto interprets = [](const Function* function) {
      return function != nullptr && function->symbol().ends_with("InterpreterEntryTrampoline");
    };
    if (std::ranges::any_of(frames, [&](const StackFrame& frame) {
          return interprets(frame.function) ||
                 interprets(log.find(log.position_at(frame.address, scene.sample.time)));
        }))
      return fmt::format(
          "For the functions of {} that have yet to be compiled, start it with "
          "--interpreted-frames-native-stack.",
          name);
    if (is_method(frames.back()) && scene.stack.end != Stack::End::kComplete &&
        !engine.how_to_get_callers.empty() && !has_shown_frame_pointers(scene))
      return fmt::format("For the callers of compiled code in {}, {}.", name,
                         engine.how_to_get_callers);
    return {};
  }

 private:
  static bool is_method(const StackFrame& frame) {
    const auto* names = dynamic_cast<const JitSymbols*>(frame.place.symbols);
    return names != nullptr && names->name_at(frame.place.position).is_method;
  }

  // Whether compiled code has led to its caller. The JVM's interpreter always does.
  bool has_shown_frame_pointers(const Scene& scene) const {
    const bool any_code =
        engine_of(*scene.sample.thread->process).frame_pointers == FramePointers::kUnknown;
    return std::any_of(scene.stack.frames.begin(), scene.stack.frames.end() - 1,
                       [&](const StackFrame& frame) {
                         return is_compiled(frame) && (any_code || is_method(frame));
                       });
  }

  const JitEngine& engine_of(const Process& process) const {
    const std::lock_guard lock{mutex_};
    const auto [entry, is_new] = engines_.try_emplace(&process, &unknown_engine());
    for (const Segment* segment :
         is_new ? process.space_at(kForever).segments() : std::vector<const Segment*>{}) {
      if (const JitEngine* engine = engine_with_file(base_name(segment->file->path()), true))
        entry->second = engine;
    }
    return *entry->second;
  }

  std::map<const Process*, JitSymbols> names_;
  mutable std::mutex mutex_;
  mutable std::map<const Process*, const JitEngine*> engines_;
};

}  // namespace

std::unique_ptr<Runtime> make_jit(const Recording& recording) {
  return std::make_unique<Jit>(recording);
}

}  // namespace itrace::decode
