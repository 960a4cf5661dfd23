// A process as it was when the recording ended: its files, its threads and what is known of its
// memory.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "lib/arch/x86/effects.h"
#include "lib/base/error.h"
#include "lib/recording/elf_layout.h"
#include "lib/recording/recording.h"

namespace itrace::past {

using decode::Time;

struct Registers {
  // Those that the sample has.
  static Registers of(const decode::Sample& sample);

  std::array<std::optional<std::uint64_t>, x86::kGeneralRegisters> general;  // By x86::Slot.
  std::optional<std::uint64_t> ip;
  std::optional<std::uint64_t> flags;
  std::optional<std::uint64_t> code_segment;
  std::optional<std::uint64_t> stack_segment;
};

class Image {
 public:
  struct Module {
    const decode::CodeFile* file = nullptr;
    std::uint64_t bias = 0;  // Add it to an address that the file was linked at.
    decode::ElfLayout layout;

    bool is_vdso() const { return file->path() == "[vdso]"; }
  };

  struct Thread {
    const decode::Thread* thread = nullptr;
    const decode::Sample* sample = nullptr;  // Its latest, if it has any with registers.
    bool is_current = false;                 // It has not run since.
  };

  // Both must outlive it.
  Image(const decode::Recording& recording, const decode::Process& process);

  const decode::Recording& recording() const { return recording_; }
  const decode::Process& process() const { return process_; }
  bool is_64_bit() const { return modules_.empty() || modules_.front().layout.is_64_bit; }
  // Those whose code is at hand. The program is the first, if has_program().
  const std::vector<Module>& modules() const { return modules_; }
  bool has_program() const { return has_program_; }
  // May be null.
  const decode::Segment* vdso() const { return vdso_; }
  // The one that fired the trigger is the first.
  const std::vector<Thread>& threads() const { return threads_; }
  // As the kernel would have given it to the program, as far as debuggers need it.
  std::string auxiliary_vector() const;

  // Each gives as much as there is from that address on.
  // What cannot have changed: the files' code and constants.
  Bytes constants(std::uint64_t address) const;
  // What was saved.
  Bytes saved(std::uint64_t address) const;
  const decode::Memory& memory() const { return memory_; }
  // Whether it is among the variables of a file, or in a page of which anything was saved. Other
  // memory may be shared with a process or with the kernel, and change at any time.
  bool is_private(std::uint64_t address) const;
  const Module* module_at(std::uint64_t address) const;

 private:
  void find_modules();
  void find_threads();

  const decode::Recording& recording_;
  const decode::Process& process_;
  std::vector<Module> modules_;
  bool has_program_ = false;
  const decode::Segment* vdso_ = nullptr;
  std::vector<Thread> threads_;
  decode::Memory constants_;
  decode::Memory memory_;
};

// The one that fired the trigger if `threads` has it, or else the only one that has any of them.
Result<const decode::Process*> choose_process(const decode::Recording& recording,
                                              const std::vector<bool>& threads);

}  // namespace itrace::past
