#include "lib/debugger/server.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "lib/base/text.h"
#include "lib/debugger/stub.h"

namespace itrace::debugger {
namespace {

unsigned checksum(std::string_view text) {
  unsigned sum = 0;
  for (const std::uint8_t byte : bytes_of(text)) sum += byte;
  return sum % 256;
}

std::string framed(std::string_view payload) {
  std::string escaped;
  for (const char each : payload) {
    const bool is_special = each == '$' || each == '#' || each == '}' || each == '*';
    if (is_special) escaped += '}';
    escaped += static_cast<char>(is_special ? each ^ 0x20 : each);
  }
  return fmt::format("${}#{:02x}", escaped, checksum(escaped));
}

bool send_all(int socket, std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket, text.data(), text.size(), MSG_NOSIGNAL));
    if (sent <= 0) return false;
    text.remove_prefix(static_cast<std::size_t>(sent));
  }
  return true;
}

}  // namespace

void serve(Machine& machine, int socket) {
  // While the program runs, gdb sends nothing but the byte for Ctrl-C.
  Stub stub{machine, [socket] {
              pollfd input{socket, POLLIN, 0};
              return ::poll(&input, 1, 0) > 0;
            }};
  bool acknowledges = true;
  std::string input;
  for (std::array<char, 4096> room{}; input.size() <= 2 * Stub::kLargestPacket;) {
    input.erase(0, input.find('$'));
    const std::size_t end = input.find('#');
    if (end == std::string::npos || input.size() < end + 3) {
      const ssize_t count = TEMP_FAILURE_RETRY(::recv(socket, room.data(), room.size(), 0));
      if (count <= 0) return;
      input.append(room.data(), static_cast<std::size_t>(count));
      continue;
    }
    // A local socket damages nothing, so the checksum is not looked at.
    const std::string command = input.substr(1, end - 1);
    input.erase(0, end + 3);
    std::string output = acknowledges ? "+" : "";
    if (command == "QStartNoAckMode") {
      acknowledges = false;
      output += framed("OK");
    } else {
      for (const std::string& reply : stub.answer(command)) output += framed(reply);
    }
    if (!send_all(socket, output)) return;
  }
}

}  // namespace itrace::debugger
