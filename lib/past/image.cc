#include "lib/past/image.h"

#include <asm/perf_regs.h>
#include <elf.h>
#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>
#include <map>
#include <set>

#include "lib/arch/x86/registers.h"
#include "lib/base/text.h"
#include "lib/unwind/machine_state.h"

namespace itrace::past {

using decode::ElfLayout;
using decode::Sample;

Registers Registers::of(const Sample& sample) {
  Registers found;
  for (std::size_t slot = 0; slot < found.general.size(); ++slot)
    found.general[slot] = decode::user_register(sample, kRegistersByCode[slot]);
  found.ip = decode::user_register(sample, PERF_REG_X86_IP);
  found.flags = decode::user_register(sample, PERF_REG_X86_FLAGS);
  found.code_segment = decode::user_register(sample, PERF_REG_X86_CS);
  found.stack_segment = decode::user_register(sample, PERF_REG_X86_SS);
  if (found.ip) return found;
  // Where memory is withheld, the chain of calls is all that is left.
  for (std::size_t at = 0; at + 16 <= sample.callchain.size() && !found.ip; at += 8) {
    if (load<std::uint64_t>(sample.callchain, at) == PERF_CONTEXT_USER)
      found.ip = load<std::uint64_t>(sample.callchain, at + 8);
  }
  if (!found.ip && !sample.in_kernel && sample.ip != 0) found.ip = sample.ip;
  return found;
}

Image::Image(const decode::Recording& recording, const decode::Process& process)
    : recording_(recording), process_(process) {
  find_modules();
  find_threads();
  for (const Thread& thread : threads_) {
    const auto top =
        thread.is_current ? Registers::of(*thread.sample).general[x86::kRsp] : std::nullopt;
    if (top) memory_.fill(*top, thread.sample->user_stack);
  }
  for (const auto& [address, content] : process.memory.pieces()) memory_.fill(address, content);
}

void Image::find_modules() {
  std::set<std::pair<const decode::CodeFile*, std::uint64_t>> seen;
  for (const decode::Segment* segment : process_.space_at(decode::kForever).segments()) {
    if (!segment->executable) continue;

    const Bytes file = segment->file->bytes();
    Module module{segment->file, 0, ElfLayout::of(file)};
    const auto& loads = module.layout.loads;
    const auto code = std::ranges::find_if(loads, [&](const ElfLayout::Load& load) {
      return load.executable && load.file_offset < segment->offset_of(segment->end) &&
             load.file_offset + load.file_size > segment->file_offset;
    });
    // Only the 64-bit vdso is saved whole.
    if (code == loads.end() || (module.is_vdso() && segment->end <= UINT32_MAX)) continue;
    module.bias = segment->start - segment->file_offset + code->file_offset - code->address;
    if (!seen.emplace(module.file, module.bias).second) continue;
    for (const ElfLayout::Load& load : loads) {
      if (!load.writable)
        constants_.fill(load.address + module.bias, file.subspan(load.file_offset, load.file_size));
    }
    // A debugger reads all of it from memory, with its section headers.
    if (module.is_vdso()) constants_.fill((vdso_ = segment)->start, file);
    // Stock perf does not say which file is the program, but that is mapped lowest.
    const bool is_program =
        !has_program_ && (process_.exe.empty() || module.file->path() == process_.exe);
    has_program_ |= is_program;
    modules_.insert(is_program ? modules_.begin() : modules_.end(), std::move(module));
  }
}

void Image::find_threads() {
  std::map<const decode::Thread*, const Sample*> latest;
  const auto consider = [&](const Sample& sample) {
    if (sample.thread->process != &process_ || !Registers::of(sample).ip) return;
    const Sample*& known = latest[sample.thread];
    if (known == nullptr ||
        std::pair{known->is_last, known->time} <= std::pair{sample.is_last, sample.time})
      known = &sample;
  };
  for (const auto* samples :
       {&recording_.samples, &recording_.wait_samples, &recording_.thread_samples})
    std::ranges::for_each(*samples, consider);
  const auto& trigger = recording_.trigger_sample;
  if (trigger && trigger->thread->process == &process_ && Registers::of(*trigger).ip)
    latest[trigger->thread] = &*trigger;

  // One that died with the process has a last sample, whenever its end is dated.
  const Time end = trigger ? trigger->time : std::min(recording_.end, process_.end - 1);
  for (const decode::Thread& thread : recording_.threads) {
    if (thread.process != &process_ || thread.tid <= 0) continue;
    const Sample* sample = latest[&thread];
    const bool is_current =
        sample != nullptr && (sample->is_last || sample->event->name == "waiting");
    if (!is_current && thread.end < end && thread.tid != process_.pid) continue;
    threads_.insert(trigger && trigger->thread == &thread ? threads_.begin() : threads_.end(),
                    {&thread, sample, is_current});
  }
  std::stable_partition(threads_.begin(), threads_.end(),
                        [](const Thread& each) { return each.sample != nullptr; });
}

std::string Image::auxiliary_vector() const {
  std::string vector;
  const auto add = [&](std::uint64_t type, std::uint64_t value) {
    for (const std::uint64_t word : {type, value})
      vector += text_of(object_bytes(word).first(is_64_bit() ? 8 : 4));
  };
  if (has_program_) {
    const Module& program = modules_.front();
    add(AT_PHDR, program.bias + program.layout.headers);
    add(AT_PHENT, is_64_bit() ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr));
    add(AT_PHNUM, program.layout.header_count);
    add(AT_ENTRY, program.bias + program.layout.entry);
  }
  for (const Module& module : modules_) {
    if (base_name(module.file->path()).starts_with("ld-")) add(AT_BASE, module.bias);
  }
  if (vdso_ != nullptr) add(AT_SYSINFO_EHDR, vdso_->start);
  add(AT_PAGESZ, kPageSize);
  add(AT_NULL, 0);
  return vector;
}

Bytes Image::constants(std::uint64_t address) const { return constants_.from(address); }

Bytes Image::saved(std::uint64_t address) const { return memory_.from(address); }

const Image::Module* Image::module_at(std::uint64_t address) const {
  for (const Module& module : modules_) {
    for (const ElfLayout::Load& load : module.layout.loads) {
      if (address - module.bias - load.address < load.memory_size) return &module;
    }
  }
  return nullptr;
}

bool Image::is_private(std::uint64_t address) const {
  const std::uint64_t page = address / kPageSize * kPageSize;
  return memory_.has_any(page, page + kPageSize) || module_at(address) != nullptr;
}

Result<const decode::Process*> choose_process(const decode::Recording& recording,
                                              const std::vector<bool>& threads) {
  if (recording.redacted)
    return fail(ENODATA, "a redacted snapshot has no registers, memory or code",
                "use the original");
  std::map<std::int32_t, const decode::Process*> found;
  for (const decode::Thread& thread : recording.threads) {
    if (!threads[thread.index] || thread.tid <= 0 || thread.process->spaces.empty()) continue;
    if (recording.trigger_sample && recording.trigger_sample->thread->process == thread.process)
      return thread.process;
    const decode::Process*& latest = found[thread.process->pid];
    if (latest == nullptr || latest->start < thread.process->start) latest = thread.process;
  }
  if (found.size() == 1) return found.begin()->second;
  return fail(found.empty() ? ENOENT : EINVAL,
              found.empty() ? "no recorded program matches"
                            : fmt::format("{} processes match", found.size()),
              "choose one with pid=PID; `itracectl show --summary` lists them");
}

}  // namespace itrace::past
