// What a bad address was.
#include <asm/perf_regs.h>
#include <fmt/core.h>
#include <linux/perf_event.h>

#include <csignal>

#include "lib/analysis/cause.h"
#include "lib/arch/x86/instruction.h"
#include "lib/base/text.h"

namespace itrace::analysis {
namespace {

constexpr std::uint64_t kNearStackPointer = 4096;
constexpr const char* kOverflow = "The stack overflowed, or the stack pointer is corrupt.";

class FaultingAccess {
 public:
  FaultingAccess(const Inquiry& inquiry, const Cause& cause)
      : symbols_(inquiry.symbols()),
        discreet_(inquiry.is_discreet()),
        cause_(cause),
        sample_(*cause.sample),
        process_(*sample_.thread->process),
        space_(process_.space_at(sample_.time)),
        is_64_bit_(sample_.register_abi == PERF_SAMPLE_REGS_ABI_64),
        ip_(decode::user_register(sample_, PERF_REG_X86_IP).value_or(sample_.ip)),
        sp_(decode::user_register(sample_, PERF_REG_X86_SP).value_or(0)) {}

  std::string explain(Report& report) const {
    const v1::SignalDetails& details = cause_.details;
    const decode::Segment* segment = space_.find(ip_);
    const bool fetching = details.has_address()
                              ? details.access() == "execute" || details.address() == ip_
                              : segment == nullptr || !segment->executable;
    if (fetching) {
      report.set_fault_address(ip_);
      return explain_jump();
    }
    const Bytes code = is_64_bit_ ? symbols_.code(process_, space_, ip_) : Bytes{};
    if (const auto target = word_at(sp_);
        target && cause_.code == SI_KERNEL && x86::is_return(code))
      return fmt::format("Its return address had been overwritten, with {}.", quote(*target));
    auto operand = x86::memory_operand(
        code, [&](unsigned number) { return decode::user_register(sample_, number); });
    if (!details.has_address() && !operand)
      return x86::only_pushes(code) && cause_.code != SI_KERNEL ? kOverflow : "";
    const std::uint64_t address = details.has_address() ? details.address() : operand->address;
    report.set_fault_address(address);
    const std::string source =
        operand && operand->address == address && !discreet_ ? ", from " + operand->text : "";
    if (address < kNullRegion)
      return fmt::format("Null pointer: the instruction used address {:#x}{}.", address, source);
    if (is_overflow(address)) return kOverflow;
    if (cause_.code == SI_KERNEL)
      return fmt::format(
          "General protection fault: the instruction used the wild or misaligned address {}{}.",
          quote(address), source);
    const char* verb = details.access() == "write"  ? "wrote to"
                       : details.access() == "read" ? "read from"
                                                    : "used";
    return fmt::format("It {} {}{}{}.", verb, quote(address), describe_place(address),
                       source.empty() ? "" : ". That is " + operand->text);
  }

 private:
  // A wild pointer is often a piece of the program's data.
  std::string quote(std::uint64_t address) const {
    return discreet_ && address >= kNullRegion ? "[redacted]" : fmt::format("{:#x}", address);
  }

  std::optional<std::uint64_t> word_at(std::uint64_t address) const {
    const Bytes saved = address == sp_ && !sample_.user_stack.empty()
                            ? sample_.user_stack
                            : process_.memory.from(address);
    if (saved.size() < (is_64_bit_ ? 8 : 4)) return std::nullopt;
    return is_64_bit_ ? load<std::uint64_t>(saved, 0) : load<std::uint32_t>(saved, 0);
  }

  // An overrun of a buffer can run off the stack's other end, but then there is stack below the
  // address.
  bool is_overflow(std::uint64_t address) const {
    constexpr std::uint64_t kLargestFrame = 64 << 20;
    if (cause_.signal != SIGSEGV || cause_.details.mapping().protection().starts_with('r'))
      return false;
    if (address < sp_) return sp_ - address <= kNearStackPointer;
    return address - sp_ < kLargestFrame && sample_.user_stack.empty() &&
           !process_.memory.has_any(sp_, address);
  }

  std::string explain_jump() const {
    // A return has just taken it off the stack, where a call would have left the caller's address.
    const auto caller = word_at(sp_);
    const bool called = caller && !symbols_.code(process_, space_, *caller).empty();
    if (word_at(sp_ - (is_64_bit_ ? 8 : 4)) == ip_ && !called && !was_unloaded(ip_))
      return fmt::format("It returned to {}: its return address had been overwritten.", quote(ip_));
    if (ip_ < kNullRegion)
      return fmt::format("It jumped to {:#x}, as through a null pointer.", ip_);
    const std::string place = describe_place(ip_);
    return fmt::format("It jumped to {}{}.", quote(ip_),
                       place.empty() ? ", where no code is known to be" : place);
  }

  // The kernel reports no unmapping, so the recording still has the file there.
  bool was_unloaded(std::uint64_t address) const {
    const decode::Segment* segment = space_.find(address);
    if (segment == nullptr || segment->file->anonymous() || !cause_.details.has_mapping())
      return false;
    const v1::SignalDetails::Mapping& now = cause_.details.mapping();
    return !now.mapped() ||
           (!now.file().empty() && !base_name(segment->file->path()).starts_with(now.file()));
  }

  std::string describe_place(std::uint64_t address) const {
    const v1::SignalDetails::Mapping& mapping = cause_.details.mapping();
    if (const decode::Segment* segment = space_.find(address);
        segment != nullptr && was_unloaded(address))
      return fmt::format(", in {}, which had been unloaded",
                         valid_utf8(base_name(segment->file->path())));
    if (!cause_.details.has_mapping()) {
      if (cause_.signal == SIGBUS) return ", in a file that is too short or whose storage failed";
      return cause_.code == SEGV_MAPERR ? ", which is not mapped"
                                        : ", which its protection forbids";
    }
    if (!mapping.mapped()) return ", which is not mapped";
    if (cause_.signal == SIGBUS && mapping.file_offset() >= mapping.file_size() &&
        !mapping.file().empty()) {
      if (discreet_) return ", which is past the end of a mapped file";
      return fmt::format(", which is byte {} of {}, but that file has only {} bytes",
                         mapping.file_offset(), mapping.file(), mapping.file_size());
    }
    const std::string file = mapping.file().empty() || discreet_ ? "" : " of " + mapping.file();
    if (cause_.signal == SIGBUS)
      return fmt::format(", in memory{} that its storage could not supply", file);
    if (mapping.protection() == "---")
      return fmt::format(", in a guard page or other memory{} that allows no access", file);
    if (cause_.code == SEGV_PKUERR) return ", which a protection key forbids";
    if (cause_.details.access() == "write") return ", in read-only memory" + file;
    return fmt::format(", in memory{} that is not {}", file,
                       address == ip_ ? "executable" : "readable");
  }

  const decode::SymbolIndex& symbols_;
  bool discreet_;
  const Cause& cause_;
  const Sample& sample_;
  const decode::Process& process_;
  decode::AddressSpace space_;
  bool is_64_bit_;
  std::uint64_t ip_;
  std::uint64_t sp_;
};

}  // namespace

std::string explain_access(const Inquiry& inquiry, const Cause& cause, Report& report) {
  return cause.sample != nullptr ? FaultingAccess{inquiry, cause}.explain(report) : "";
}

}  // namespace itrace::analysis
