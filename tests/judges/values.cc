// Usage: judge-values PROGRAM [ARGUMENT...]
//
// Single-steps a program from its SIGSTOP to its crash, and notes its registers and some memory at
// each step. Then it makes the trace and the last state that a snapshot would have, and holds each
// value that is recovered from those against the notes. It prints what it found as JSON.
#include <fmt/core.h>
#include <linux/perf_event.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "lib/arch/x86/registers.h"
#include "lib/base/fd.h"
#include "lib/base/scratch.h"
#include "lib/past/thread_past.h"
#include "lib/pt/block_graph.h"
#include "lib/recording/packet_writer.h"

namespace itrace::past {
namespace {

using decode::Exit;

struct Note {
  std::uint64_t ip = 0;
  std::array<std::uint64_t, x86::kGeneralRegisters> registers{};
  std::array<std::pair<std::uint64_t, std::string>, 2> memory;
};

class Subject {
 public:
  explicit Subject(char** words) : pid_(::fork()) {
    if (pid_ == 0) {
      ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
      ::execv(words[0], words);
      ::_exit(127);
    }
    while (await() != SIGSTOP) ::ptrace(PTRACE_CONT, pid_, nullptr, nullptr);
  }
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  ~Subject() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

  // The last is the state at the crash.
  std::vector<Note> step_to_crash() const {
    std::vector<Note> notes;
    for (int signal = SIGTRAP; signal != SIGSEGV && signal != SIGABRT; signal = await()) {
      // A signal comes in place of a step, and so does the entry to its handler.
      if (signal == SIGTRAP) {
        // A string instruction traps after each round.
        if (Note next = note(notes.size()); notes.empty() || next.ip != notes.back().ip)
          notes.push_back(std::move(next));
      } else {
        notes.pop_back();
      }
      ::ptrace(PTRACE_SINGLESTEP, pid_, nullptr, signal == SIGTRAP ? 0L : long{signal});
    }
    notes.back() = note(0);
    return notes;
  }

  std::string read(std::uint64_t address, std::size_t size) const {
    std::string content(size, 0);
    const iovec here{content.data(), size};
    const iovec there{reinterpret_cast<void*>(address), size};
    content.resize(static_cast<std::size_t>(
        std::max<ssize_t>(::process_vm_readv(pid_, &here, 1, &there, 1, 0), 0)));
    return content;
  }

 private:
  int await() const {
    int status = 0;
    if (::waitpid(pid_, &status, 0) != pid_ || !WIFSTOPPED(status))
      throw std::runtime_error{"it did not crash"};
    return WSTOPSIG(status);
  }

  Note note(std::size_t number) const {
    user_regs_struct all{};
    ::ptrace(PTRACE_GETREGS, pid_, nullptr, &all);
    Note made{all.rip,
              {all.rax, all.rcx, all.rdx, all.rbx, all.rsp, all.rbp, all.rsi, all.rdi, all.r8,
               all.r9, all.r10, all.r11, all.r12, all.r13, all.r14, all.r15},
              {}};
    const std::uint64_t other = made.registers[number % 8];
    made.memory = {{{all.rsp - 32, read(all.rsp - 32, 128)}, {other, read(other, 16)}}};
    return made;
  }

  pid_t pid_;
};

// What the daemon would have saved.
class Snapshot {
 public:
  Snapshot(const Subject& subject, const std::vector<Note>& notes)
      : process_(recording.processes.emplace_back()) {
    process_.pid = subject.pid();
    recording.threads.push_back({0, subject.pid(), &process_, 0, decode::kForever, {}});
    recording.threads_by_tid[subject.pid()] = {&recording.threads[0]};
    add_mappings(subject);
    add_last_state(subject, notes.back());
    add_trace(notes);
  }

  decode::Recording recording;

 private:
  void add_mappings(const Subject& subject) {
    decode::AddressSpace space;
    std::ifstream maps{fmt::format("/proc/{}/maps", subject.pid())};
    for (std::string line; std::getline(maps, line);) {
      std::uint64_t start = 0, end = 0, offset = 0;
      char dash = 0;
      std::string rights, device, inode, path;
      std::istringstream{line} >> std::hex >> start >> dash >> end >> rights >> offset >> device >>
          inode >> path;
      if (rights == "rw-p") writable_.emplace_back(start, end);
      if (rights[2] != 'x' || path == "[vsyscall]") continue;
      std::string source = path;
      if (path == "[vdso]" && vdso_.append(bytes_of(subject.read(start, end - start))))
        source = vdso_.path();
      const auto index = static_cast<std::uint32_t>(recording.files.size());
      const auto& file = recording.files.emplace_back(
          index, path, "", std::vector<decode::CodeFile::Candidate>{{source}});
      space = space.with({start, end, offset, &file, true}, recording.arena);
    }
    process_.spaces = {{0, space}};
  }

  void add_last_state(const Subject& subject, const Note& last) {
    constexpr std::uint64_t kRedZone = 128, kFrameWords = 96;
    const std::uint64_t top = last.registers[x86::kRsp];
    const auto save = [&](std::uint64_t address, std::uint64_t size) {
      for (const auto& [start, end] : writable_) {
        if (address >= start && address < end)
          process_.memory.fill(
              address,
              bytes_of(saved_.emplace_back(subject.read(address, std::min(size, end - address)))));
      }
    };
    save(top - kRedZone, 256 << 10);
    for (const std::uint64_t pointer : last.registers) save(pointer - 64, 256);
    for (std::uint64_t word = 0; word < kFrameWords; ++word)
      save(load<std::uint64_t>(process_.memory.from(top - kRedZone), 8 * word) - 64, 256);

    for (std::size_t slot = 0; slot < last.registers.size(); ++slot)
      registers_[kRegistersByCode[slot]] = last.registers[slot];
    registers_[PERF_REG_X86_IP] = last.ip;
    decode::Sample& sample = recording.trigger_sample.emplace();
    sample.time = decode::kForever / 2;
    sample.thread = &recording.threads[0];
    sample.event = &recording.events.emplace_back(
        decode::EventType{"trigger", false, false, (1U << registers_.size()) - 1});
    sample.ip = last.ip;
    sample.is_last = true;
    sample.register_abi = PERF_SAMPLE_REGS_ABI_64;
    sample.user_registers = object_bytes(registers_);
    sample.user_stack = process_.memory.from(top);
  }

  void add_trace(const std::vector<Note>& notes) {
    constexpr std::size_t kBetweenPsbs = 5000;
    const decode::SymbolIndex symbols{recording};
    decode::RoutineTable routines;
    const auto graph = std::make_unique<decode::BlockGraph>(recording, symbols, routines);
    graph->select(process_, 0);
    for (std::size_t at = 0; at + 1 < notes.size(); ++at) {
      if (at % kBetweenPsbs == 0) {
        packets_.put(ppt_psb);
        packets_.tsc(at + 1);
        packets_.mode(ptem_64bit);
        packets_.ip(ppt_fup, notes[at].ip);
        packets_.put(ppt_psbend);
      }
      const decode::Block& block = graph->at(notes[at].ip, ptem_64bit);
      const std::uint64_t next = notes[at + 1].ip;
      if (block.count != 1 || block.is_direct()) continue;
      if (block.exit == Exit::kConditional) {
        packets_.taken(next != block.end);
      } else if (block.is_far()) {
        packets_.ip(ppt_tip_pgd, std::nullopt);
        packets_.ip(ppt_tip_pge, next);
      } else {
        packets_.ip(ppt_tip, next);
      }
    }
    packets_.ip(ppt_fup, notes.back().ip);
    packets_.ip(ppt_tip_pgd, std::nullopt);
    recording.traces.push_back(
        {-1, process_.pid, {{bytes_of(packets_.bytes())}}, {{0, &recording.threads[0]}}, 0, 0});
  }

  decode::Process& process_;
  Spool vdso_ = Spool::create().value();
  std::vector<std::pair<std::uint64_t, std::uint64_t>> writable_;
  std::deque<std::string> saved_;
  std::array<std::uint64_t, PERF_REG_X86_64_MAX> registers_{};
  decode::PacketWriter packets_;
};

void judge(char** words) {
  const Subject subject{words};
  const std::vector<Note> notes = subject.step_to_crash();
  const auto snapshot = std::make_unique<Snapshot>(subject, notes);
  const decode::Recording& recording = snapshot->recording;
  const decode::SymbolIndex symbols{recording};
  const Image image{recording, recording.processes[0]};
  Code code{image, symbols};
  decode::FlowDecoder decoder{recording, symbols};
  ThreadPast past{code, decoder, image.threads().at(0)};

  std::uint64_t wrong = 0, registers = 0, stack_pointers = 0, bytes = 0;
  std::string shares;
  Distance distance = 1;
  for (; distance < notes.size() && past.trail().reaches(distance); ++distance) {
    const Note& truth = notes[notes.size() - 1 - distance];
    const auto check = [&](bool is_right, std::string_view what, std::uint64_t which) {
      if (!is_right && ++wrong <= 20)
        fmt::print(stderr, "{} before the end, at {:#x}: {} {:#x} is wrong\n", distance, truth.ip,
                   what, which);
    };
    const Registers found = past.registers(distance);
    check(found.ip == truth.ip, "the instruction", *found.ip);
    for (std::size_t slot = 0; slot < truth.registers.size(); ++slot) {
      check(found.general[slot].value_or(truth.registers[slot]) == truth.registers[slot],
            "register", slot);
      registers += found.general[slot] ? 1 : 0;
    }
    stack_pointers += found.general[x86::kRsp] ? 1 : 0;
    for (const auto& [address, content] : truth.memory) {
      for (std::size_t at = 0; at < content.size(); at += 4) {
        const std::string known =
            past.read(address + at, std::min<std::size_t>(4, content.size() - at), distance);
        check(content.compare(at, known.size(), known) == 0, "the memory at", address + at);
        bytes += known.size();
      }
    }
    if (distance == 1000 || distance == 100'000) {
      shares += fmt::format(
          R"("registers_{}": {:.3f}, )", distance,
          static_cast<double>(registers) / static_cast<double>(distance * x86::kGeneralRegisters));
    }
  }
  fmt::print(R"({{"steps": {}, "checked": {}, "wrong": {}, {}"stack_pointers": {}, "bytes": {}}})"
             "\n",
             notes.size() - 1, distance - 1, wrong, shares, stack_pointers, bytes);
}

}  // namespace
}  // namespace itrace::past

int main(int count, char** words) {
  if (count < 2) return 2;
  itrace::past::judge(words + 1);
}
