#include "daemon/bugs/fingerprint.h"

#include <algorithm>

#include "daemon/bpf/runtime_records.h"
#include "daemon/privacy/stack_copy.h"
#include "daemon/process/regions.h"
#include "lib/perf/ring.h"

namespace itrace {
namespace {

constexpr std::size_t kInnermostWords = 12;
// Records come before the notice, by as long as the copying took.
constexpr std::uint64_t kEarliestNs = 10'000'000;

class Hasher {
 public:
  explicit Hasher(const Death& death) {
    if (death.process != nullptr) regions_ = visible_regions(*death.process, UINT64_MAX);
    std::erase_if(regions_, [](const Region* region) { return region->file->inode == 0; });
    std::sort(regions_.begin(), regions_.end(),
              [](const Region* a, const Region* b) { return a->start < b->start; });
    add_text(death.subject.exe.empty() ? death.subject.comm : death.subject.exe);
    add(static_cast<std::uint64_t>(death.signal));
  }

  void add(std::uint64_t value) { hash_ = (hash_ ^ (hash_ >> 29) ^ value) * 0x9e3779b97f4a7c15; }
  void add_text(std::string_view text) { add(std::hash<std::string_view>{}(text)); }

  void add_word(std::uint64_t word) {
    const auto above =
        std::partition_point(regions_.begin(), regions_.end(),
                             [&](const Region* region) { return region->start <= word; });
    if (above == regions_.begin() || word >= (*std::prev(above))->end) return;
    const Region& region = **std::prev(above);
    add(region.file->inode ^ region.file->generation << 32);
    add(word - region.start + region.offset);
    if (++words_ <= kInnermostWords) innermost_ = hash_;
  }

  void add_stack(Bytes stack, std::size_t word_size) {
    for (std::size_t at = 0; at < stack.size(); at += word_size)
      add_word(word_size == 4 ? load<std::uint32_t>(stack, at) : load<std::uint64_t>(stack, at));
  }

  // The numbers of Python's code objects differ in each process, but not their names.
  void add_record(Bytes raw) {
    if (const auto code = load<python_code>(raw, 0); code.head.kind == kPythonCode) {
      add(static_cast<std::uint64_t>(code.first_line));
      return add_text(text_of(raw.subspan(sizeof code)).substr(0, code.sizes[0]));
    }
    const auto stack = load<runtime_stack>(raw, 0);
    const Bytes content =
        raw.subspan(sizeof stack)
            .first(std::min<std::size_t>(stack.head.size, raw.size() - sizeof stack));
    if (stack.head.kind == kGoStack) return add_stack(content, 8);
    for (std::size_t at = 0; at < content.size(); at += sizeof(python_frame))
      add(static_cast<std::uint64_t>(load<python_frame>(content, at).instruction));
  }

  Fingerprint finish() const { return {hash_, ~(words_ != 0 ? innermost_ : hash_)}; }

 private:
  std::vector<const Region*> regions_;
  std::uint64_t hash_ = 0;
  std::uint64_t innermost_ = 0;
  std::size_t words_ = 0;
};

}  // namespace

Fingerprint fingerprint_of(const Death& death, RingSet& rings) {
  Hasher hasher{death};
  for (const Group* group : rings.groups(GroupKind::kThreads)) {
    const PerfEvent& event = group->main();
    search_backward(
        event.data(), event.head(), event.spec().attr, [&](Bytes record, std::size_t /*distance*/) {
          if (header_of(record).type != PERF_RECORD_SAMPLE) return true;
          const Origin origin = origin_of(record);
          const auto parts = origin.tid == death.subject.tid
                                 ? parse_sample(event.spec().attr, record)
                                 : std::nullopt;
          if (parts) {
            const auto head = load<runtime_head>(parts->raw, 0);
            if (head.kind >= kPythonStack &&
                parts->raw.size() >=
                    (head.kind == kPythonCode ? sizeof(python_code) : sizeof(runtime_stack)))
              hasher.add_record(parts->raw);
          }
          return origin.time + kEarliestNs >= death.time_ns;
        });
  }
  if (death.registers_abi != 0)
    hasher.add_word(ThreadState{death.registers_abi, death.registers, {}}.ip());
  hasher.add_stack(death.stack, death.registers_abi == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8);
  return hasher.finish();
}

}  // namespace itrace
