// The format `core`: one process's last state, as the kernel would have dumped it.
#include <elf.h>
#include <link.h>
#include <sys/procfs.h>
#include <sys/user.h>

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"
#include "lib/export/export.h"
#include "lib/past/image.h"

namespace itrace::decode {
namespace {

using past::Image;

constexpr std::uint64_t kWord = 8;

template <typename T>
std::string raw(const T& object) {
  return std::string{text_of(object_bytes(object))};
}

std::string note(std::uint32_t type, const std::string& content) {
  const Elf64_Nhdr header{5, static_cast<Elf64_Word>(content.size()), type};
  std::string text = raw(header) + std::string{"CORE\0\0\0\0", 8} + content;
  text.resize(round_up(text.size(), 4));
  return text;
}

std::string thread_note(const Image::Thread& thread, int signal) {
  const auto known = past::Registers::of(*thread.sample);
  user_regs_struct all{};
  const std::array general{&all.rax, &all.rcx, &all.rdx, &all.rbx, &all.rsp, &all.rbp,
                           &all.rsi, &all.rdi, &all.r8,  &all.r9,  &all.r10, &all.r11,
                           &all.r12, &all.r13, &all.r14, &all.r15};
  for (std::size_t slot = 0; slot < general.size(); ++slot)
    *general[slot] = known.general[slot].value_or(0);
  all.rip = known.ip.value_or(0);
  all.eflags = known.flags.value_or(0);
  all.cs = known.code_segment.value_or(0);
  all.ss = known.stack_segment.value_or(0);
  all.orig_rax = ~0ULL;
  elf_prstatus status{};
  status.pr_info.si_signo = signal;
  status.pr_cursig = static_cast<short>(signal);
  status.pr_pid = thread.thread->tid;
  status.pr_ppid = thread.thread->process->parent_pid;
  std::memcpy(&status.pr_reg, &all, sizeof all);
  return note(NT_PRSTATUS, raw(status));
}

// Writable parts are left out: a debugger would take their first values from the file.
std::string files_note(const Image& image) {
  std::map<std::uint64_t, std::pair<std::array<std::uint64_t, 3>, std::string>> mappings;
  for (const Image::Module& module : image.modules()) {
    for (const ElfLayout::Load& load : module.layout.loads) {
      if (load.writable || module.is_vdso()) continue;
      const std::uint64_t start = module.bias + load.address;
      mappings[start] = {
          {start / kPageSize * kPageSize, round_up(start + load.file_size, kPageSize),
           load.file_offset / kPageSize},
          module.file->path()};
    }
  }
  std::string ranges = raw(mappings.size()) + raw(kPageSize);
  std::string names;
  for (const auto& [start, mapping] : mappings) {
    ranges += raw(mapping.first);
    names += mapping.second + '\0';
  }
  return note(NT_FILE, ranges + names);
}

std::string notes_of(const Image& image) {
  const auto& manifest = image.recording().manifest;
  const Process& process = image.process();
  const int signal =
      manifest && manifest->trigger().pid() == process.pid ? manifest->trigger().signal() : 0;
  elf_prpsinfo info{};
  info.pr_pid = process.pid;
  info.pr_ppid = process.parent_pid;
  info.pr_uid = process.uid.value_or(0);
  printable(process.comm).copy(info.pr_fname, sizeof info.pr_fname - 1);
  printable(process.exe).copy(info.pr_psargs, sizeof info.pr_psargs - 1);
  std::string notes;
  for (const Image::Thread& thread : image.threads()) {
    if (thread.sample == nullptr) continue;
    const bool is_first = notes.empty();
    notes += thread_note(thread, signal);
    if (is_first)
      notes += note(NT_PRPSINFO, raw(info)) + note(NT_AUXV, image.auxiliary_vector()) +
               files_note(image);
  }
  return notes;
}

// Debuggers find libraries by the loader's list, which was not saved. So one is made, at an
// address that no program can have.
class LibraryList {
 public:
  static constexpr std::uint64_t kAddress = 0xffff'8000'0000'0000;

  explicit LibraryList(const Image& image) {
    const auto& modules = image.modules();
    const auto link_at = [&](std::size_t index) {
      return index < modules.size() ? kAddress + sizeof(r_debug) + index * sizeof(link_map) : 0;
    };
    list_ = raw(std::array<std::uint64_t, 5>{1, link_at(0), 0, 0, 0});
    std::string names;
    for (std::size_t index = 0; index < modules.size(); ++index) {
      const Image::Module& module = modules[index];
      list_ += raw(std::array<std::uint64_t, 5>{
          module.bias, link_at(0) + modules.size() * sizeof(link_map) + names.size(),
          module.bias + module.layout.dynamic, link_at(index + 1), link_at(index - 1)});
      names += (index == 0         ? ""
                : module.is_vdso() ? "linux-vdso.so.1"
                                   : module.file->path()) +
               '\0';
    }
    list_ += names;
    list_.resize(round_up(list_.size(), kPageSize) + kPageSize);

    const auto* dynamic =
        image.has_program() ? modules.front().layout.section(".dynamic") : nullptr;
    if (dynamic == nullptr) return;
    dynamic_.assign(dynamic->content.begin(), dynamic->content.end());
    dynamic_address_ = modules.front().bias + dynamic->address;
    for (std::size_t at = 0; at + sizeof(Elf64_Dyn) <= dynamic_.size(); at += sizeof(Elf64_Dyn)) {
      if (load<Elf64_Dyn>(dynamic_, at).d_tag == DT_DEBUG)
        store(dynamic_, at + offsetof(Elf64_Dyn, d_un), kAddress);
    }
  }

  void add_to(Memory& memory) const {
    if (dynamic_.empty()) return;
    memory.fill(dynamic_address_, dynamic_);
    memory.fill(kAddress, bytes_of(list_));
  }

 private:
  std::string list_;
  std::vector<std::uint8_t> dynamic_;
  std::uint64_t dynamic_address_ = 0;
};

// elfutils reads only whole words, each from one segment.
std::map<std::uint64_t, std::string> segments_of(const Memory& memory) {
  std::map<std::uint64_t, std::string> joined;
  for (const auto& [address, content] : memory.pieces()) {
    const bool follows =
        !joined.empty() && joined.rbegin()->first + joined.rbegin()->second.size() == address;
    (follows ? joined.rbegin()->second : joined[address]) += text_of(content);
  }
  std::map<std::uint64_t, std::string> segments;
  for (const auto& [address, content] : joined) {
    const std::uint64_t skipped = -address % kWord;
    if (content.size() >= skipped + kWord)
      segments[address + skipped] =
          content.substr(skipped, (content.size() - skipped) / kWord * kWord);
  }
  return segments;
}

Result<> write_core(const ExportJob& job, const Destination& to) {
  ITRACE_TRY(process, past::choose_process(job.recording, job.filter.threads));
  const Image image{job.recording, *process};
  if (!image.is_64_bit())
    return fail(ENOTSUP, "a core can be made only of a 64-bit program", "use itracectl debug");
  if (image.threads().empty() || image.threads().front().sample == nullptr)
    return fail(ENODATA, "no registers of that process were recorded",
                "`itracectl show` has what there is");

  const LibraryList libraries{image};
  Memory memory;
  libraries.add_to(memory);
  for (const auto& [address, content] : image.memory().pieces()) memory.fill(address, content);
  for (const Image::Thread& thread : image.threads()) {
    const auto top = thread.sample != nullptr
                         ? past::Registers::of(*thread.sample).general[x86::kRsp]
                         : std::nullopt;
    if (top) memory.fill(*top, thread.sample->user_stack);
  }
  // A file's first page has its build id.
  for (const Image::Module& module : image.modules()) {
    const ElfLayout::Load& first = module.layout.loads.front();
    const Bytes file = module.file->bytes();
    if (first.file_offset == 0)
      memory.fill(module.bias + first.address,
                  module.is_vdso() ? file : file.first(std::min(first.file_size, kPageSize)));
  }
  const auto segments = segments_of(memory);
  if (segments.size() >= PN_XNUM - 1)
    return fail(EFBIG, "its memory is in too many pieces for a core", "use itracectl debug");

  const std::string notes = notes_of(image);
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG "\2\1\1", SELFMAG + 3);
  header.e_type = ET_CORE;
  header.e_machine = EM_X86_64;
  header.e_version = EV_CURRENT;
  header.e_phoff = header.e_ehsize = sizeof header;
  header.e_phentsize = sizeof(Elf64_Phdr);
  header.e_phnum = static_cast<Elf64_Half>(segments.size() + 1);
  to.output.text(raw(header));
  std::uint64_t offset = sizeof header + header.e_phnum * sizeof(Elf64_Phdr);
  to.output.text(raw(Elf64_Phdr{PT_NOTE, 0, offset, 0, 0, notes.size(), 0, 4}));
  offset += round_up(notes.size(), kWord);
  for (const auto& [address, content] : segments) {
    const Elf64_Word flags = PF_R | (image.constants(address).empty() ? PF_W : 0);
    to.output.text(
        raw(Elf64_Phdr{PT_LOAD, flags, offset, address, 0, content.size(), content.size(), kWord}));
    offset += content.size();
  }
  to.output.text(notes + std::string(-notes.size() % kWord, 0));
  for (const auto& [address, content] : segments) to.output.text(content);
  return {};
}

}  // namespace

const Format kCoreFormat{.name = "core",
                         .summary = "An ELF core of one process, for gdb, lldb and eu-stack",
                         .shape = Format::Shape::kCore,
                         .samples = std::nullopt,
                         .write = write_core};

}  // namespace itrace::decode
