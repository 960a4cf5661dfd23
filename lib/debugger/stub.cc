#include "lib/debugger/stub.h"

#include <fmt/core.h>

#include <csignal>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"
#include "lib/debugger/sysroot.h"

namespace itrace::debugger {
namespace {

using Reason = Machine::Stop::Reason;

constexpr const char* kError = "E01";
constexpr std::size_t kMostBreakpoints = 1 << 16;
constexpr std::size_t kMostWatchpoints = 64;
constexpr std::uint64_t kLargestWatch = 4096;

// gdb has the numbers of another system.
int gdb_signal(int signal) {
  switch (signal) {
    case SIGBUS:
      return 10;
    case SIGSYS:
      return 12;
    case SIGUSR1:
      return 30;
    case SIGUSR2:
      return 31;
    default:
      return signal <= SIGTERM || signal == SIGXCPU || signal == SIGXFSZ ? signal : 0;
  }
}

std::string xml(std::string_view text) {
  std::string escaped;
  for (const char each : printable(text)) {
    const bool is_markup = each == '<' || each == '>' || each == '&' || each == '"';
    escaped += is_markup ? fmt::format("&#{};", static_cast<int>(each)) : std::string{each};
  }
  return escaped;
}

std::optional<std::uint64_t> take_hex(std::string_view& text, char separator) {
  return parse_number<std::uint64_t>(take(text, separator), 16);
}

}  // namespace

std::vector<std::string> Stub::answer(std::string_view command) {
  if (command == "bs" || command == "bc") return resume(true, command == "bs");
  switch (command.empty() ? '\0' : command[0]) {
    case 's':
    case 'S':
      return resume(false, true);
    case 'c':
    case 'C':
      return resume(false, false);
    case '?': {
      const auto& manifest = image_.recording().manifest;
      const bool is_subject = manifest && manifest->trigger().pid() == image_.process().pid;
      return {stop_reply(is_subject ? gdb_signal(manifest->trigger().signal()) : 0, "")};
    }
    case 'q':
      return {query(command.substr(1))};
    case 'H':
      return {choose_thread(command.substr(1))};
    case 'T':
      return {find_thread(command.substr(1)) ? "OK" : kError};
    case 'g':
      return {registers()};
    case 'm':
      return {read_memory(command.substr(1))};
    case 'z':
    case 'Z':
      return {change_breakpoint(command)};
    case 'G':
    case 'P':
    case 'M':
    case 'X':
      return {kError};
    case 'D':
      return {"OK"};
    default:
      if (command.starts_with("vFile:")) return {use_file(command.substr(command.find(':') + 1))};
      return {command.starts_with("vKill") ? "OK" : ""};
  }
}

std::string Stub::query(std::string_view command) {
  const std::string_view name = take(command, ':');
  if (name == "Supported") {
    return fmt::format(
        "PacketSize={:x};QStartNoAckMode+;multiprocess+;swbreak+;ReverseStep+;ReverseContinue+;"
        "qXfer:features:read+;qXfer:auxv:read+;qXfer:threads:read+;qXfer:libraries-svr4:read+",
        kLargestPacket);
  }
  if (name == "Attached") return "0";
  if (name == "C") return "QC" + thread_id(examined_);
  if (name != "Xfer") return "";
  const std::string whole = document(take(command, ':'));
  if (whole.empty() || take(command, ':') != "read") return "";
  take(command, ':');
  const auto offset = take_hex(command, ',');
  const auto size = take_hex(command, ',');
  if (!offset || !size || *offset > whole.size()) return kError;
  const std::string part =
      whole.substr(*offset, std::min<std::uint64_t>(*size, kLargestPacket / 2 - 8));
  return (*offset + part.size() == whole.size() ? "l" : "m") + part;
}

std::string Stub::document(std::string_view name) {
  if (name == "auxv") return image_.auxiliary_vector();
  if (name == "features") {
    return fmt::format("<target><architecture>{}</architecture><osabi>GNU/Linux</osabi></target>",
                       image_.is_64_bit() ? "i386:x86-64" : "i386");
  }
  std::string list;
  if (name == "threads") {
    for (std::size_t thread = 0; thread < image_.threads().size(); ++thread) {
      list += fmt::format(R"(<thread id="{}" name="{}">{}</thread>)", thread_id(thread),
                          xml(image_.threads()[thread].thread->name()), machine_.caveat(thread));
    }
    return "<threads>" + list + "</threads>";
  }
  if (name != "libraries-svr4") return "";
  for (const past::Image::Module& module :
       std::span{image_.modules()}.subspan(image_.has_program() ? 1 : 0)) {
    if (module.is_vdso()) continue;
    const std::uint64_t dynamic = module.bias + module.layout.dynamic;
    list += fmt::format(R"(<library name="{}" lm="{:#x}" l_addr="{:#x}" l_ld="{:#x}" lmid="0x0"/>)",
                        path_in_sysroot(module.file->path()), dynamic, module.bias, dynamic);
  }
  return R"(<library-list-svr4 version="1.0">)" + list + "</library-list-svr4>";
}

// gdb looks for the vdso in the process's `maps`. If we had no files at all, it would read those of
// whatever process has that pid here.
std::string Stub::use_file(std::string_view command) const {
  const std::string_view action = take(command, ':');
  if (action == "setfs" || action == "close") return "F0";
  if (action == "open")
    return from_hex(take(command, ',')).value_or("").ends_with("/maps") ? "F1" : "F-1,2";
  if (action != "pread") return "F-1,2";
  const decode::Segment* vdso = image_.vdso();
  const std::string maps = vdso != nullptr ? fmt::format("{:x}-{:x} r-xp 00000000 00:00 0 [vdso]\n",
                                                         vdso->start, vdso->end)
                                           : "\n";
  take(command, ',');
  const auto size = take_hex(command, ',').value_or(0);
  const std::string part =
      maps.substr(std::min<std::uint64_t>(take_hex(command, ',').value_or(0), maps.size()), size);
  return fmt::format("F{:x};{}", part.size(), part);
}

std::string Stub::thread_id(std::size_t thread) const {
  return fmt::format("p{:x}.{:x}", image_.process().pid, image_.threads()[thread].thread->tid);
}

std::optional<std::size_t> Stub::find_thread(std::string_view id) const {
  const auto tid = parse_number<std::int32_t>(id.substr(id.find('.') + 1), 16);
  for (std::size_t thread = 0; thread < image_.threads().size(); ++thread) {
    if (image_.threads()[thread].thread->tid == tid) return thread;
  }
  return std::nullopt;
}

std::string Stub::choose_thread(std::string_view command) {
  if (command.empty()) return kError;
  const auto thread = find_thread(command.substr(1));
  if (command[0] == 'c') resumed_ = thread;
  if (command[0] == 'g') examined_ = thread.value_or(examined_);
  return "OK";
}

std::string Stub::registers() {
  constexpr std::array<x86::Slot, 16> kOrder64{0, 3, 1,  2,  6,  7,  5,  4,
                                               8, 9, 10, 11, 12, 13, 14, 15};
  const past::Registers known = machine_.registers(examined_);
  std::string text;
  const auto add = [&](std::optional<std::uint64_t> value, std::size_t size) {
    text += value ? to_hex(object_bytes(*value).first(size)) : std::string(2 * size, 'x');
  };
  const std::size_t word = image_.is_64_bit() ? 8 : 4;
  for (std::size_t number = 0; number < 2 * word; ++number)
    add(known.general[image_.is_64_bit() ? kOrder64[number] : number], word);
  add(known.ip, word);
  for (const auto& value : {known.flags, known.code_segment, known.stack_segment}) add(value, 4);
  return text;
}

std::string Stub::read_memory(std::string_view command) {
  const auto address = take_hex(command, ',');
  const auto size = take_hex(command, ',');
  if (!address || !size) return kError;
  const std::string found =
      machine_.read(examined_, *address, std::min<std::uint64_t>(*size, kLargestPacket / 2 - 8));
  return found.empty() ? kError : to_hex(bytes_of(found));
}

std::string Stub::change_breakpoint(std::string_view command) {
  const std::string_view kind = take(command, ',');
  const bool adds = kind[0] == 'Z';
  const auto address = take_hex(command, ',');
  const auto size = take_hex(command, ';');
  if (!address || !size) return kError;
  if (kind.substr(1) == "0") {
    if (adds && machine_.breakpoints.size() == kMostBreakpoints) return kError;
    if (adds) machine_.breakpoints.insert(*address);
    if (!adds) machine_.breakpoints.erase(*address);
    return "OK";
  }
  if (kind.substr(1) != "2") return "";
  auto& watched = machine_.watchpoints;
  if (adds && (*size > kLargestWatch || watched.size() == kMostWatchpoints)) return kError;
  if (adds) watched.emplace(*address, *size);
  const auto same =
      std::ranges::find(watched, std::pair<const std::uint64_t, std::uint64_t>{*address, *size});
  if (!adds && same != watched.end()) watched.erase(same);
  return "OK";
}

std::vector<std::string> Stub::resume(bool backwards, bool single_step) {
  const Machine::Stop stop = machine_.run(
      {backwards, single_step, resumed_.value_or(examined_), resumed_.has_value()}, interrupted_);
  examined_ = stop.thread;
  std::vector<std::string> replies;
  if (!stop.message.empty()) replies.push_back("O" + to_hex(bytes_of(stop.message + "\n")));
  std::string why;
  if (stop.reason == Reason::kBreakpoint) why = "swbreak:;";
  if (stop.reason == Reason::kWatchpoint) why = fmt::format("watch:{:x};", stop.watched);
  if (stop.reason == Reason::kNoMoreHistory)
    why = backwards ? "replaylog:begin;" : "replaylog:end;";
  replies.push_back(stop_reply(stop.reason == Reason::kInterrupted   ? SIGINT
                               : stop.reason == Reason::kSilentStore ? 0
                                                                     : SIGTRAP,
                               why));
  return replies;
}

std::string Stub::stop_reply(int signal, std::string_view more) const {
  return fmt::format("T{:02x}{}thread:{};", signal, more, thread_id(examined_));
}

}  // namespace itrace::debugger
