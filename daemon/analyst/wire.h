// What the daemon and itraced-analyst say to each other, over a SOCK_SEQPACKET socket that is the
// analyst's standard input. A message is one of these letters, and perhaps a text and a descriptor.
#pragma once

#include <climits>
#include <cstddef>

namespace itrace::analyst {

// From the daemon: a memory file with a Question; and the file that was asked for, or none.
inline constexpr char kQuestion = 'Q';
inline constexpr char kFile = 'F';
// From the analyst: it wants the snapshot's file of that name; it turns to the program of that
// path; it has put its answer in place of the question; and it cannot, for that reason.
inline constexpr char kOpen = 'O';
inline constexpr char kWorking = 'W';
inline constexpr char kAnswer = 'A';
inline constexpr char kRefusal = 'R';
// It could not confine itself, for that reason, and so will answer no question.
inline constexpr char kUnfit = 'U';

inline constexpr std::size_t kLongestMessage = 2 * std::size_t{PATH_MAX};
inline constexpr std::size_t kLargestFile = std::size_t{128} << 20;

}  // namespace itrace::analyst
