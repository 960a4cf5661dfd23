#include "daemon/sources/threads/last_words.h"

#include <linux/audit.h>

#include <csignal>

#include "daemon/bpf/runtime_records.h"
#include "daemon/snapshot/subject_fields.h"
#include "daemon/sources/waits/records.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxPieces = 4096;

template <typename Array>
std::string text_in(const Array& field) {
  return valid_utf8(load_string(object_bytes(field), 0));
}

void describe_access(const last_signal& signal, v1::SignalDetails& out) {
  constexpr std::uint64_t kWrite = 2;
  constexpr std::uint64_t kFetch = 16;
  out.set_address(signal.address);
  out.set_access((signal.page_fault & kFetch) != 0   ? "execute"
                 : (signal.page_fault & kWrite) != 0 ? "write"
                                                     : "read");
  const last_mapping& mapping = signal.mapping;
  if (mapping.known == 0) return;
  v1::SignalDetails::Mapping& place = *out.mutable_mapping();
  if (mapping.mapped == 0) return;
  place.set_mapped(true);
  std::string protection = "rwx";
  for (std::size_t bit = 0; bit < protection.size(); ++bit) {
    if ((mapping.flags >> bit & 1) == 0) protection[bit] = '-';
  }
  place.set_protection(protection);
  place.set_file(text_in(mapping.file));
  place.set_file_offset(mapping.file_offset);
  place.set_file_size(mapping.file_size);
}

v1::SignalDetails details_of(const last_signal& signal) {
  v1::SignalDetails details;
  if (signal.sender.pid != 0) {
    details.mutable_sender()->set_pid(signal.sender.pid);
    details.mutable_sender()->set_uid(signal.sender.uid);
    details.mutable_sender()->set_name(text_in(signal.sender.name));
  }
  if (signal.code <= 0 || signal.code == SI_KERNEL) return details;
  if (signal.number == SIGSYS) {
    details.set_system_call(signal.system_call);
    details.set_system_call_is_32_bit(signal.architecture != AUDIT_ARCH_X86_64);
  }
  if (signal.number == SIGSEGV || (signal.number == SIGBUS && signal.code == BUS_ADRERR))
    describe_access(signal, details);
  return details;
}

}  // namespace

void LastWords::add_memory(std::uint64_t address, Bytes content) {
  if (memory_.size() >= kMaxPieces) return;
  std::string& piece = memory_[address];
  if (piece.size() < content.size()) piece = text_of(content);
}

void LastWords::add_thread(const last_record& record, Bytes stack, Testimony::Thread& thread) {
  set_registers(record.registers, thread);
  if (record.address == record.registers.sp) {
    thread.stack = text_of(stack);
  } else if (!stack.empty()) {
    add_memory(record.address, stack);
  }
}

void LastWords::add(std::uint64_t time_ns, Bytes raw) {
  // What follows is about the end of a process, and not about this signal.
  if (survives_) return;
  if (load<runtime_head>(raw, 0).kind >= kPythonStack) {
    own_.runtime_records.emplace_back(text_of(raw));
    return;
  }
  const auto record = load<last_record>(raw, 0);
  if (raw.size() < sizeof record + record.size) return;
  const Bytes data = raw.subspan(sizeof record, record.size);
  distance_ns_ = std::min(distance_ns_, std::max(time_ns, time_ns_) - std::min(time_ns, time_ns_));
  switch (record.kind) {
    case kLastDeath:
      awaited_ = std::min<std::uint64_t>(record.count, kLastMostThreads);
      if (record.tid == tid_) {
        *own_.trigger.mutable_signal_details() = details_of(record.signal);
      } else if (record.tid != 0) {
        ++reported_;  // It crashed at the same time.
      }
      return;
    case kLastFault: {
      if (own_.trigger.has_fault() && record.tid != tid_) return;
      v1::Fault& fault = *own_.trigger.mutable_fault();
      fault.set_tid(record.tid);
      fault.set_time_ns(time_ns - record.age_ns);
      fault.set_signal(record.signal.number);
      fault.set_signal_name(signal_name(record.signal.number));
      fault.set_signal_code(record.signal.code);
      *fault.mutable_signal_details() = details_of(record.signal);
      return add_thread(record, data, own_.fault);
    }
    case kLastThread:
      ++reported_;
      return add_thread(record, data, own_.threads[record.tid]);
    case kLastSleep:
      own_.threads[record.tid].kernel_chain = text_of(data);
      return;
    case kLastMemory:
      return add_memory(record.address, data);
    case kLastArguments:
      return set_command_line(text_of(data), own_.trigger);
    case kLastFiles:
      for (std::size_t at = 0; at + sizeof(last_file) <= data.size(); at += sizeof(last_file)) {
        const auto file = load<last_file>(data, at);
        own_.files[file.start] = {file.device >> 20, file.device & 0xfffff, file.inode,
                                  file.generation};
      }
      return;
    case kLastAbortMessage:
      return own_.details.set_abort_message(record.address);
    case kLastException:
      return own_.details.set_exception(record.address);
    case kLastRustPanic: {
      v1::Details::RustPanic& panic = *own_.details.mutable_rust_panic();
      panic.set_message(record.address);
      panic.set_message_size(record.count);
      return panic.set_location(record.age_ns);
    }
    default:
      return;
  }
}

void LastWords::tell(Testimony& testimony) {
  v1::Details::Memory* last = nullptr;
  for (const auto& [address, piece] : memory_) {
    const std::uint64_t end = last != nullptr ? last->address() + last->content().size() : 0;
    if (last == nullptr || address > end) {
      last = own_.details.add_memory();
      last->set_address(address);
      last->set_content(piece);
    } else if (address + piece.size() > end) {
      last->mutable_content()->append(piece, end - address);
    }
  }
  testimony.trigger.MergeFrom(own_.trigger);
  testimony.details.MergeFrom(own_.details);
  testimony.fault = std::move(own_.fault);
  testimony.threads = std::move(own_.threads);
  testimony.files = std::move(own_.files);
  std::move(own_.runtime_records.begin(), own_.runtime_records.end(),
            std::back_inserter(testimony.runtime_records));
}

}  // namespace itrace
