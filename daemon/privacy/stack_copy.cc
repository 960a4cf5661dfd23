#include "daemon/privacy/stack_copy.h"

#include <elf.h>

#include <algorithm>

#include "lib/arch/x86/registers.h"
#include "lib/base/mapping.h"

namespace itrace {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// Upwards from its first frame, a program's stack has pointers to its arguments and environment,
// the auxiliary vector, 16 random bytes, and then the strings. So a copy that reaches the strings
// holds the whole vector, and that needs no help from /proc, where the process may be gone. The
// real vector is told from a copy of it by its pointer to the random bytes, which follow it.
template <typename Word>
std::size_t find_vector(Bytes stack, std::uint64_t sp) {
  constexpr std::size_t kPair = 2 * sizeof(Word);
  const auto word = [&](std::size_t at) { return load<Word>(stack, at); };
  for (std::size_t at = -sp % sizeof(Word); at + 2 * kPair <= stack.size(); at += sizeof(Word)) {
    if (word(at + kPair) != AT_CLKTCK || word(at) != AT_PAGESZ ||
        word(at + sizeof(Word)) != kPageSize) {
      continue;
    }
    std::uint64_t random = 0;
    std::size_t end = at;
    for (; word(end) != AT_NULL; end += kPair) {
      if (word(end) == AT_RANDOM) random = word(end + sizeof(Word));
    }
    // A loader that was run by name has moved the vector down by its own arguments.
    if (random - (sp + end) < 256) return at;
  }
  return stack.size();
}

}  // namespace

std::uint64_t ThreadState::ip() const {
  return load<std::uint64_t>(registers, kWord * PERF_REG_X86_IP);
}
std::uint64_t ThreadState::sp() const {
  return load<std::uint64_t>(registers, kWord * PERF_REG_X86_SP);
}

Bytes below_arguments(const ThreadState& state) {
  return state.stack.first(state.registers_abi == PERF_SAMPLE_REGS_ABI_32
                               ? find_vector<std::uint32_t>(state.stack, state.sp())
                               : find_vector<std::uint64_t>(state.stack, state.sp()));
}

bool may_be_in_exec(const ThreadState& state, const Origin& origin, const ProcessSet& processes) {
  // The new strings start out at the very top, where an old stack is only if it was not randomised.
  constexpr std::uint64_t kMostStrings = 8 << 20;
  constexpr std::uint64_t kLongestExecNs = 1'000'000'000;
  const std::uint64_t top = std::uint64_t{1}
                            << (state.registers_abi == PERF_SAMPLE_REGS_ABI_32 ? 32 : 47);
  if (top - state.sp() > kMostStrings) return false;
  const Process* next = processes.at(origin.pid, origin.time + kLongestExecNs);
  return next != nullptr && next->by_exec && next->start_ns + kLongestExecNs > origin.time;
}

// In code without frame pointers, the kernel's walk up a user stack picks up data.
Bytes return_addresses(Bytes user_chain, const std::vector<const Region*>& code) {
  const Bytes words = user_chain.subspan(std::min(user_chain.size(), 2 * kWord));
  std::size_t size = 0;
  const auto holds = [&](const Region* region) {
    return load<std::uint64_t>(words, size) - region->start < region->end - region->start;
  };
  while (size < words.size() && std::any_of(code.begin(), code.end(), holds)) size += kWord;
  return words.first(size);
}

std::string without_memory(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                           const std::vector<const Region*>& code) {
  std::vector<std::uint64_t> chain;
  const auto add = [&](Bytes words) {
    for (std::size_t at = 0; at < words.size(); at += kWord)
      chain.push_back(load<std::uint64_t>(words, at));
  };
  const Bytes user = parts.user_chain();
  add(parts.callchain.first(parts.callchain.size() - user.size()));
  if (!user.empty()) {
    add(user.first(std::min(user.size(), 2 * kWord)));
    add(return_addresses(user, code));
  } else if (parts.registers_abi != 0) {
    chain.insert(chain.end(), {PERF_CONTEXT_USER, ThreadState{0, parts.registers, {}}.ip()});
  }
  return with_chain_alone(attr, record, parts, chain);
}

}  // namespace itrace
