// Answers the commands of gdb's remote protocol.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/debugger/machine.h"

namespace itrace::debugger {

class Stub {
 public:
  static constexpr std::size_t kLargestPacket = 1 << 16;

  Stub(Machine& machine, std::function<bool()> interrupted)
      : machine_(machine), image_(machine.image()), interrupted_(std::move(interrupted)) {}

  // The packets to send back, without their frames.
  std::vector<std::string> answer(std::string_view command);

 private:
  std::string query(std::string_view command);
  std::string document(std::string_view name);
  std::string use_file(std::string_view command) const;
  std::string choose_thread(std::string_view command);
  std::string registers();
  std::string read_memory(std::string_view command);
  std::string change_breakpoint(std::string_view command);
  std::vector<std::string> resume(bool backwards, bool single_step);
  std::string stop_reply(int signal, std::string_view more) const;
  std::string thread_id(std::size_t thread) const;
  std::optional<std::size_t> find_thread(std::string_view id) const;

  Machine& machine_;
  const past::Image& image_;
  std::function<bool()> interrupted_;
  std::size_t examined_ = 0;
  std::optional<std::size_t> resumed_;  // Null stands for all.
};

}  // namespace itrace::debugger
