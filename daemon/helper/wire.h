// What the daemon and a helper say to each other, over a SOCK_SEQPACKET socket that is the helper's
// standard input. A message is one of these letters, and perhaps a text and a descriptor.
#pragma once

#include <climits>
#include <cstddef>

namespace itrace::helper {

// From the daemon: a memory file with a question; and the file that was asked for, or none.
inline constexpr char kQuestion = 'Q';
inline constexpr char kFile = 'F';
// From the helper: it wants the file of that name; it turns to that subject; it has put its answer
// in place of the question; and, for that reason, it never can, or cannot now.
inline constexpr char kOpen = 'O';
inline constexpr char kWorking = 'W';
inline constexpr char kAnswer = 'A';
inline constexpr char kRefusal = 'R';
inline constexpr char kSetback = 'S';
// It could not confine itself, for that reason, and so will answer no question.
inline constexpr char kUnfit = 'U';

inline constexpr std::size_t kLongestMessage = 2 * std::size_t{PATH_MAX};
inline constexpr std::size_t kLargestFile = std::size_t{128} << 20;

}  // namespace itrace::helper
