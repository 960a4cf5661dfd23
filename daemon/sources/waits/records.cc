#include "daemon/sources/waits/records.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>

#include "lib/base/text.h"

namespace itrace {
namespace {

using Wait = v1::Details::Wait;

constexpr std::uint64_t kCode64 = 0x33;

std::string name_of(const wait_object& object) {
  if (object.kind == kOnFutex) return fmt::format("{:#x}", object.address);
  if (std::array<char, INET6_ADDRSTRLEN> host{}; object.remote_port != 0) {
    ::inet_ntop(object.family, object.remote_address, host.data(), host.size());
    return object.family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), object.remote_port)
                                     : fmt::format("{}:{}", host.data(), object.remote_port);
  }
  std::vector<std::string> parts;
  for (const auto& part : object.names) {
    if (part[0] != '\0')
      parts.insert(parts.begin(), valid_utf8(load_string(object_bytes(part), 0)));
  }
  return join(parts, "/");
}

}  // namespace

void set_registers(const last_registers& registers, Testimony::Thread& thread) {
  const last_registers& r = registers;
  const std::array in_perfs_order{r.ax,  r.bx,  r.cx,    r.dx,  r.si,  r.di, r.bp,
                                  r.sp,  r.ip,  r.flags, r.cs,  r.ss,  r.r8, r.r9,
                                  r.r10, r.r11, r.r12,   r.r13, r.r14, r.r15};
  thread.registers = text_of(object_bytes(in_perfs_order));
  thread.registers_abi = r.cs == kCode64 ? PERF_SAMPLE_REGS_ABI_64 : PERF_SAMPLE_REGS_ABI_32;
}

std::optional<WaitRecord> WaitRecord::read(Bytes raw, std::uint64_t now_ns, std::uint32_t cpu) {
  FieldReader fields{raw};
  WaitRecord record{fields.next<wait_head>(), {}};
  const wait_head& head = record.head;
  const auto thread = fields.next<last_record>();
  const Bytes stack = fields.take(thread.size);
  if (!fields.ok() || head.version != kWaitVersion) return std::nullopt;
  const auto on_our_clock = [&](std::uint64_t time_ns) -> std::uint64_t {
    const std::uint64_t age = head.now_ns - std::min<std::uint64_t>(head.now_ns, time_ns);
    return time_ns != 0 && age < now_ns ? now_ns - age : 0;
  };

  Testimony::Waiting& waiting = record.waiting;
  waiting.origin = {thread.pid, thread.tid, now_ns, cpu};
  waiting.dumpable = Dumpable{head.dumpable};
  waiting.moment_ns = head.now_ns;
  Wait& wait = waiting.wait;
  wait.set_tid(thread.tid);
  wait.set_time_ns(now_ns);
  wait.set_ongoing(head.kind == kWaitThread);
  wait.set_state(static_cast<v1::Details::State>(head.state));
  if (head.state == kStateRunning) return record;

  set_registers(thread.registers, waiting.thread);
  if (thread.address == thread.registers.sp) waiting.thread.stack = text_of(stack);
  waiting.thread.kernel_chain = text_of(object_bytes(head.chain)).substr(0, head.chain_bytes);
  wait.set_start_ns(on_our_clock(head.left_ns));
  wait.set_woken_ns(on_our_clock(head.woken_ns));
  wait.set_place(head.place);
  wait.set_cause(static_cast<v1::Details::Cause>(head.cause));
  wait.set_waker_pid(head.other_pid);
  wait.set_waker_tid(head.other_tid);
  if (const auto call = static_cast<std::int32_t>(thread.registers.system_call);
      call >= 0 && thread.registers.cs == kCode64)
    wait.set_system_call(call);
  wait.set_object(static_cast<Wait::Object>(head.object.kind));
  wait.set_name(name_of(head.object));
  wait.set_is_lock(head.object.is_lock != 0);
  wait.set_has_timeout(head.object.has_timeout != 0);
  wait.set_is_client(head.object.is_client != 0);
  return record;
}

}  // namespace itrace
